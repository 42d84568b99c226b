"""OTLP's messages declared again, the same on the wire but cheaper to read.

What may never be read is `bytes`, so it is neither parsed nor able to spoil the message around it. Attributes
are a map, because a `KeyValue` is a map entry on the wire: a key is then found without a loop in Python.
"""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto

_MESSAGES = {
    "Request": ["repeated ResourceSpans resource_spans 1"],
    "ResourceSpans": ["bytes resource 1", "repeated ScopeSpans scope_spans 2", "bytes schema_url 3"],
    "ScopeSpans": ["bytes scope 1", "repeated bytes spans 2", "bytes schema_url 3"],
    "Resource": ["repeated Attribute attributes 1"],
    "Scope": ["bytes name 1"],
    "Span": [
        "bytes trace_id 1",
        "bytes span_id 2",
        "bytes trace_state 3",
        "bytes parent_span_id 4",
        "string name 5",
        "int32 kind 6",
        "fixed64 start_time_unix_nano 7",
        "fixed64 end_time_unix_nano 8",
        "map attributes 9",
        "uint32 dropped_attributes_count 10",
        "repeated bytes events 11",
        "uint32 dropped_events_count 12",
        "repeated bytes links 13",
        "uint32 dropped_links_count 14",
        "Status status 15",
        "fixed32 flags 16",
    ],
    "Shared": ["repeated Request requests 1", "repeated Span spans 2"],
    "SpanHead": [
        "bytes trace_id 1",
        "bytes span_id 2",
        "fixed64 start_time_unix_nano 7",
        "fixed64 end_time_unix_nano 8",
    ],
    "EvaluationSpan": [
        "bytes trace_id 1",
        "bytes parent_span_id 4",
        "fixed64 end_time_unix_nano 8",
        "repeated bytes attributes 9",
        "repeated EvaluationEvent events 11",
    ],
    "EvaluationEvent": ["repeated bytes attributes 3"],
    "AttributeList": ["repeated Attribute attributes 9"],
    "Status": ["bytes message 2", "int32 code 3"],
    "Event": ["fixed64 time_unix_nano 1", "bytes name 2", "repeated Attribute attributes 3"],
    "LogRecord": [
        "fixed64 time_unix_nano 1",
        "bytes body 5",
        "repeated Attribute attributes 6",
        "bytes trace_id 9",
        "bytes span_id 10",
        "fixed64 observed_time_unix_nano 11",
        "bytes event_name 12",
        "uint32 position 2047",  # Not OTLP's: `logs` adds it.
    ],
    "Attribute": ["bytes key 1", "bytes value 2"],
}


def _add_fields(message: DescriptorProto, declarations: list[str]) -> None:
    for declaration in declarations:
        *repeated, kind, name, number = declaration.split()
        field = message.field.add(name=name, number=int(number))
        field.label = field.LABEL_REPEATED if repeated or kind == "map" else field.LABEL_OPTIONAL
        if kind == "map":
            entry = message.nested_type.add(name="AttributesEntry")
            _add_fields(entry, ["string key 1", "bytes value 2"])
            entry.options.map_entry = True
            field.type, field.type_name = field.TYPE_MESSAGE, f".{message.name}.{entry.name}"
        elif kind in _MESSAGES:
            field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
        else:
            field.type = getattr(FieldDescriptorProto, f"TYPE_{kind.upper()}")


def _build_classes() -> dict[str, Any]:
    file = FileDescriptorProto(name="otlp_view.proto", syntax="proto3")
    for name, declarations in _MESSAGES.items():
        _add_fields(file.message_type.add(name=name), declarations)
    return dict(message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))


_CLASSES = _build_classes()
Request = _CLASSES["Request"]
Resource = _CLASSES["Resource"]
Scope = _CLASSES["Scope"]
Span = _CLASSES["Span"]
SpanHead = _CLASSES["SpanHead"]
EvaluationSpan = _CLASSES["EvaluationSpan"]
Event = _CLASSES["Event"]
LogRecord = _CLASSES["LogRecord"]
AttributeList = _CLASSES["AttributeList"]


_SHARED_BYTES = 128 * 2**10
"""How many encoded bytes share an arena. One message that is still in use keeps the whole arena alive."""
_MESSAGE_BYTES = 200


class _Arena:
    """Decodes messages into memory that they share.

    Protobuf gives each new message an arena of several blocks. After every 10,000 that it frees, it hands the
    heap's free pages back to the kernel, and the next fetch has to fault them in again.
    """

    def __init__(self, field: str) -> None:
        self._field = field
        self._renew()

    def decode(self, encoded: bytes) -> Any:
        """Raises DecodeError."""
        message = self._add()
        self._room -= len(encoded) + _MESSAGE_BYTES
        if self._room <= 0:
            self._renew()
        message.MergeFromString(encoded)
        return message

    def _renew(self) -> None:
        self._add, self._room = getattr(_CLASSES["Shared"](), self._field).add, _SHARED_BYTES


decode_request = _Arena("requests").decode
decode_span = _Arena("spans").decode
