"""The trace as a subject, and what it shares with the session."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from spanscore.spans.fields import FIELDS, RECORDED, latency_ms, session_id
from spanscore.spans.kinds import span_kind
from spanscore.spans.leaves import Side
from spanscore.spans.missing import WRONG_PATH
from spanscore.spans.otlp import decode_resource
from spanscore.spans.span import LONGEST_NAME, FieldRules, Span, UnfinishedSpan
from spanscore.spans.steps import TALKERS
from spanscore.spans.subject import Subject, Target, Value
from spanscore.spans.values import parse_if_json
from spanscore.tasks.filters import Filter
from spanscore.windows.dialogue import Dialogue
from spanscore.windows.records import decode_span_body
from spanscore.windows.tree import STEP_KINDS, Tree

_SIDES: dict[str, Side] = {"input": "input", "output": "output"}
_SIDES_OF_RECORDED = {RECORDED[name]: side for name, side in _SIDES.items()}
_OF_THE_FINAL_CALL = ("messages", "model", "finish_reason", "refusal")
_OF_A_STEP = frozenset(
    ("messages", "tool_calls", "tools", "documents", "tool_name", "input_tokens", "output_tokens")
)
"""In a trace, only the span that stands for a step has these, so that they count once."""
_OF_ANY_RECORD = _OF_A_STEP | {"input", "output", "model", "finish_reason", "refusal"}


def spans_from(bodies: Iterable[bytes], rules: FieldRules = ()) -> list[Span]:
    spans = []
    for resource, encoded in map(decode_span_body, bodies):
        try:
            spans.append(Span(encoded, decode_resource(resource), rules))
        except UnfinishedSpan:  # Release 0.1.0 stored them.
            continue
    return spans


class Composite(ABC):
    """A subject that answers each path from its parts."""

    def __init__(self, closed_by: str, incomplete: bool) -> None:
        self.closed_by = closed_by
        self.incomplete = incomplete
        self._fields: dict[str, Value] = {}

    @property
    @abstractmethod
    def members(self) -> Sequence[Span]: ...

    @property
    @abstractmethod
    def _by_rank(self) -> Sequence[Subject]:
        """The parts, in the order in which they are asked for an attribute."""

    @abstractmethod
    def _read(self, name: str) -> Value: ...

    @abstractmethod
    def _why_missing(self, field: str) -> str | None: ...

    @cached_property
    def resource(self) -> Mapping[str, Value]:
        distinct = {id(part.resource): part.resource for part in self._by_rank}
        return merged(distinct.values())

    def attribute(self, key: str, /) -> Value:
        return first_present(part.attribute(key) for part in self._by_rank)

    def attributes_under(self, prefix: str, /) -> Mapping[str, Value]:
        found = (part.attributes_under(prefix) for part in self._by_rank)
        # A flattened list comes from one span: the messages of two calls must not be mixed.
        return next(filter(None, found), {}) if prefix else merged(found)

    def field(self, name: str, /) -> Value:
        if name not in self._fields:
            is_spans = name == "spans"
            self._fields[name] = list(map(_as_dict, self.members)) if is_spans else self._read(name)
        return self._fields[name]

    def why_missing(self, field: str, /) -> str | None:
        if field not in FIELDS and field not in ("spans", "conversation"):
            return None
        return self._why_missing(field) if self.field(field) is None else WRONG_PATH


class TraceSpan(Span):
    """A span read with the help of its trace.

    An agent's dump gives the text that the model calls bear out. Where two spans record one step, the
    second is a CHAIN, so that the step counts once.
    """

    __slots__ = ("dialogue", "original", "tree")

    def __init__(self, original: Span, tree: Tree, dialogue: Dialogue) -> None:
        self.share(original, original.rules)
        self.original, self.tree, self.dialogue = original, tree, dialogue

    def mapped(self, field: str, /) -> Value:
        return self.original.mapped(field)

    def field(self, name: str, /) -> Value:
        span = self.original
        if name != "span_kind" and name not in _OF_ANY_RECORD:
            return span.field(name)
        kind = span_kind(span)
        if kind in STEP_KINDS:
            if span in (steps := self.tree.steps(kind)):
                return kind if name == "span_kind" else steps.field(span, name)
            return "CHAIN" if name == "span_kind" else None if name in _OF_A_STEP else span.field(name)
        if name in _SIDES and kind in TALKERS:
            return self.dialogue.words_of(span, _SIDES[name])
        return kind if name == "span_kind" else span.field(name)


class Trace(Composite):
    def __init__(
        self, spans: Iterable[Span], closed_by: str, incomplete: bool, root: Filter | None = None
    ) -> None:
        super().__init__(closed_by, incomplete)
        self._tree = Tree(spans, root.matches if root else None)
        self._dialogue = Dialogue(self._tree)
        self.root = self._tree.root
        self.start_ns = self._tree.spans[0].start_ns or min(
            filter(None, [span.start_ns for span in self._tree.spans]), default=0
        )
        self.end_ns = max([span.end_ns for span in self._tree.spans])

    @property
    def sampling_key(self) -> bytes:
        return self.root.trace_id

    @cached_property
    def members(self) -> Sequence[Span]:
        return [TraceSpan(span, self._tree, self._dialogue) for span in self._tree.spans]

    def target(self) -> Target:
        root, own = self.root, self.root.target()
        session = own.session_id or self.field("session_id")
        return Target(
            root.trace_id,
            root.trace_id,
            root.span_id,
            self.end_ns,
            own.project,
            session if session and len(session) <= LONGEST_NAME else None,
            closed_by=self.closed_by,
            incomplete=self.incomplete,
        )

    @cached_property
    def _by_rank(self) -> Sequence[Span]:
        return [self.root, *(span for span in self._tree.spans if span is not self.root)]

    def _read(self, name: str) -> Value:
        match name:
            case "input":
                return self._dialogue.question()
            case "output":
                return self._dialogue.answer()
            case "input_tokens" | "output_tokens":
                return self._tree.total(name)
            case "latency_ms":
                return latency_ms(self.start_ns, self.end_ns)
            case "session_id":
                return first_present(map(session_id, self._by_rank))
            case "tool_calls":
                return self._tool_calls()
            case "tools":
                return self._tools()
            case "documents":
                return self._documents()
        if side := _SIDES_OF_RECORDED.get(name):
            self.field(side)
            return first_present(
                span.field(name) for span in (self.root, self._dialogue.sources.get(side)) if span
            )
        call = self._dialogue.final_call if name in _OF_THE_FINAL_CALL else None
        value = call and self._tree.steps("LLM").field(call, name)
        return self.root.field(name) if value is None else value

    def _tool_calls(self) -> Value:
        """All that the model asked for. Where a call's span does not say, the tools that ran."""
        calls, tools = self._tree.steps("LLM"), self._tree.steps("TOOL")
        made = {call: calls.field(call, "tool_calls") for call in calls}
        unsaid = [call for call, each in made.items() if each is None]
        has_no_gap = not any(
            calls.field(c, "finish_reason") == "tool_calls" or not calls.field(c, "output") for c in unsaid
        )
        known = chained(made.values())
        if known is not None and (not unsaid or (has_no_gap and (known or not tools))):
            return known
        ran = [
            {"name": tools.field(t, "tool_name"), "arguments": parse_if_json(tools.field(t, "input"))}
            for t in tools
        ]
        return ran if calls and ran and all(type(call["arguments"]) is dict for call in ran) else None

    def _tools(self) -> Value:
        """All that were offered, since each agent of a trace may have its own."""
        calls = self._tree.steps("LLM")
        tools: dict[str, Value] = {}
        for call in calls:
            offered = calls.field(call, "tools")
            if offered is None and calls.field(call, "tool_calls"):
                return self.root.field("tools")
            tools |= {tool["name"]: tool for tool in offered or ()}
        return list(tools.values()) or self.root.field("tools")

    def _documents(self) -> Value:
        """A reranker adds only those that no retriever has listed."""
        lists = [(span_kind(span), span.field("documents")) for span in self.members]
        retrieved = {each["content"] for kind, found in lists if kind != "RERANKER" for each in found or ()}
        return chained(
            [each for each in found if each["content"] not in retrieved]
            if found and kind == "RERANKER"
            else found
            for kind, found in lists
        )

    def _why_missing(self, field: str) -> str | None:
        if field in _SIDES and (reason := self._dialogue.reasons.get(_SIDES[field])):
            return reason
        if field == "session_id":
            return (
                first_present(span.why_missing(field) for span in self._by_rank)
                or "no span has a known attribute for it"
            )
        if field == "documents":
            searches = list(self._tree.steps("RETRIEVER"))
            return searches[-1].why_missing(field) if searches else "the trace has no RETRIEVER span"
        if (last := self._dialogue.final_call) is None:
            is_of_calls = field in _OF_A_STEP or field in _OF_THE_FINAL_CALL
            return "the trace has no model call" if is_of_calls else self.root.why_missing(field)
        if field == "output" and last.field("finish_reason") == "tool_calls":
            return "the last model call asked for a tool, and no answer followed"
        lacking = [call for call in self._tree.steps("LLM") if call.field(field) is None]
        call = last if last in lacking and field != "input" else next(iter(lacking), None)
        return call.why_missing(field) if call else None


def first_present(values: Iterable[Value]) -> Value:
    for value in values:
        if value is not None:
            return value
    return None


def chained(lists: Iterable[list[Value] | None]) -> list[Value] | None:
    present = [items for items in lists if items is not None]
    return [item for items in present for item in items] if present else None


def merged(mappings: Iterable[Mapping[str, Value]]) -> dict[str, Value]:
    """The first that has a key wins."""
    return {key: value for mapping in reversed(list(mappings)) for key, value in mapping.items()}


def _as_dict(span: Span) -> dict[str, Value]:
    return {name: span.field(name) for name in FIELDS}
