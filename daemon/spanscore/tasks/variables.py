"""Fills an evaluator's variables from a subject."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final, Literal, TypeAlias, cast

from spanscore.spans.span import Span
from spanscore.spans.subject import Subject, Value, Window
from spanscore.tasks.evaluator import Arguments
from spanscore.tasks.filters import Filter
from spanscore.tasks.paths import Path

Pick: TypeAlias = Literal["first", "last", "all"]
Reader: TypeAlias = Callable[[Subject], Value]

NO_DEFAULT: Final = object()


@dataclass(slots=True)
class Variable:
    name: str
    paths: tuple[Path, ...]
    """The first that is present wins."""
    required: bool = True
    default: Value = NO_DEFAULT
    members: Filter | None = None
    """The spans of the trace or the session to read, instead of the subject."""
    pick: Pick | None = None
    read: Reader = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.read = _first_present(self.paths)
        if self.members or self.pick:
            self.read = _among_members(self.read, self.members, self.pick or "last")

    def why_missing(self, subject: Subject) -> str:
        """Names the config's paths and never the subject's content, so it is safe to log."""
        places = " or ".join(path.text for path in self.paths)
        where = f" in the spans where {self.members.text}" if self.members else ""
        advice = (subject.why_missing(path.root) for path in self.paths if not self.members)
        return ": ".join(
            filter(None, [f"{self.name} has no value at {places}{where}", next(filter(None, advice), "")])
        )


class SpanInTrace:
    """A span as a subject whose variables may come `from` the spans that began before it ended."""

    def __init__(
        self, span: Span, members: Sequence[Span], matching: dict[str | None, Sequence[Span]]
    ) -> None:
        """The `members` are in start order. They share `matching`, so a filter runs once on each."""
        self.sampling_key, self.resource, self.target = span.sampling_key, span.resource, span.target
        self.attribute, self.attributes_under = span.attribute, span.attributes_under
        self.field, self.why_missing = span.field, span.why_missing
        self._end_ns, self._members, self._matching = max(span.end_ns, span.start_ns + 1), members, matching

    def members_where(self, chosen: Filter | None, *, backwards: bool) -> Iterator[Subject]:
        if (found := self._matching.get(key := chosen.text if chosen else None)) is None:
            found = self._matching[key] = (
                list(filter(chosen.matches, self._members)) if chosen else self._members
            )
        places = range(bisect_left(found, self._end_ns, key=lambda span: span.start_ns))
        return (found[place] for place in (reversed(places) if backwards else places))


def fill(variables: Sequence[Variable], subject: Subject) -> Arguments | Variable:
    """The arguments for one call, or else the first required variable that has no value."""
    arguments = {}
    for variable in variables:
        if (value := variable.read(subject)) is not None:
            arguments[variable.name] = value
        elif variable.default is not NO_DEFAULT:
            arguments[variable.name] = variable.default
        elif variable.required:
            return variable
    return arguments


def _first_present(paths: Sequence[Path]) -> Reader:
    if len(paths) == 1:
        return paths[0].read

    def read(subject: Subject) -> Value:
        for path in paths:
            if (value := path.read(subject)) is not None:
                return value
        return None

    return read


def _among_members(read: Reader, chosen: Filter | None, pick: Pick) -> Reader:
    def read_members(subject: Subject) -> Value:
        if isinstance(subject, SpanInTrace):
            values = map(read, subject.members_where(chosen, backwards=pick == "last"))
        else:
            members = cast(Window, subject).members
            ordered = reversed(members) if pick == "last" else members
            values = map(read, filter(chosen.matches, ordered) if chosen else ordered)
        present = (value for value in values if value is not None)
        if pick != "all":
            return next(present, None)
        lists = [value if isinstance(value, list) else [value] for value in present]
        return [item for items in lists for item in items] if lists else None

    return read_members
