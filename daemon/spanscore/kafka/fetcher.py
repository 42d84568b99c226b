"""Keeps a bounded number of bytes fetched ahead of the reader, from each broker and partition in turn."""

import asyncio
import math
import struct
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

import structlog
from aiokafka import TopicPartition
from aiokafka.errors import (
    CorruptRecordException,
    IncompatibleBrokerVersion,
    KafkaError,
    OffsetOutOfRangeError,
    TopicAuthorizationFailedError,
)

from spanscore.kafka.batches import DamagedBatch, Entry
from spanscore.kafka.clients import IDLE_SECONDS, KafkaClient
from spanscore.kafka.fetch import FetchConnection, FetchReply
from spanscore.util.waiting import Load, Throttle

_FETCH_BYTES = 14 * 2**20
"""With its records' overhead, a reply makes one batch of the largest size."""
_LEAST_SHARE = 256 * 2**10
_BATCHES_IN_A_SHARE = 4
"""At least, because a partition's share ends in part of a batch, which is fetched for nothing."""
_FEW_PARTITIONS = 32
_ALL_EVERY = 16
"""Requests, even in a backlog, so that a partition that was idle does not wait for its end."""
_WAIT_MS = 500
_SHORT_WAIT_MS = 100
"""While a broker waits for records, it cannot be asked for a partition that was left out."""
_REQUEST_SECONDS = 30
_RETRY_SECONDS = 0.1
_EMPTY_SECONDS = 0.01
_UNSERVED_SECONDS = 10
_REREADS = 3
_QUIET_FAILURES = 3

log = structlog.get_logger()


