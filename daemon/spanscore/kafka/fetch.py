"""Kafka's Fetch request, on a connection of its own that receives each reply straight into one buffer."""

import asyncio
from collections.abc import Mapping
from itertools import groupby
from socket import SO_RCVBUF, SO_RCVLOWAT, SOL_SOCKET
from struct import Struct
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.errors import IncompatibleBrokerVersion, KafkaConnectionError, KafkaError, for_code

from spanscore.kafka.batches import FetchedBatches
from spanscore.kafka.clients import CLIENT_ID, Connection

_API_KEY = 1
_OLDEST, _WITH_LOG_START, _WITH_SESSIONS, _WITH_EPOCHS, _NEWEST = 4, 5, 7, 9, 10
"""Versions. The oldest is the first with transactions, and the newest the first with zstd."""
_READ_COMMITTED = 1
_SHORT, _INT = Struct(">h"), Struct(">i")
_REQUEST = Struct(f">hhih{len(CLIENT_ID)}siiiib")
"""The API and its version, correlation id, client id, replica, wait, least and most bytes, isolation."""
_NO_SESSION = Struct(">ii").pack(0, -1)
_ABORTED = Struct(">qq")
_SHARE_GATHERED = 4
"""One in this many bytes of the socket's buffer. A sender could wait for ever for room for nearly all."""


class FetchReply(NamedTuple):
    fetched: list[FetchedBatches]
    errors: dict[TopicPartition, type[KafkaError]]
    left_out: set[tuple[str, int]]
    """The partitions with records for which the reply had no room."""
    unserved: list[TopicPartition]
    """Those with records of which the broker sent none, though it had room."""


class FetchConnection(asyncio.BufferedProtocol):
    """It has one request at a time, and reads from the socket only what it is asked to receive."""

    def __init__(self, opened: Connection) -> None:
        """Takes over a connection on which aiokafka has agreed on TLS and logged in."""
        oldest, newest = opened.versions_of(_API_KEY)
        self._opened, self._version = opened, min(newest, _NEWEST)
        if self._version < max(oldest, _OLDEST):
            opened.close()
            raise IncompatibleBrokerVersion(f"the broker takes Fetch versions {oldest} to {newest} only")
        self._transport = opened.hand_over(self)
        self._transport.pause_reading()
        self._unfilled = memoryview(b"")
        self._filled: asyncio.Future[None] | None = None
        info = self._transport.get_extra_info
        # Under TLS, some of the bytes that we await may have left the socket already.
        self._socket = None if info("sslcontext") else info("socket")
        self._low_water = 1

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def close(self) -> None:
        self._opened.close()

    def ask(self, offsets: Mapping[TopicPartition, int], wait_ms: int, total: int, each: int) -> None:
        """For at most `total` bytes, and `each` of a partition. The broker serves them in order."""
        version = self._version
        epoch, log_start = b"\xff" * 4 * (version >= _WITH_EPOCHS), b"\xff" * 8 * (version >= _WITH_LOG_START)
        encode = Struct(f">i{len(epoch)}sq{len(log_start)}si").pack
        runs = [(topic, list(run)) for topic, run in groupby(offsets, lambda partition: partition.topic)]
        parts = [
            _REQUEST.pack(
                _API_KEY,
                version,
                0,
                len(CLIENT_ID),
                CLIENT_ID.encode(),
                -1,
                wait_ms,
                1,
                total,
                _READ_COMMITTED,
            ),
            _NO_SESSION * (version >= _WITH_SESSIONS),
            _INT.pack(len(runs)),
        ]
        for topic, run in runs:
            parts += _SHORT.pack(len(topic)), topic.encode(), _INT.pack(len(run))
            parts += [encode(partition[1], epoch, offsets[partition], log_start, each) for partition in run]
        request = b"".join(parts) + _INT.pack(0) * (version >= _WITH_SESSIONS)  # No topics to forget.
        self._transport.write(_INT.pack(len(request)) + request)

    async def reply_size(self) -> int:
        return int.from_bytes(await self.receive(memoryview(bytearray(_INT.size))))

    async def receive(self, buffer: memoryview) -> memoryview:
        """Fills the buffer, and returns it."""
        self._unfilled = buffer
        if buffer and self.is_open:
            self._filled = asyncio.get_running_loop().create_future()
            self._set_low_water()
            self._transport.resume_reading()
            await self._filled
        if self._unfilled:
            raise KafkaConnectionError("the broker closed the connection")
        self._unfilled = memoryview(b"")
        return buffer

    def decode(self, reply: memoryview, offsets: Mapping[TopicPartition, int]) -> FetchReply:
        head = Struct(">ihqq8xi" if self._version >= _WITH_LOG_START else ">ihqqi")
        at = 14 if self._version >= _WITH_SESSIONS else 8  # Past the correlation id, throttling and session.
        (topics,), at = _INT.unpack_from(reply, at), at + _INT.size
        fetched: list[FetchedBatches] = []
        errors, left_out, unserved = {}, set(), []
        for _ in range(topics):
            end = at + _SHORT.size + _SHORT.unpack_from(reply, at)[0]
            topic = str(reply[at + _SHORT.size : end], "utf-8")
            (partitions,), at = _INT.unpack_from(reply, end), end + _INT.size
            for _ in range(partitions):
                number, error, high_watermark, stable, aborts = head.unpack_from(reply, at)
                aborted_at = at + head.size
                size_at = aborted_at + _ABORTED.size * aborts if aborts > 0 else aborted_at
                (size,), at = _INT.unpack_from(reply, size_at), size_at + _INT.size
                position = offsets[topic, number]
                if error:
                    errors[TopicPartition(topic, number)] = for_code(error)
                if size > 0:
                    pairs = _ABORTED.iter_unpack(reply[aborted_at:size_at])
                    aborted = sorted([(offset, producer) for producer, offset in pairs], reverse=True)
                    partition, data, at = TopicPartition(topic, number), reply[at : at + size], at + size
                    fetched.append(
                        FetchedBatches(partition, position, data, high_watermark, aborted, not fetched)
                    )
                elif stable > position and fetched:
                    left_out.add((topic, number))
                elif stable > position and not error:
                    unserved.append(TopicPartition(topic, number))
        return FetchReply(fetched, errors, left_out, unserved)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._unfilled

    def buffer_updated(self, nbytes: int) -> None:
        self._unfilled = self._unfilled[nbytes:]
        if self._unfilled:
            self._set_low_water()
        else:
            self._transport.pause_reading()
            self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._wake()

    def _set_low_water(self) -> None:
        """The kernel gathers that much before it wakes us, since each waking costs as much as a long copy."""
        if self._socket:
            most = self._socket.getsockopt(SOL_SOCKET, SO_RCVBUF) // _SHARE_GATHERED
            if (wanted := min(len(self._unfilled), most)) != self._low_water:
                self._socket.setsockopt(SOL_SOCKET, SO_RCVLOWAT, wanted)
                self._low_water = wanted

    def _wake(self) -> None:
        if self._filled and not self._filled.done():
            self._filled.set_result(None)
