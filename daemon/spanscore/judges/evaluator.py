"""A judge as an evaluator."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from spanscore.config.judges import REASONING_OUTPUT_TOKENS, JudgeSettings
from spanscore.judges.audit import Guess, students_answer
from spanscore.judges.executor import JudgeExecutor, JudgeJob
from spanscore.judges.lease import QuotaLease
from spanscore.judges.question import as_text, question_of, redacted
from spanscore.judges.request import JudgeConfig, JudgeRequest
from spanscore.judges.thinning import thinned
from spanscore.spans.subject import Target, Value
from spanscore.tasks.evaluator import Arguments, CannotLoad, Evaluated, Parameter, Signature
from spanscore.tasks.paths import parse_path
from spanscore.tasks.scores import Judged
from spanscore_sandbox.results import Outcome, failed

if TYPE_CHECKING:
    from spanscore.judges.student import Student

_AUDIT_SEED = 0xA0D17
"""Keeps the audit's draw apart from every other hash of the subject."""


@dataclass(eq=False)
class Judge:
    """`evaluate` calls the provider at once. The daemon instead queues what `request` makes."""

    config: JudgeConfig
    executor: JudgeExecutor
    student: "Student | None" = None
    audit_rate: float = 0.0
    _random: Random = field(default_factory=lambda: Random(0))
    suspended = False
    seconds_per_call = 0.0

    @cached_property
    def signature(self) -> Signature:
        question, student = self.config.question, self.student
        names = dict.fromkeys(question.variables)
        versioned = [question, self.config.redact, *([student.digest] if student else [])]
        return Signature(
            tuple(Parameter(name, True, (name,) if "." in name else ()) for name in names),
            takes_any=False,
            digest=xxh3_128_hexdigest(msgspec.json.encode(versioned, order="sorted")),
            literals=frozenset(question.choices or ()),
            files=(student.path,) if student else (),
        )

    @property
    def student_has_stopped(self) -> bool:
        return self.student is not None and self._lease.has_stopped(self.student.digest)

    @property
    def _lease(self) -> QuotaLease:
        return self.executor.lease(self.config.judge)

    async def check_student(self) -> None:
        """Reads the budget's log, to learn whether other replicas' audits have stopped the student."""
        if self.student:
            await self._lease.refresh(self.config.limits)

    def request(self, arguments: Arguments, identity: bytes | None = None) -> JudgeRequest | Outcome:
        """The call to make, not yet redacted, or the outcome of one that needs no model.

        With the subject's `identity`, a replay audits the same subjects.
        """
        config = self.config
        texts = {name: as_text(value) for name, value in arguments.items()}
        request = JudgeRequest(config, texts, has_student=self.student is not None)
        if (size := request.prompt_size()) > config.max_prompt_size:
            return failed(
                "judge", f"the prompt has {size} bytes, and max_prompt_size is {config.max_prompt_size}"
            )
        if (student := self.student) and (label := student.confident_label(texts)) is not None:
            score, has_stopped = student.choices[label], self.student_has_stopped
            draw = xxh3_64_intdigest(identity or self._random.randbytes(8), _AUDIT_SEED) / 2**64
            if not has_stopped and draw >= self.audit_rate:
                self.executor.counts[config.judge].local_answers += 1
                return (students_answer(label, score),)
            audit_rate = None if has_stopped else self.audit_rate
            guess = Guess(student.digest, student.agreement, label, score, audit_rate)
            request = replace(request, guess=guess)
        if (skipped := self.executor.unaffordable(request)) is not None:
            return self.executor.without_verdict(request, skipped)
        return request

    def worth_queueing(self, request: JudgeRequest, target: Target) -> Target | None:
        """Thins before the queue. Returns the target with its new sample rate, or None if it is dropped."""
        if not self.config.limits.is_paced or request.fallback():
            return target
        return thinned(target, self._lease.share_to_queue(self.config.limits, sum(request.likely_tokens())))

    def redact(self, request: JudgeRequest, arguments: Arguments) -> JudgeRequest:
        if not (kinds := self.config.redact):
            return request
        return replace(
            request, texts={name: as_text(redacted(value, kinds)) for name, value in arguments.items()}
        )

    async def evaluate(self, calls: Sequence[Arguments], /, wait: float | None = None) -> Evaluated:
        outcomes: list[Outcome] = [()] * len(calls)
        waiting = iter(enumerate(calls))

        async def work() -> None:
            for index, arguments in waiting:
                if isinstance(request := self.request(arguments), JudgeRequest):
                    outcomes[index] = await self.executor.execute(JudgeJob(self.redact(request, arguments)))
                else:
                    outcomes[index] = request

        async with asyncio.TaskGroup() as group:
            for _ in range(min(len(calls), self.executor.providers[self.config.provider].concurrency)):
                group.create_task(work())
        return Evaluated(outcomes, [r.seconds for o in outcomes for r in o if isinstance(r, Judged)])

    async def aclose(self) -> None:
        """Its connections belong to the executor."""


def load_judge(
    name: str, settings: JudgeSettings, params: Mapping[str, Value], executor: JudgeExecutor
) -> Judge:
    if settings.provider not in executor.providers:
        raise CannotLoad(f"providers.{settings.provider} is new, and takes a restart")
    question, price = question_of(settings, params), settings.price
    limits = executor.limits_of(settings.budget)
    for variable in filter(lambda variable: "." in variable, question.variables):
        try:
            parse_path(variable)
        except ValueError as error:
            raise CannotLoad(f"the template's {{{variable}}}: {error}") from None
    can_afford_reasoning = limits.tokens is None or limits.tokens >= 10 * REASONING_OUTPUT_TOKENS
    config = JudgeConfig(
        name,
        settings.provider,
        question,
        limits,
        (price.input, price.output) if price else None,
        settings.redact,
        settings.max_prompt_size,
        may_grow_output=settings.max_output_tokens is None and can_afford_reasoning,
    )
    if not settings.student:
        return Judge(config, executor)
    from spanscore.judges.student import load_student  # It imports numpy.

    return Judge(config, executor, load_student(settings.student, question), settings.audit)
