"""Keeps each binding's latest low scores and errors, cut to a bounded size."""

import time
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import count, islice

import msgspec

from spanscore.config.page import trace_link
from spanscore.spans.subject import Target, Value
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.plan import Binding
from spanscore.tasks.selection import Calls
from spanscore.util.waiting import Throttle
from spanscore_sandbox.results import Outcome, Result

KEPT = 6
"""Of low scores and of errors, for each binding."""

_VARIABLES = 12
_VARIABLE_CHARACTERS = 6000
"""For all of one call's variables together."""
_EXPLANATION_CHARACTERS = 1500
_NAME_CHARACTERS = 200
_INDENTED_BYTES = 20_000


@dataclass(frozen=True, slots=True)
class Exemplar:
    number: int
    """Rises with each one that is kept."""
    time: float
    name: str
    score: float | None
    label: str
    """Or the error's type."""
    explanation: str
    variables: Mapping[str, str]
    facts: Mapping[str, str]
    forced: bool
    link: str | None


@dataclass
class Shelf:
    examples: deque[Exemplar] = field(default_factory=lambda: deque(maxlen=KEPT))
    pace: Throttle = field(default_factory=lambda: Throttle(per_second=4, burst=20))


class Exemplars:
    def __init__(self, trace_url: str | None) -> None:
        self.low: dict[tuple[str, str], Shelf] = defaultdict(Shelf)
        self.errors: dict[tuple[str, str], Shelf] = defaultdict(Shelf)
        self._trace_url = trace_url
        self._numbers = count()

    def evaluated(self, evaluator: str, evaluated: Evaluated) -> None:
        pass

    def delivered(self, calls: Calls, outcomes: list[Outcome]) -> None:
        """Runs for every batch, so it makes one pass, and a flood of low scores is only sampled."""
        threshold = low_below(calls.binding)
        low: list[int] = []
        failed: list[int] = []
        for index, outcome in enumerate(outcomes):
            for result in outcome:
                if (score := result.score) is None:
                    if result.error is not None:
                        failed.append(index)
                elif score < threshold:
                    low.append(index)
        key = (calls.binding.origin.task, calls.binding.origin.entry)
        if low and self.low[key].pace.allows():
            found = [(i, r) for i, r in _latest(low, outcomes) if r.score is not None and r.score < threshold]
            self._shelve(self.low[key], calls, found)
        if failed and self.errors[key].pace.allows():
            self._shelve(self.errors[key], calls, [(i, r) for i, r in _latest(failed, outcomes) if r.error])

    def keep_only(self, bindings: Collection[Binding]) -> None:
        keys = {(binding.origin.task, binding.origin.entry) for binding in bindings}
        for shelves in (self.low, self.errors):
            for key in shelves.keys() - keys:
                del shelves[key]

    def _shelve(self, shelf: Shelf, calls: Calls, found: list[tuple[int, Result]]) -> None:
        shelf.examples.extend(self._example(calls, index, result) for index, result in found[-KEPT:])

    def _example(self, calls: Calls, index: int, result: Result) -> Exemplar:
        target, error = calls.targets[index], result.error
        why = error.message if error else result.explanation
        return Exemplar(
            number=next(self._numbers),
            time=time.time(),
            name=cut(calls.binding.origin.score_name(result), _NAME_CHARACTERS),
            score=result.score,
            label=cut(error.type if error else result.label or "", _NAME_CHARACTERS),
            explanation=cut(why or "", _EXPLANATION_CHARACTERS),
            variables=shown_variables(calls.arguments[index]),
            facts=_facts(target),
            forced=target.forced,
            link=trace_link(self._trace_url, target),
        )


def low_below(binding: Binding) -> float:
    """The middle of the evaluator's scale, as its buckets give it."""
    return (binding.buckets[0] + binding.buckets[-1]) / 2


def shown_variables(arguments: Mapping[str, Value]) -> dict[str, str]:
    each = _VARIABLE_CHARACTERS // max(1, min(len(arguments), _VARIABLES))
    return {name: cut(_as_text(value), each) for name, value in islice(arguments.items(), _VARIABLES)}


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… [{len(text) - most:,} more characters]"


def _latest(indexes: list[int], outcomes: list[Outcome]) -> list[tuple[int, Result]]:
    return [(index, result) for index in dict.fromkeys(indexes[-KEPT:]) for result in outcomes[index]]


def _as_text(value: Value) -> str:
    if isinstance(value, str):
        return value
    encoded = msgspec.json.encode(value, enc_hook=repr)
    return (msgspec.json.format(encoded) if len(encoded) < _INDENTED_BYTES else encoded).decode()


def _facts(target: Target) -> dict[str, str]:
    ids = {"trace": target.trace_id.hex(), "span": target.span_id.hex(), "session": target.session_id}
    return {name: cut(text, _NAME_CHARACTERS) for name, text in (ids | (target.group or {})).items() if text}
