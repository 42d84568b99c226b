"""Format 1 of what trace and session assembly stores in Kafka. Times are epoch milliseconds of record time.

These names are on the wire: add fields with defaults at the end, and never rename or reorder one.
"""

from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.msgpack import Decoder

from spanscore.kafka.formats import Format
from spanscore.tasks.records import StoredTarget

FORMAT = Format(1)
Gaps: TypeAlias = dict[str, int]
"""For each coverage, the last time at which an item outside it was left out. See `gaps`."""


IS_LOGS, IS_NO_CALL, IS_TOP = 1, 2, 4
"""An item's flags: it holds log records; it is no model call; `windows.root` matches it."""
IS_ONE_SESSION = 8
"""A window's flag: no two of its items name different sessions."""
IS_LEFT_OUT = 16
"""An item's flag: its body was left out, since no task samples its trace or its session."""
LOGS_MARK = b"\xc1"
"""Starts the body of an item of log records. No MessagePack, and so no span's body, starts with it."""

decode_span_body = Decoder(tuple[bytes, bytes]).decode
"""The body of a span's item is its encoded resource and the encoded span."""
decode_logs_body = Decoder(tuple[bytes, list[bytes]]).decode
"""After LOGS_MARK, the body of an item of log records is their span's id and the encoded records."""


class Item(Struct, array_like=True, gc=False):
    """A span of a trace, a span's log records, or a turn of a session."""

    key: bytes
    """The trace id or the session id. Where a span task awaits logs, the trace id and the span id."""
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
    flags: int = 0


class Watermark(Struct, array_like=True, frozen=True):
    """A source partition has sent every item before `offset`, and will send none earlier than `time`."""

    time: int
    offset: int
    gaps: Gaps


class RepartitionRecord(Struct, array_like=True, tag="parcel"):
    """A record of the traces or the sessions topic. Both mappings are by the source partition's name."""

    items: dict[str, list[Item]]
    watermarks: dict[str, Watermark]
    sources: dict[str, int]
    """How many partitions each source topic has. The assembler waits for a watermark from every one."""
    fanout: int
    """Over how many partitions the sender spreads its keys."""
    continues: bool = False
    """The sender has sent watermarks before. A partition that holds none has lost them, and more."""


class Flush(Struct, array_like=True, tag="flush"):
    """A drain's last record. Being in the log, it closes the same windows in every replay."""


class StoredTurn(Struct, array_like=True):
    """The body of a session's item."""

    target: StoredTarget
    start_ns: int
    fields: dict[str, Any]
    bodies: list[bytes]


class StoredWindow(Struct, array_like=True, gc=False):
    first: int
    last: int
    began: int
    due: int
    refs: dict[bytes, int]
    size: int
    rooted: bool
    awaited: dict[bytes, bool]
    awaited_here: int
    session: bytes
    cut: bool
    flags: int = 0


class Snapshot(Struct):
    """An assembler's state, without the items' bodies."""

    now: int
    marks: dict[str, tuple[int, int]]
    sources: dict[str, int]
    fanout: int
    gaps: Gaps
    blind: bool
    waiting: list[tuple[int, str, int, int, int, Item]]
    open: dict[bytes, StoredWindow]
    closed: set[bytes]
    closed_before: set[bytes]
    closed_since: int
    next_ref: int
    members: int
    size: int


class SnapshotChunk(Struct, array_like=True):
    """A record of the state topic."""

    snapshot: str
    number: int
    state: bytes
    """The next piece of the encoded snapshot."""
    bodies: list[tuple[int, bytes]]


class SnapshotPointer(Struct, frozen=True):
    id: str
    """Tells its chunks from those of other snapshots, which may lie between them."""
    partition: int
    start: int
    end: int
    chunks: int


class StoredRules(Struct, frozen=True):
    quiet: int
    idle: int
    max_age: int
    resumes: bool
    max_items: int
    max_size: int
    max_memory: int
    max_disk: int
    true_quiet: int | None = None
    """Set where `quiet` is overstated for release 0.1.0, which does not hold a trace that has no model call.

    Replaying under the true one, it would close such a trace early, and take it for delivered.
    """


class ReplayStart(Struct, frozen=True):
    """Where a replay of a partition starts, and under which rules it gives the same windows."""

    offset: int
    rules: StoredRules
    at: float
    """When this was written, in epoch seconds."""
    snapshot: SnapshotPointer | None = None
    """With none, the state at that offset is empty."""


class WindowCheckpoint(Struct, frozen=True):
    """The metadata that is committed for a partition of the traces or the sessions topic."""

    base: ReplayStart
    gaps: Gaps = {}
    """In the turns that were sent to sessions."""
    fanout: int = 0
    now: int = 0
    format: int = FORMAT.version


class StoredRecordTime(Struct, frozen=True):
    floor: int
    previous: int


class SourceCheckpoint(Struct, frozen=True):
    """The metadata that is committed for a source partition."""

    fanout: int = 0
    """0 where nothing is routed to windows."""
    time: StoredRecordTime = StoredRecordTime(0, 0)
    gaps: Gaps = {}
    blind: bool = False
    format: int = FORMAT.version
    tasks: str = ""
    """A digest of the tasks that the partition's owner runs."""
    topics: dict[str, str] = {}
    """In partition 0, the ids of the internal topics, by a digest of their names."""
