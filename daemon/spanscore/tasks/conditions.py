"""`when`: a filter over the results of a task's earlier evaluators, or over one result for a webhook."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from spanscore.spans.subject import Value
from spanscore.tasks.filters import Filter, parse_filter
from spanscore.tasks.paths import Path, steps_of
from spanscore.tasks.walk import Steps, walk
from spanscore.util.wording import choose_from
from spanscore_sandbox.results import Outcome, Result

_PARTS = ("score", "label", "explanation", "metadata", "error")
_RESULT_KEYS = (*_PARTS, "bad", "name", "task", "evaluator", "scope", "group", "always")


@dataclass(frozen=True, slots=True)
class Condition:
    filter: Filter
    earlier: tuple[str, ...]
    """The names of the bindings before its own."""

    @property
    def needs(self) -> set[str]:
        """The bindings that it reads."""
        return {path.root for path in self.filter.paths}

    def holds(self, outcomes: Mapping[str, Outcome]) -> bool:
        """With no result at all there is nothing to pass."""
        return any(outcomes.values()) and self.filter.matches(outcomes)


def parse_condition(text: str, earlier: Sequence[str]) -> Condition:
    """Paths are BINDING.score and the like, BINDING.NAME.score among several, or `score` of the last."""
    if not earlier:
        raise ValueError("it reads an earlier evaluator's result, and this one is the task's first")

    def parse(path: str) -> Path:
        steps = steps_of(path)
        binding, rest = (steps[0], steps[1:]) if steps[0] in earlier else (earlier[-1], steps)
        if binding != steps[0] and rest[0] not in _PARTS:
            raise ValueError(
                f"{steps[0]} is no earlier evaluator of this task; {choose_from(str(steps[0]), earlier)}"
            )
        if not any(step in _PARTS for step in rest[:2]):
            raise ValueError(f"write {binding}.score, or .{', .'.join(_PARTS[1:])}")
        return Path(path, str(binding), rest, lambda outcomes: _read(outcomes, str(binding), rest))

    parsed = parse_filter(text, parse)
    if parsed.ranges_over_spans or not parsed.paths:
        raise ValueError(f"write a condition on an earlier result, such as {earlier[-1]}.score < 1")
    return Condition(parsed, tuple(earlier))


def parse_result_filter(text: str) -> Filter:
    """Its subject is a mapping with the keys of `_RESULT_KEYS`."""

    def parse(path: str) -> Path:
        steps = steps_of(path)
        if (root := str(steps[0])) not in _RESULT_KEYS:
            raise ValueError(f"a result has no {root}; {choose_from(root, _RESULT_KEYS)}")
        return Path(path, root, steps[1:], partial(_read_result, root, steps[1:]))

    if (parsed := parse_filter(text, parse)).ranges_over_spans or not parsed.paths:
        raise ValueError("write a condition on a result, such as score < 0.5")
    return parsed


def _read_result(key: str, steps: Steps, result: Value) -> Value:
    return walk(result[key], steps)


def _read(outcomes: Value, binding: str, steps: Steps) -> Value:
    results: Sequence[Result] = outcomes[binding]
    if steps[0] not in _PARTS:
        results, steps = [result for result in results if result.name == steps[0]], steps[1:]
    if not results:
        return None
    first = results[0]
    return walk(
        first.error and first.error.type if steps[0] == "error" else getattr(first, str(steps[0])), steps[1:]
    )
