"""Cuts a request into Kafka records."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from spanscore.spans import wire
from spanscore.spans.otlp import SpanGroup

_RECORD_BYTES = 2**20
_FRAMING_BYTES = 32


@dataclass
class Packed:
    records: list[bytes] = field(default_factory=list)
    too_large: int = 0
    """Spans that no record can hold."""


def pack(groups: Iterable[SpanGroup], max_record_size: int) -> Packed:
    """Leaves out our own spans: a sink that waited for room here would hold up the commits that make room."""
    packed = Packed()
    for group in groups:
        if group.own:
            continue
        room = max_record_size - len(group.encoded_resource) - _FRAMING_BYTES
        fitting = [span for span in group.spans if len(span) <= room]
        packed.too_large += len(group.spans) - len(fitting)
        for spans in _runs(fitting, min(room, _RECORD_BYTES)):
            part = {"resource": group.encoded_resource, "scope_spans": [{"spans": spans}]}
            packed.records.append(wire.Request(resource_spans=[part]).SerializeToString())
    # Requests that are joined end to end read as one.
    packed.records = [b"".join(run) for run in _runs(packed.records, _RECORD_BYTES)]
    return packed


def _runs(items: Iterable[bytes], limit: int) -> Iterator[list[bytes]]:
    """Neighbours that stay within the limit together. An item that passes it stands alone."""
    run: list[bytes] = []
    size = 0
    for item in items:
        if run and size + len(item) > limit:
            yield run
            run, size = [], 0
        run.append(item)
        size += len(item) + _FRAMING_BYTES
    if run:
        yield run
