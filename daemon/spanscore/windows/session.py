"""The session as a subject, and the turns that it is made of."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec import Struct
from xxhash import xxh3_128_digest

from spanscore.spans.fields import RECORDED, latency_ms
from spanscore.spans.span import FieldRules, Span
from spanscore.spans.subject import Target, Value
from spanscore.spans.values import as_text
from spanscore.tasks.filters import Filter
from spanscore.tasks.paths import Path
from spanscore.tasks.plan import Task
from spanscore.windows.trace import Composite, Trace, chained, first_present, spans_from

_LONGEST_KEY = 256
_ROLES = {"input": "user", "output": "assistant"}
_KEPT_IN_A_TURN = ("input", "output", "input_tokens", "output_tokens", "status_code")
_KNOWN_FROM_TURNS = frozenset(
    {*_KEPT_IN_A_TURN, *RECORDED.values(), "conversation", "messages", "latency_ms", "session_id"}
)


class Turn(Struct, array_like=True):
    """A closed trace, as its session needs it."""

    target: Target
    start_ns: int
    fields: dict[str, Value]
    bodies: list[bytes]
    """Its spans, where some session task reads more than the fields."""


def turn_of(trace: Trace, bodies: list[bytes]) -> Turn:
    fields = {name: trace.field(name) for name in _KEPT_IN_A_TURN}
    for name, key in RECORDED.items():
        dump = as_text(trace.field(key))
        # A whole chat in every turn would make a session's size grow with the square of its length.
        if dump and dump != fields[name] and dump.startswith("{") and '"messages"' not in dump:
            fields[key] = dump
    return Turn(trace.target(), trace.start_ns, fields, bodies)


def session_key(session_id: str | None) -> bytes:
    key = (session_id or "").encode()
    return key if len(key) <= _LONGEST_KEY else xxh3_128_digest(key)


def needs_spans(path: Path) -> bool:
    return path.root not in _KNOWN_FROM_TURNS


def reads_spans(task: Task) -> bool:
    filters = [test for test in (task.filter, task.always) if test]
    variables = [variable for binding in task.bindings for variable in binding.variables]
    return (
        any(test.ranges_over_spans for test in filters)
        or any(variable.members or variable.pick for variable in variables)
        or any(map(needs_spans, task.paths))
    )


class Session(Composite):
    """A session's turns until it fell idle. Its first trace tells it from a later resumption."""

    def __init__(
        self,
        key: bytes,
        turns: Iterable[Turn],
        closed_by: str,
        incomplete: bool,
        rules: FieldRules = (),
        root: Filter | None = None,
    ) -> None:
        self._rules, self._root = rules, root
        self._turns = sorted(turns, key=lambda turn: (turn.start_ns, turn.target.trace_id))
        super().__init__(closed_by, incomplete or any(turn.target.incomplete for turn in self._turns))
        self.sampling_key = key
        self.has_spans = all(turn.bodies for turn in self._turns)
        self._end_ns = max(turn.target.end_ns for turn in self._turns)

    @cached_property
    def members(self) -> Sequence[Span]:
        spans = (span for trace in self._by_rank for span in trace.members)
        return sorted(spans, key=lambda span: span.start_ns)

    def target(self) -> Target:
        first, last = self._turns[0].target, self._turns[-1].target
        return Target(
            first.trace_id + self.sampling_key,
            last.trace_id,
            last.span_id,
            self._end_ns,
            last.project,
            last.session_id,
            closed_by=self.closed_by,
            incomplete=self.incomplete,
            environment=last.environment,
        )

    @cached_property
    def _by_rank(self) -> Sequence[Trace]:
        found = (spans_from(turn.bodies, self._rules) for turn in self._turns)
        return [Trace(spans, self.closed_by, False, self._root) for spans in found if spans]

    def _read(self, name: str) -> Value:
        match name:
            case "conversation":
                return [{side: turn.fields[side] for side in _ROLES} for turn in self._spoken_turns()] or None
            case "messages":
                said = (
                    (role, turn.fields[side])
                    for turn in self._spoken_turns()
                    for side, role in _ROLES.items()
                )
                return [{"role": role, "content": text} for role, text in said if text is not None] or None
            case "input":
                return first_present(self._each(name))
            case "recorded_input":
                return first_present(turn.fields.get(name) for turn in self._spoken_turns()[:1])
            case "output" | "recorded_output":
                return first_present(turn.fields.get(name) for turn in self._spoken_turns()[-1:])
            case "input_tokens" | "output_tokens":
                counts = [count for count in self._each(name) if count is not None]
                return sum(counts) if counts else None
            case "status_code":
                return "ERROR" if "ERROR" in self._each(name) else self._each(name)[-1]
            case "latency_ms":
                return latency_ms(self._turns[0].start_ns, self._end_ns)
            case "session_id":
                return self._turns[-1].target.session_id
            case "tool_calls" | "documents":
                return chained(trace.field(name) for trace in self._by_rank)
        return first_present(trace.field(name) for trace in reversed(self._by_rank))

    def _each(self, name: str) -> list[Value]:
        return [turn.fields[name] for turn in self._turns]

    def _spoken_turns(self) -> list[Turn]:
        """A trace in which nothing is said, such as a page view, is no turn of the conversation."""
        return [turn for turn in self._turns if (turn.fields["input"], turn.fields["output"]) != (None, None)]

    def _why_missing(self, field: str) -> str | None:
        if self._by_rank:
            return self._by_rank[-1].why_missing({"conversation": "input"}.get(field, field))
        return "its traces have none either; preview a task with `scope: trace` to see why"
