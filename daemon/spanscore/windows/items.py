"""What is sent to an assembler. Times are milliseconds of log time."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from spanscore.windows.gaps import Gaps

PART_BYTES = 400_000
"""The largest body of an item, so that any item fits in a Kafka record."""

_NUMBER_BYTES = 2


class Item(Struct, array_like=True, gc=False):
    """A span of a trace, or a turn of a session."""

    key: bytes
    """Names its window."""
    id: bytes
    time: int
    offset: int
    """Of the record that it came from."""
    began: int
    """The earliest time at which its window may have had another item."""
    parent: bytes = b""
    """The id of an item that its window must wait for. A root has none."""
    remote: bool = False
    """That parent is in another process, which may not report to us."""
    session: bytes = b""
    body: bytes = b""


class Watermark(Struct, array_like=True, frozen=True):
    """A source's promise: it has sent all that lies before `offset`, and nothing to come is before `time`."""

    time: int
    offset: int
    gaps: Gaps


class RepartitionRecord(Struct, array_like=True, tag="parcel"):
    """One record of an internal topic. Both mappings are by the name of the source partition."""

    items: dict[str, list[Item]]
    marks: dict[str, Watermark]
    sources: dict[str, int]
    """How many partitions each source topic has. The clock waits for a mark from every one."""
    fanout: int
    """Over how many partitions the sender spreads its keys."""


def source_name(topic: str, partition: int) -> str:
    return f"{topic}[{partition}]"


def lone_record(items: list[Item], mark: Watermark | None = None) -> RepartitionRecord:
    """For an assembler whose only source is in the same process."""
    name = source_name("", 0)
    return RepartitionRecord({name: items}, {name: mark} if mark else {}, {"": 1}, 1)


def in_parts(item: Item) -> list[Item]:
    if len(item.body) <= PART_BYTES:
        return [item]
    return [
        replace(item, id=item.id + number.to_bytes(_NUMBER_BYTES), body=item.body[at : at + PART_BYTES])
        for number, at in enumerate(range(0, len(item.body), PART_BYTES))
    ] + [replace(item, body=b"")]  # Its children wait for the plain id.


def joined(parts: Iterable[tuple[bytes, bytes]], id_bytes: int) -> Iterator[bytes]:
    """The bodies that `in_parts` cut up, from pairs of id and body."""
    for _, same in groupby(sorted(parts), key=lambda part: part[0][:id_bytes]):
        if body := b"".join([body for _, body in same]):
            yield body
