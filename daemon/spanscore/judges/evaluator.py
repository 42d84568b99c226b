"""A judge as an evaluator."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from xxhash import xxh3_128_hexdigest

from spanscore.config.judges import JudgeSettings
from spanscore.judges.budget import Limits
from spanscore.judges.executor import JudgeExecutor
from spanscore.judges.question import as_text, question_of, redacted
from spanscore.judges.request import JudgeConfig, JudgeRequest
from spanscore.spans.subject import Value
from spanscore.tasks.evaluator import Arguments, CannotLoad, Evaluated, Parameter, Signature
from spanscore.tasks.paths import parse_path
from spanscore.tasks.scores import Judged
from spanscore_sandbox.results import Outcome, failed

_PATIENCE_SECONDS = 15
"""How long a command that someone is watching bears with a failing provider."""


@dataclass(eq=False)
class Judge:
    """`evaluate` calls the provider there and then. The daemon instead queues what `case` makes."""

    config: JudgeConfig
    executor: JudgeExecutor
    suspended = False
    seconds_per_call = 0.0

    @cached_property
    def signature(self) -> Signature:
        question = self.config.question
        return Signature(
            tuple(
                Parameter(name, True, (name,) if "." in name else ())
                for name in dict.fromkeys(question.variables)
            ),
            takes_any=False,
            digest=xxh3_128_hexdigest(msgspec.json.encode([question, self.config.redact], order="sorted")),
            literals=frozenset(question.choices or ()),
        )

    def request(self, arguments: Arguments) -> JudgeRequest | Outcome:
        """The case to execute, or the outcome of one that needs no call."""
        config = self.config
        request = JudgeRequest(config, {name: as_text(value) for name, value in arguments.items()})
        if (size := request.prompt_size()) > config.max_prompt_size:
            return failed(
                "judge", f"the prompt has {size} bytes, and max_prompt_size is {config.max_prompt_size}"
            )
        if (skipped := self.executor.out_of_reach(request)) is not None:
            return skipped
        if config.redact:
            return JudgeRequest(
                config, {name: as_text(redacted(value, config.redact)) for name, value in arguments.items()}
            )
        return request

    async def evaluate(self, calls: Sequence[Arguments], /, wait: float | None = None) -> Evaluated:
        outcomes: list[Outcome] = [()] * len(calls)
        waiting = iter(enumerate(calls))

        async def work() -> None:
            for index, arguments in waiting:
                outcomes[index] = await self._judge(arguments)

        async with asyncio.TaskGroup() as group:
            for _ in range(min(len(calls), self.executor.providers[self.config.provider].concurrency)):
                group.create_task(work())
        return Evaluated(
            outcomes, [r.seconds for outcome in outcomes for r in outcome if isinstance(r, Judged)]
        )

    async def _judge(self, arguments: Arguments) -> Outcome:
        if not isinstance(request := self.request(arguments), JudgeRequest):
            return request
        limiter = self.executor.limiters[self.config.provider]
        return await self.executor.execute(lambda: request, lambda: limiter.failing_since + _PATIENCE_SECONDS)

    async def aclose(self) -> None:
        """Its connections belong to the process."""


def load_judge(
    name: str, settings: JudgeSettings, params: Mapping[str, Value], executor: JudgeExecutor
) -> Judge:
    if settings.provider not in executor.providers:
        raise CannotLoad(f"providers.{settings.provider} is new, and takes a restart")
    question, budget, price = question_of(settings, params), settings.budget, settings.price
    for variable in filter(lambda variable: "." in variable, question.variables):
        try:
            parse_path(variable)
        except ValueError as error:
            raise CannotLoad(f"the template's {{{variable}}}: {error}") from None
    # Pacing spreads a day's traffic; a run of minutes would only be cut short by it.
    limits = Limits(budget.calls_per_day, budget.tokens_per_day, budget.pace and executor.max_calls is None)
    prices = (price.input, price.output) if price else None
    config = JudgeConfig(
        name, settings.provider, question, limits, prices, settings.redact, settings.max_prompt_size
    )
    return Judge(config, executor)
