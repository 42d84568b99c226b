"""A span's own data, decoded only when it is read. It knows nothing of what the attributes mean."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeAlias, TypeVar

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from msgspec import Struct

from spanscore.spans import wire
from spanscore.spans.errors import BadSpan, UnfinishedSpan
from spanscore.spans.subject import Value
from spanscore.spans.values import decode_attributes, decode_value, parse_if_json, unquote
from spanscore.spans.wire import decode_span

_Result = TypeVar("_Result")

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
_STATUS_CODES = {1: "OK", 2: "ERROR"}
_KNOWS_IF_PARENT_IS_REMOTE, _PARENT_IS_REMOTE = 0x100, 0x200
_SERVER, _CONSUMER = 2, 5


class FieldRule(Struct, frozen=True):
    """One item of the config's `fields`: how to read some common fields of the spans that `where` matches."""

    where: Callable[[Any], bool] | None
    readers: Mapping[str, Callable[[Any], Value]]


FieldRules: TypeAlias = tuple[FieldRule, ...]


class SpanView:
    """Only the constructor can raise. After it, whatever cannot be decoded is missing.

    It shares memory with the spans that were decoded around it, so to keep one for long, keep `encoded`.
    """

    __slots__ = (
        "_memo",
        "encoded",
        "end_ns",
        "kind",
        "message",
        "raw",
        "resource",
        "rules",
        "span_id",
        "start_ns",
        "trace_id",
    )

    def __init__(self, encoded: bytes, resource: Mapping[str, Value], rules: FieldRules = ()) -> None:
        try:
            self.message = message = decode_span(encoded)
        except DecodeError:
            raise BadSpan("the span cannot be decoded") from None
        self.trace_id: bytes = message.trace_id
        self.span_id: bytes = message.span_id
        if len(self.trace_id) != 16 or self.trace_id == _NO_TRACE:
            raise BadSpan("the trace id is not 16 bytes, or is all zero")
        if len(self.span_id) != 8 or self.span_id == _NO_SPAN:
            raise BadSpan("the span id is not 8 bytes, or is all zero")
        self.encoded = encoded
        self.resource = resource
        self.rules = rules
        # A map sets aside any entry with a field that it does not know, such as a later OTLP may add.
        self.raw: Mapping[str, bytes] = (
            self.raw_in_order() if UnknownFieldSet(message) else message.attributes
        )
        """Each attribute's encoded AnyValue. Test for a key before indexing, which would add it."""
        self._memo: dict[object, Any] = {}
        self.kind: str | None = ""
        """Empty until `span_kind` has worked it out."""
        self.start_ns: int = message.start_time_unix_nano
        self.end_ns: int = message.end_time_unix_nano
        if self.end_ns <= self.start_ns and self._is_unfinished():
            raise UnfinishedSpan("the span has not ended")

    def _is_unfinished(self) -> bool:
        """Logfire announces a span's start with a span of its own."""
        return self.end_ns == 0 < self.start_ns or self.attribute("logfire.span_type") == "pending_span"

    def share(self, span: "SpanView", rules: FieldRules) -> Self:
        """Takes the place of `__init__`: views the same span under these rules, without decoding it again."""
        self.encoded, self.message, self.raw = span.encoded, span.message, span.raw
        self.trace_id, self.span_id, self.resource = span.trace_id, span.span_id, span.resource
        self.start_ns, self.end_ns, self.rules = span.start_ns, span.end_ns, rules
        self._memo, self.kind = (span._memo, span.kind) if rules is span.rules else ({}, "")
        return self

    def mapped(self, field: str, /) -> Value:
        """The field's value by the first rule that gives one. Each rule sees the effect of earlier ones."""
        if not any(field in rule.readers for rule in self.rules):
            return None
        earlier, rule = self.once(_without_last_rule), self.rules[-1]
        value = earlier.mapped(field)
        if value is None and field in rule.readers and (rule.where is None or earlier.once(rule.where)):
            return earlier.once(rule.readers[field])
        return value

    @property
    def parent_id(self) -> bytes:
        """Empty for a root."""
        parent: bytes = self.message.parent_span_id
        return parent if len(parent) == 8 and parent != _NO_SPAN else b""

    @property
    def has_remote_parent(self) -> bool:
        if not self.parent_id:
            return False
        if self.message.flags & _KNOWS_IF_PARENT_IS_REMOTE:
            return bool(self.message.flags & _PARENT_IS_REMOTE)
        return self.message.kind in (_SERVER, _CONSUMER)

    @property
    def status_code(self) -> str:
        return _STATUS_CODES.get(self.message.status.code, "UNSET")

    @property
    def dropped_attributes(self) -> int:
        return self.message.dropped_attributes_count  # type: ignore[no-any-return]

    def attribute(self, key: str, /) -> Value:
        raw = self.raw
        return decode_value(raw[key]) if key in raw else None

    def has_any(self, keys: Iterable[str], /) -> bool:
        raw = self.raw
        for key in keys:  # noqa: SIM110 - any() takes nearly twice as long
            if key in raw:
                return True
        return False

    def first(self, keys: Iterable[str], /) -> Value:
        """The value of the first of these attributes that has one."""
        raw = self.raw
        for key in keys:
            if key in raw and (value := decode_value(raw[key])) is not None:
                return value
        return None

    def attributes_under(self, prefix: str, /) -> Mapping[str, Value]:
        if not self.mentions(prefix):
            return {}
        raw = self.raw
        # Sorted, because a map's order differs from one process to the next.
        keys = sorted([key for key in raw if key.startswith(prefix)])
        return {key: value for key in keys if (value := decode_value(raw[key])) is not None}

    def mentions(self, text: str, /) -> bool:
        """Whether the text is anywhere in the span. If not, no key or event name holds it."""
        return self.encoded.rfind(text.encode()) >= 0  # Twice as fast as `in` on a few KB.

    def parsed(self, key: str, /) -> Value:
        """An attribute that holds JSON, as text or already structured. Other text stays as it is."""
        if key not in self.raw:
            return None
        if key not in self._memo:
            self._memo[key] = parse_if_json(decode_value(self.raw[key]))
        return self._memo[key]

    def unquoted(self, key: str, /) -> Value:
        """An attribute of a library that writes even text as JSON. Other JSON stays text."""
        return unquote(self.attribute(key))

    def once(self, read: Callable[["SpanView"], _Result], /) -> _Result:
        """`read(self)`, worked out only the first time."""
        memo = self._memo
        if read not in memo:
            memo[read] = read(self)
        return memo[read]  # type: ignore[no-any-return]

    def raw_in_order(self) -> dict[str, bytes]:
        """Like `raw`, in the order in which the attributes were sent."""
        pairs = wire.AttributeList.FromString(self.encoded).attributes
        return {pair.key.decode(errors="replace"): pair.value for pair in pairs}

    def events(self, *names: str) -> list[dict[str, Value]]:
        """The events of these names, or all of them."""
        events = []
        for encoded in self.message.events[:]:
            try:
                event = wire.Event.FromString(encoded)
            except DecodeError:
                continue
            name = event.name.decode(errors="replace")
            if not names or name in names:
                attributes = decode_attributes(event.attributes[:])
                events.append({"name": name, "time": event.time_unix_nano, "attributes": attributes})
        return events


def are_valid_ids(trace_id: bytes, span_id: bytes) -> bool:
    return len(trace_id) == 16 and len(span_id) == 8 and trace_id != _NO_TRACE and span_id != _NO_SPAN


def _without_last_rule(span: SpanView) -> SpanView:
    return object.__new__(type(span)).share(span, span.rules[:-1])
