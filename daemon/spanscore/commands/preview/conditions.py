"""Works out why a filter does not match."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import cast

import msgspec

from spanscore.commands.preview.report import Hint
from spanscore.commands.preview.suggestions import FieldFinder, KnownPaths
from spanscore.spans.subject import Subject, Value, Window
from spanscore.tasks.comparisons import kind_of
from spanscore.tasks.filter_syntax import parse_tree
from spanscore.tasks.filters import Filter, PathComparison, parse_filter
from spanscore.tasks.paths import WINDOW_FIELDS, Path
from spanscore.tasks.plan import Task

_MAX_VALUES = 100
_VALUES_SHOWN = 6
_VALUE_WIDTH = 40


def with_filter(task: Task, matches: Callable[[Subject], bool]) -> Task:
    """The task with another test in place of its filter."""
    whole = task.filter or parse_filter("TRUE")
    return replace(task, filter=replace(whole, matches=matches, on_resource=None, on_rest=matches))


def failed_conditions(whole: Filter, subject: Subject) -> Iterator[str]:
    """Each of the filter's AND conditions that is false, with the values that it met."""
    for condition in _conditions_of(whole):
        if not condition.matches(subject):
            paths = {path.text: path for path in condition.paths}.values()
            yield "; ".join(
                [f"{condition.text} is false", *(_met(path, condition, subject) for path in paths)]
            )


def _met(path: Path, condition: Filter, subject: Subject) -> str:
    if literals := Counter(map(_literal, _values_at(path, condition, subject))):
        return f"{path.text} is {_commonest(literals)}"
    reason = None if condition.ranges_over_spans else subject.why_missing(path.root)
    return f"{path.text} has no value" + (f" ({reason})" if reason else "")


def _values_at(path: Path, condition: Filter, subject: Subject) -> list[Value]:
    is_quantified = condition.ranges_over_spans and path.root not in WINDOW_FIELDS
    holders = cast(Window, subject).members if is_quantified else [subject]
    return [value for value in map(path.read, holders) if value is not None]


def _commonest(literals: Counter[str]) -> str:
    shown = ", ".join(literal for literal, _ in literals.most_common(_VALUES_SHOWN))
    return shown + (", …" if len(literals) > _VALUES_SHOWN else "")


class FilterProbe:
    """Tries each of a filter's conditions alone on every subject, to find those that never match."""

    def __init__(self, whole: Filter) -> None:
        self._whole = whole
        self._conditions = _conditions_of(whole)
        self._unmet = list(self._conditions)
        self._ever_matched = False
        self._values = {path.text: Counter[str]() for path in whole.paths}
        self._paths = {
            path.text: (path, condition) for condition in self._conditions for path in condition.paths
        }
        self._mismatches: dict[tuple[str, str], tuple[PathComparison, Value]] = {}
        self._reasons: dict[str, str] = {}
        """What the first subject to lack each path says of it."""
        self._known = KnownPaths()
        self._fields = FieldFinder()

    def observe(self, subject: Subject) -> bool:
        """Returns whether the filter matches."""
        self._unmet = [condition for condition in self._unmet if not condition.matches(subject)]
        self._ever_matched |= (matches := self._whole.matches(subject))
        for text, (path, condition) in self._paths.items():
            for value in _values_at(path, condition, subject):
                self._note(text, value)
            if not self._values[text] or (text == "span_kind" and not self._ever_matched):
                self._fields.look(subject, path)
                if text not in self._reasons:
                    self._reasons[text] = _met(path, condition, subject)
        if not all(self._values.values()):
            self._known.learn(subject)
        return matches

    def hints(self) -> Iterator[Hint]:
        if not self._reasons and not any(self._values.values()):
            return  # It has been shown nothing.
        for condition in self._unmet:
            seen = "".join(self._values_of(text) for text in dict.fromkeys(p.text for p in condition.paths))
            yield Hint("no_match", f"nothing matches {condition.text}{seen}")
        if not self._unmet and not self._ever_matched:
            yield Hint("no_match", "each condition matches something, but nothing meets them all")
        absent = [path for text, (path, _) in self._paths.items() if not self._values[text]]
        yield from self._known.hints(absent)
        yield from self._fields.hints(
            {path.text for path in absent} | (set() if self._ever_matched else {"span_kind"})
        )
        for (text, kind), (comparison, value) in self._mismatches.items():
            yield Hint(
                "type_mismatch",
                f"{text} holds {kind} values such as {_literal(value)}, but is compared with the "
                f"{kind_of(comparison.value)} {_literal(comparison.value)}; different types never match",
            )

    def _note(self, text: str, value: Value) -> None:
        values, literal = self._values[text], _literal(value)
        if literal in values or len(values) < _MAX_VALUES:
            values[literal] += 1
        comparisons = [c for c in self._whole.comparisons if c.path.text == text]
        if comparisons and not any(_can_match(comparison, value) for comparison in comparisons):
            self._mismatches.setdefault((text, str(kind_of(value))), (comparisons[0], value))

    def _values_of(self, text: str) -> str:
        return (
            f"; {text} is {_commonest(self._values[text])}"
            if self._values[text]
            else f"; {self._reasons[text]}"
        )


def _conditions_of(whole: Filter) -> list[Filter]:
    """Splits at each top-level AND. One in quotes or parentheses is told by what precedes it not parsing."""
    if parse_tree(whole.text).data != "both":
        return [whole]
    conditions, start = [], 0
    for word in re.finditer(r"(?<=[\s)'])AND(?=[\s(])", whole.text, re.IGNORECASE):
        with suppress(ValueError):
            conditions.append(parse_filter(whole.text[start : word.start()].strip()))
            start = word.end()
    return [*conditions, parse_filter(whole.text[start:].strip())]


def _can_match(comparison: PathComparison, value: Value) -> bool:
    if comparison.operator == "CONTAINS" and isinstance(value, list | dict):
        return True
    return kind_of(value) == kind_of(comparison.value)


def _literal(value: Value) -> str:
    """As a filter would write it, cut to fit in a sentence."""
    if isinstance(value, bool):
        return str(value).upper()
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    text = text if len(text) <= _VALUE_WIDTH else text[: _VALUE_WIDTH - 1] + "…"
    return "'" + text.replace("'", "''") + "'" if isinstance(value, str) else text