class Fetcher:
    """Whoever takes from `fetched` moves `positions` on, and calls `release` at a partition's last entry."""

    def __init__(self, client: KafkaClient, prefetch: int, max_size: int) -> None:
        """It holds at most `prefetch` bytes and one reply, and unpacks no record past `max_size`."""
        self.positions: dict[TopicPartition, int] = {}
        self.paused: set[TopicPartition] = set()
        self.fetched: dict[TopicPartition, Iterator[Entry]] = {}
        self.out_of_range: set[TopicPartition] = set()
        self.changed = asyncio.Event()
        """There may be something new to take, or to ask for."""
        self.failure: Exception | None = None
        self.client = client
        self.held = Load(prefetch)
        self.rereads: dict[TopicPartition, int] = {}
        """The size of each damaged batch that is to be fetched again."""
        self._damage: dict[TopicPartition, tuple[int, int]] = {}
        """The offset of each partition's latest damaged batch, and how often it has been read."""
        self._unserved: dict[TopicPartition, tuple[int, float]] = {}
        """The latest offset of each partition for which its broker sent nothing, and since when."""
        self._prefetch = prefetch
        self._max_size = max_size
        self._delayed: set[TopicPartition] = set()
        self._brokers: dict[int | None, _BrokerFetcher] = {}
        self._leaders: dict[TopicPartition, _BrokerFetcher] = {}
        self._senders: dict[TopicPartition, _BrokerFetcher] = {}
        """Of what is in `fetched`. Leadership may have moved since."""
        self._complaints = Throttle(per_second=1 / 30, burst=3)
        client.cluster.add_listener(lambda _cluster: self._follow_leaders())

    def start_at(self, positions: Mapping[TopicPartition, int]) -> None:
        """From now on it fetches these partitions alone."""
        moved = [p for p in self.fetched if positions.get(p) != self.positions[p]]
        self.positions = dict(positions)
        self.out_of_range.clear()
        self._follow_leaders()
        for partition in moved:
            self.release(partition)
        self.changed.set()

    def reset(self) -> None:
        """Drops every partition, and with them its requests and connections."""
        self.start_at({})
        self.paused = set()

    def pause_only(self, partitions: Collection[TopicPartition]) -> None:
        """What was fetched of them is dropped, or it would keep their brokers' other partitions waiting."""
        if self.paused.difference(partitions):
            self.changed.set()
        self.paused = set(partitions)
        for partition in self.paused.intersection(self.fetched):
            self.release(partition)

    def ask(self) -> None:
        """Asks each broker that has no request under way, and no reply unread."""
        for broker in self._brokers.values():
            broker.ask()

    def release(self, partition: TopicPartition) -> None:
        del self.fetched[partition]
        self._senders.pop(partition).release(partition)

    def will_reread(self, partition: TopicPartition, size: int) -> bool:
        """After a DamagedBatch. If not, the caller should pass over it."""
        offset, reads = self._damage.get(partition, (-1, 0))
        reads = reads + 1 if offset == self.positions[partition] else 1
        self._damage[partition] = self.positions[partition], reads
        self.rereads[partition] = size
        if reads <= _REREADS:
            self._delay(partition, _RETRY_SECONDS * reads)
        return reads <= _REREADS

    def fetchable(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        blocked = {*self.paused, *self._delayed, *self.out_of_range, *self.fetched}
        return {partition: self.positions[partition] for partition in partitions if partition not in blocked}

    def fetch_bytes(self) -> int:
        return max(1, min(_FETCH_BYTES, self._prefetch // max(len(self._brokers), 1)))

    def accept(
        self, sender: "_BrokerFetcher", reply: FetchReply, asked: Mapping[TopicPartition, int]
    ) -> set[TopicPartition]:
        """Returns the partitions that now have entries from it. The others have moved, or are paused."""
        answered = [*reply.errors, *(batches.partition for batches in reply.fetched)]
        current = self.fetchable([p for p in answered if self.positions.get(p) == asked[p]])
        entries = {b.partition: b.entries(self._max_size) for b in reply.fetched if b.partition in current}
        for partition in current.keys() & reply.errors.keys():
            if reply.errors[partition] is CorruptRecordException:
                entries[partition] = _refused_as_corrupt(asked[partition])
            else:
                self._refused(partition, reply.errors[partition])
        for partition in reply.unserved:
            self._note_unserved(partition, asked[partition])
        self.fetched |= entries
        self._senders |= dict.fromkeys(entries, sender)
        return set(entries)

    def _refused(self, partition: TopicPartition, error: type[KafkaError]) -> None:
        if error is OffsetOutOfRangeError:
            self.out_of_range.add(partition)
            return
        if error is TopicAuthorizationFailedError:
            self.failure = error(partition.topic)
        elif not error.invalid_metadata and self._complaints.allows():
            where = partition._asdict() | {"offset": self.positions[partition]}
            log.warning("a partition cannot be read; trying again", **where, cause=error.__name__)
        self.client.force_metadata_update()
        self._delay(partition, _RETRY_SECONDS)

    def _note_unserved(self, partition: TopicPartition, offset: int) -> None:
        """It is never passed over, since a slow tier of storage looks the same as a damaged log."""
        known, since = self._unserved.get(partition, (-1, 0.0))
        if known != offset:
            self._unserved[partition] = offset, time.monotonic()
        elif time.monotonic() - since > _UNSERVED_SECONDS and self._complaints.allows():
            where = partition._asdict() | {"offset": offset}
            log.error("the broker has records here and sends none; its log may be damaged", **where)

    def _delay(self, partition: TopicPartition, seconds: float) -> None:
        def resume() -> None:
            self._delayed.discard(partition)
            self.changed.set()

        self._delayed.add(partition)
        asyncio.get_running_loop().call_later(seconds, resume)

    def _follow_leaders(self) -> None:
        """Partitions with no leader go to a broker that cannot be reached, and so asks for metadata."""
        for partition in self._leaders.keys() - self.positions.keys():
            del self._leaders.pop(partition).turns[partition]
        for partition in self.positions:
            node, known = self.client.cluster.leader_for_partition(partition), self._leaders.get(partition)
            if known and known.node == node:
                continue
            if known:
                del known.turns[partition]
            if node not in self._brokers:
                self._brokers[node] = _BrokerFetcher(self, node)
            self._leaders[partition] = self._brokers[node]
            self._brokers[node].turns[partition] = None
            self.changed.set()
        for node in [node for node, broker in self._brokers.items() if not broker.turns]:
            self._brokers.pop(node).close()


class _BrokerFetcher:
    """Has one request under way, or one reply unread."""

    def __init__(self, fetcher: Fetcher, node: int | None) -> None:
        self.node = node
        self.turns: dict[TopicPartition, None] = {}
        """The partitions that it leads. One that has been served goes to the end."""
        self.request: asyncio.Task[None] | None = None
        self._fetcher = fetcher
        self._connection: FetchConnection | None = None
        self._answered_at = -math.inf
        self._failures = 0
        self._unread: set[TopicPartition] = set()
        self._held = 0
        self._buffer = bytearray()
        """It is used again in a backlog, where each page of a new one would have to be cleared."""
        self._left_out: set[tuple[str, int]] = set()
        self._behind = 0
        self._asks = 0
        self._batch_bytes = 0
        self._has_more = False
        """A backlog is fetched ahead. A trickle is asked for only when it is wanted, so that it gathers."""

    def ask(self) -> None:
        if self.request or self._unread or not (offsets := self._next_offsets()):
            return
        if (
            self._connection
            and self._connection.is_open
            and time.monotonic() - self._answered_at < IDLE_SECONDS
        ):
            # Sent at once, so that the broker works while our caller does.
            self.request = asyncio.create_task(self._run(self._send(self._connection, offsets)))
        else:
            self.request = asyncio.create_task(self._run(None))

    def release(self, partition: TopicPartition) -> None:
        self._unread.remove(partition)
        if not self._unread:
            self._make_room()
            self._fetcher.changed.set()
            if self._has_more:
                self.ask()
            if not self.request or len(self._buffer) > self._fetcher.fetch_bytes() * 1.1:
                self._buffer = bytearray()

    def close(self) -> None:
        if self.request:
            self.request.cancel()
        self._disconnect()

    def _next_offsets(self) -> dict[TopicPartition, int]:
        """Listing hundreds of partitions is costly, and a few of those with a backlog fill a reply."""
        if self._left_out and self._asks % _ALL_EVERY:
            waiting = islice(filter(self._left_out.__contains__, self.turns), _FEW_PARTITIONS)
            if offsets := self._fetcher.fetchable(waiting):
                return offsets
        self._left_out = set()
        return self._fetcher.fetchable(self.turns)

    def _send(
        self, connection: FetchConnection, offsets: dict[TopicPartition, int]
    ) -> dict[TopicPartition, int]:
        """Returns what it asked for."""
        total = self._fetcher.fetch_bytes()
        share = max(total // max(self._behind, 1), _LEAST_SHARE, _BATCHES_IN_A_SHARE * self._batch_bytes)
        if partition := next((p for p in self._fetcher.rereads if p in offsets), None):
            # With room for the batch after it, which says where a damaged one really ends.
            share = total = self._fetcher.rereads.pop(partition) + _FETCH_BYTES
            offsets = {partition: offsets[partition]}
        wait_ms = _WAIT_MS if len(offsets) == len(self.turns) else _SHORT_WAIT_MS
        self._asks += 1
        connection.ask(offsets, wait_ms, total, min(share, total))
        return offsets

    async def _run(self, asked: dict[TopicPartition, int] | None) -> None:
        """Receives the reply to what was asked, or else connects."""
        try:
            if asked and self._connection:
                await self._receive(self._connection, asked)
            else:
                self._disconnect()
                self._connection = FetchConnection(await self._fetcher.client.open(self.node))
            self._answered_at = time.monotonic()
        except IncompatibleBrokerVersion as error:
            self._fetcher.failure = error
        except (KafkaError, OSError, LookupError, ValueError, struct.error) as error:
            await self._back_off(type(error).__name__)
        except Exception as error:
            self._fetcher.failure = error
        finally:
            if not self._unread:
                self._make_room()
                self._buffer = bytearray()
            self.request = None
            self._fetcher.changed.set()

    async def _receive(self, connection: FetchConnection, asked: dict[TopicPartition, int]) -> None:
        fetcher = self._fetcher
        async with fetcher.client.waiting_for(self.node, _REQUEST_SECONDS):
            size = await connection.reply_size()
        await fetcher.held.room()  # Meanwhile the reply waits in the socket and in the broker.
        fetcher.held.add(size)
        self._held = size
        if size > len(self._buffer):
            self._buffer = bytearray(size + size // 16)  # The next reply may be a little larger.
        async with fetcher.client.waiting_for(self.node, _REQUEST_SECONDS):
            reply = connection.decode(await connection.receive(memoryview(self._buffer)[:size]), asked)
        self._left_out = self._left_out.difference(asked) | reply.left_out
        self._failures, self._behind = 0, len(self._left_out) + len(reply.fetched)
        self._unread = fetcher.accept(self, reply, asked)
        for batches in reply.fetched:
            if batches.partition in self.turns:
                self.turns[batches.partition] = self.turns.pop(batches.partition)
        if reply.fetched:
            self._batch_bytes = max(batches.first_size for batches in reply.fetched)
            self._has_more = bool(self._left_out) or size > fetcher.fetch_bytes() // 4
        else:
            await asyncio.sleep(_EMPTY_SECONDS)  # Not every broker waits for records as it was asked to.

    async def _back_off(self, cause: str) -> None:
        self._disconnect()
        self._make_room()
        self._failures += 1
        if self._failures == _QUIET_FAILURES and self._fetcher.client.cluster.broker_metadata(self.node):
            log.warning("a broker cannot be read from; trying again", broker=self.node, cause=cause)
        self._fetcher.client.force_metadata_update()
        await asyncio.sleep(_RETRY_SECONDS * min(self._failures - 1, 10))

    def _make_room(self) -> None:
        self._fetcher.held.remove(self._held)
        self._held = 0

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _refused_as_corrupt(offset: int) -> Iterator[Entry]:
    """The broker could not find its way through the log there."""
    yield None
    raise DamagedBatch(offset + 1, 0)
