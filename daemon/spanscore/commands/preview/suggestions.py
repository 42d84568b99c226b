"""Suggests what a path with no value was meant to be, and where a missing common field may be kept."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from difflib import SequenceMatcher
from heapq import nlargest

from spanscore.commands.preview.fields import MAX_PATHS, paths_of, structure_of
from spanscore.commands.preview.report import Hint
from spanscore.spans.dumps import read_dump
from spanscore.spans.evidence import is_prose
from spanscore.spans.fields import COMMON_FIELDS, CONVERTERS
from spanscore.spans.missing import MAP_IT
from spanscore.spans.subject import Subject, Value
from spanscore.tasks.paths import Path

_DEPTH = 6
_SHOWN = 3
_LEAST_LIKENESS = 0.6
_FRUITLESS_LOOKS = 200
_SPANS_SEARCHED = 500
_WORDS = {
    "input": "question|query|prompt|input|ask|utterance|request|user_?(text|message|msg)",
    "output": "answer|reply|response|output|completion|result|generat",
    "messages": "messages|chat|history|conversation|transcript",
    "tool_calls": "calls",
    "tools": "tools|functions",
    "documents": "documents|docs|chunks|passages|sources|context|hits",
    "model": "model|engine|deployment",
    "session_id": "(session|thread|conv|conversation|chat|dialog)(.?(id|key|uuid))?$",
    "input_tokens": "(?=.*token).*(input|prompt|[._]in\\b)",
    "output_tokens": "(?=.*token).*(output|completion|[._]out\\b)",
    "finish_reason": "finish|stop.?reason",
    "refusal": "refus",
    "tool_name": "tool|function",
}
"""What an attribute that holds each field is likely to have in its name."""
_NOT_SAID = re.compile(
    r"header|document|embedding|token|mime|reason|(?:id|model|type|format)$|"
    r"exception|error|stack|statement|user_agent|system|description|template|\.code\.|\.logfire\."
)


class KnownPaths:
    """Collects the paths that exist, to suggest those nearest to one that does not."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._fruitless = 0

    def learn(self, subject: Subject) -> None:
        """Listing paths is costly, so it stops once a long run of subjects has brought no new one."""
        known = len(self._paths)
        if known < MAX_PATHS and self._fruitless < _FRUITLESS_LOOKS:
            self._paths.update(path for path, _ in paths_of(subject, _DEPTH))
            self._fruitless = self._fruitless + 1 if len(self._paths) == known else 0

    def hints(self, paths: Iterable[Path]) -> Iterator[Hint]:
        """A common field gets none: it is spelled right, and the reason why it is missing says more."""
        return (self._hint(path) for path in paths if path.text not in COMMON_FIELDS)

    def _hint(self, path: Path) -> Hint:
        likeness = {known: _likeness(path.text, known) for known in sorted(self._paths - {path.text})}
        best = nlargest(_SHOWN, likeness, key=likeness.__getitem__)
        near = [known for known in best if likeness[known] >= _LEAST_LIKENESS]
        advice = f"; the nearest that exist: {', '.join(near)}" if near else ", and no path is like it"
        return Hint("no_such_path", f"{path.text} never has a value{advice}")


def _likeness(wanted: str, known: str) -> float:
    """Ignores `attributes.` and `resource.`, which users mix up, and which make all paths look alike."""
    left, right = (p.removeprefix("attributes.").removeprefix("resource.").lower() for p in (wanted, known))
    return SequenceMatcher(None, left, right[:200]).ratio()


class FieldFinder:
    """Searches subjects that lack a common field for the attributes that may hold it."""

    def __init__(self) -> None:
        self._found: dict[str, Counter[str]] = defaultdict(Counter)
        """For each field, the paths that may hold it, by how likely they are."""
        self._services: set[Value] = set()
        self._unreadable: set[str] = set()
        self._searched: Counter[str] = Counter()

    def look(self, subject: Subject, path: Path) -> None:
        if (field := path.text) not in COMMON_FIELDS or self._searched[field] >= _SPANS_SEARCHED:
            return
        if MAP_IT in (subject.why_missing(field) or ""):
            self._unreadable.add(field)
        for span in getattr(subject, "members", [subject])[:_SPANS_SEARCHED]:
            self._searched[field] += 1
            if field != "span_kind":
                self._search(span, field)
            elif span.field(field) in (None, "UNKNOWN"):
                self._search(span, "input", "output")

    def hints(self, never_present: Collection[str]) -> Iterator[Hint]:
        """A field that some spans have is worth a hint only where others hold it in an unknown way."""
        for field in self._searched:
            if field == "span_kind":
                if field in never_present and self._found["output"]:
                    yield self._model_calls()
            elif (field in never_present or field in self._unreadable) and (paths := self._best(field)):
                message = f"{field} may be in {' or '.join(paths)}; the lines below map it"
                yield Hint("fields", message, self._lines([], {field: paths[0]}))

    def _search(self, span: Subject, *fields: str) -> None:
        for path, value in paths_of(span, _DEPTH):
            for field in fields if path.startswith("attributes") else ():
                if likelihood := _likelihood(field, path.lower(), value):
                    self._found[field][path] += likelihood
                    self._services.add(span.resource.get("service.name"))

    def _best(self, field: str) -> list[str]:
        return [path for path, _ in self._found[field].most_common(_SHOWN)]

    def _model_calls(self) -> Hint:
        sides = {side: paths[0] for side in ("input", "output") if (paths := self._best(side))}
        sides = {"output": sides["output"]} if sides.get("input") == sides["output"] else sides
        message = f"if the spans with {sides['output']} are model calls, the lines below say so"
        lines = self._lines([f"{sides['output']} IS NOT NULL"], {"span_kind": "{value: LLM}", **sides})
        return Hint("fields", message, lines)

    def _lines(self, conditions: list[str], sources: dict[str, str]) -> str:
        if len(self._services) == 1 and isinstance(service := next(iter(self._services)), str):
            conditions = ["resource.service.name = '" + service.replace("'", "''") + "'", *conditions]
        pairs = ({"where": " AND ".join(conditions)} if conditions else {}) | sources
        lines = [f"{key}: {text if key == 'span_kind' else _as_yaml(text)}" for key, text in pairs.items()]
        return "fields:\n  - " + "\n    ".join(lines)


def _likelihood(field: str, path: str, value: Value) -> int:
    """0 if the value cannot be the field's. Any prose may be a question or an answer, however it is named."""
    if CONVERTERS[field](value) is None:
        return 0
    is_named = bool(re.search(_WORDS[field], path))
    if field in ("input", "output"):
        other = _WORDS["input" if field == "output" else "output"]
        if not isinstance(value, str) or read_dump(value) or _NOT_SAID.search(path):
            return 0
        last = path.rpartition(".")[2]
        is_others = re.search(other, last if is_named else path)
        # A short answer is told by its key alone.
        is_text = is_prose(value) or re.search(rf"(?:{_WORDS[field]})\w{{0,3}}(?:_?(?:text|content))?$", last)
        return (1 + 9 * is_named) * (1 + 19 * is_prose(value)) if is_text and not is_others else 0
    is_list = field in ("messages", "tool_calls", "tools", "documents")
    return is_named and (structure_of(value) is not None) == is_list


def _as_yaml(text: str) -> str:
    return text if text.isprintable() and not re.search(r": | #|:$", text) else json.dumps(text)
