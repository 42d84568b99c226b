"""Keeps each binding's latest bad results and errors, cut to a bounded size."""

import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, islice, starmap

from spanscore.config.page import trace_link
from spanscore.observe.page.excerpts import Excerpt, cut, dialogue_of, with_variables
from spanscore.spans.subject import Target
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.funnel import HANDED_ON
from spanscore.tasks.plan import Binding
from spanscore.tasks.scores import is_by_student
from spanscore.tasks.selection import Calls
from spanscore.util.waiting import Throttle
from spanscore_sandbox.results import Outcome, Result

KEPT = 6
"""How many bad results, and how many errors, are kept for each binding."""

_EXPLANATION_CHARACTERS = 1500
_NAME_CHARACTERS = 200
_QUEUED_DIALOGUES = 500


@dataclass(frozen=True, slots=True)
class Exemplar:
    number: int
    """Rises with each one that is kept."""
    time: float
    version: str
    name: str
    score: float | None
    label: str
    """The result's label, or its error's type."""
    explanation: str
    excerpts: list[Excerpt]
    facts: Mapping[str, str]
    tags: list[str]
    link: str | None


@dataclass
class ExemplarBuffer:
    exemplars: deque[Exemplar] = field(default_factory=lambda: deque(maxlen=KEPT))
    throttle: Throttle = field(default_factory=lambda: Throttle(per_second=4, burst=20))


class Exemplars:
    def __init__(self, trace_url: str | None) -> None:
        self.bad: dict[tuple[str, str], ExemplarBuffer] = defaultdict(ExemplarBuffer)
        self.errors: dict[tuple[str, str], ExemplarBuffer] = defaultdict(ExemplarBuffer)
        self._trace_url = trace_url
        self._numbers = count()
        self._queued: dict[bytes, list[Excerpt]] = {}
        """The dialogues of the latest queued judge calls, by identity. A job holds only its variables."""

    def evaluated(self, evaluator: str, evaluated: Evaluated) -> None:
        pass

    def delivered(self, calls: Calls, outcomes: list[Outcome]) -> None:
        """Runs for every batch, so a flood of bad results is only sampled."""
        origin, is_bad = calls.binding.origin, calls.binding.quality.is_bad
        distinct = {(result.score, result.label) for outcome in outcomes for result in outcome}
        if any(starmap(is_bad, distinct)) and (buffer := self.bad[origin.key]).throttle.allows():
            self._keep(
                buffer, calls, ((i, r) for i, r in _newest_first(outcomes) if is_bad(r.score, r.label))
            )
        if (None, None) in distinct and (buffer := self.errors[origin.key]).throttle.allows():
            self._keep(buffer, calls, ((i, r) for i, r in _newest_first(outcomes) if r.error))
        if origin.judged:
            self._note_queued(calls, outcomes)

    def keep_only(self, bindings: Collection[Binding]) -> None:
        keys = {binding.origin.key for binding in bindings}
        for buffers in (self.bad, self.errors):
            for key in buffers.keys() - keys:
                del buffers[key]

    def _note_queued(self, calls: Calls, outcomes: list[Outcome]) -> None:
        queued = [
            target for target, outcome in zip(calls.targets, outcomes, strict=True) if outcome is HANDED_ON
        ]
        for target in queued[-_QUEUED_DIALOGUES:]:
            self._queued[target.identity] = self._dialogue(calls, target)
        for identity in list(islice(self._queued, max(0, len(self._queued) - _QUEUED_DIALOGUES))):
            del self._queued[identity]

    def _dialogue(self, calls: Calls, target: Target) -> list[Excerpt]:
        if target.recall:
            return dialogue_of(target.recall(), calls.binding.origin.scope)
        return self._queued.get(target.identity, [])

    def _keep(self, buffer: ExemplarBuffer, calls: Calls, found: Iterator[tuple[int, Result]]) -> None:
        buffer.exemplars.extend(self._exemplar(calls, *each) for each in reversed(list(islice(found, KEPT))))

    def _exemplar(self, calls: Calls, index: int, result: Result) -> Exemplar:
        origin, target, error = calls.binding.origin, calls.targets[index], result.error
        by_student = origin.judged and is_by_student(result.metadata)
        return Exemplar(
            number=next(self._numbers),
            time=time.time(),
            version=origin.version,
            name=cut(origin.score_name(result), _NAME_CHARACTERS),
            score=result.score,
            label=cut(error.type if error else result.label or "", _NAME_CHARACTERS),
            explanation=cut((error.message if error else result.explanation) or "", _EXPLANATION_CHARACTERS),
            excerpts=with_variables(self._dialogue(calls, target), calls.arguments[index]),
            facts=_facts(target),
            tags=[tag for tag, applies in (("always", target.forced), ("student", by_student)) if applies],
            link=trace_link(self._trace_url, target),
        )


def _newest_first(outcomes: list[Outcome]) -> Iterator[tuple[int, Result]]:
    return ((index, result) for index in reversed(range(len(outcomes))) for result in outcomes[index])


def _facts(target: Target) -> dict[str, str]:
    ids = {"trace": target.trace_id.hex(), "span": target.span_id.hex(), "session": target.session_id}
    return {name: cut(text, _NAME_CHARACTERS) for name, text in (ids | (target.group or {})).items() if text}
