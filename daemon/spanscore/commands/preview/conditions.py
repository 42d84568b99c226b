"""Works out why a filter matches less than it was meant to."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from spanscore.commands.preview.report import Hint
from spanscore.commands.preview.suggestions import KnownPaths
from spanscore.spans.subject import Subject, Value
from spanscore.tasks.comparisons import kind_of
from spanscore.tasks.filter_syntax import parse_tree
from spanscore.tasks.filters import Filter, PathComparison, parse_filter

_MAX_VALUES = 100
_VALUES_SHOWN = 6
_VALUE_WIDTH = 40


class FilterProbe:
    """Is shown every subject, and tries each of a filter's conditions on its own."""

    def __init__(self, whole: Filter) -> None:
        self._whole = whole
        self._conditions = _conditions_of(whole)
        self._unmet = list(self._conditions)
        self._ever_matched = False
        self._values = {path.text: Counter[str]() for path in whole.paths}
        self._paths = {path.text: path for path in whole.paths}
        self._mismatches: dict[tuple[str, str], tuple[PathComparison, Value]] = {}
        self._known = KnownPaths()

    def observe(self, subject: Subject) -> None:
        self._unmet = [condition for condition in self._unmet if not condition.matches(subject)]
        self._ever_matched = self._ever_matched or self._whole.matches(subject)
        for text, path in self._paths.items():
            if (value := path.read(subject)) is not None:
                self._note(text, value)
        if not all(self._values.values()):
            self._known.learn(subject)

    def hints(self) -> Iterator[Hint]:
        for condition in self._unmet:
            seen = "".join(self._values_of(text) for text in dict.fromkeys(p.text for p in condition.paths))
            yield Hint("no_match", f"nothing matches {condition.text}{seen}")
        if not self._unmet and not self._ever_matched:
            yield Hint("no_match", "each condition matches something, but nothing meets them all")
        yield from (self._known.hint(path) for text, path in self._paths.items() if not self._values[text])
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
        if not (values := self._values[text]):
            return ""
        shown = ", ".join(literal for literal, _ in values.most_common(_VALUES_SHOWN))
        return f"; {text} is {shown}{', …' if len(values) > _VALUES_SHOWN else ''}"


def _conditions_of(whole: Filter) -> list[Filter]:
    """Cuts at each AND that has a whole filter before it, which one in quotes or parentheses has not."""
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
