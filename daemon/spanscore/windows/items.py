"""Makes the items and records that an assembler takes, and cuts up bodies too large for one record."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from spanscore.windows.records import Item, RepartitionRecord, Watermark

PART_BYTES = 400_000
"""The largest body of an item, so that any item fits in a Kafka record."""
_NUMBER_BYTES = 2
TRACE_ID_BYTES, SPAN_ID_BYTES = 16, 8


def is_span_key(key: bytes) -> bool:
    """Among the keys of the trace assembler, whether it names one span that awaits its log records."""
    return len(key) > TRACE_ID_BYTES


def source_name(topic: str, partition: int) -> str:
    return f"{topic}[{partition}]"


def lone_record(items: list[Item], watermark: Watermark | None = None) -> RepartitionRecord:
    """For an assembler whose only source is in the same process."""
    name = source_name("", 0)
    return RepartitionRecord({name: items}, {name: watermark} if watermark else {}, {"": 1}, 1)


def in_parts(item: Item) -> list[Item]:
    if len(item.body) <= PART_BYTES:
        return [item]
    return [
        replace(item, id=item.id + number.to_bytes(_NUMBER_BYTES), body=item.body[at : at + PART_BYTES])
        for number, at in enumerate(range(0, len(item.body), PART_BYTES))
    ] + [replace(item, body=b"")]  # An empty item has the plain id, which child spans wait for.


def joined(parts: Iterable[tuple[bytes, bytes]], id_bytes: int) -> Iterator[bytes]:
    """The bodies that `in_parts` cut up, from pairs of id and body."""
    for _, same in groupby(sorted(parts), key=lambda part: part[0][:id_bytes]):
        if body := b"".join([body for _, body in same]):
            yield body
