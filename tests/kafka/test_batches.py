"""Batches are built by aiokafka, and those that we build are read by it."""

import gzip
import random
import struct
import tracemalloc
import zlib
from contextlib import suppress

import cramjam
import google_crc32c
import pytest
from aiokafka import TopicPartition
from aiokafka.codec import snappy_encode
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from hypothesis import given, settings
from hypothesis import strategies as st

from spanscore.kafka import compression
from spanscore.kafka.batches import DamagedBatch, FetchedBatches, encode_batch, encode_record
from spanscore.kafka.compression import CODECS
from spanscore.kafka.stage import ConsumerRecord, Unreadable

PARTITION = TopicPartition("spans", 3)
MB = 2**20
PACKERS = {name: (codec.number, codec.pack) for name, codec in CODECS.items()} | {
    "snappy as Java writes it": (2, snappy_encode),
    "gzip in two members": (1, lambda data: gzip.compress(data[:9], 1) + gzip.compress(data[9:], 1)),
    "zstd in two frames": (4, lambda data: CODECS["zstd"].pack(data[:9]) + CODECS["zstd"].pack(data[9:])),
    "lz4 in two frames, with checksums": (3, lambda data: lz4_frame(data[:9]) + lz4_frame(data[9:])),
    "none": (0, bytes),
}


def lz4_frame(data):
    compressor = cramjam.lz4.Compressor(content_checksum=True, block_linked=False)
    compressor.compress(bytes(data))
    return bytes(compressor.finish())


def batch(offset, values, packer="none", *, attributes=0, producer=-1, deltas=None, key=None, headers=()):
    builder = DefaultRecordBatchBuilder(2, 0, 0, producer, 0, 0, 2**30)
    for delta, value in zip(deltas or range(len(values)), values, strict=True):
        builder.append(delta, 1000 + delta, key, value, list(headers))
    plain, (codec, pack) = builder.build(), PACKERS[packer]
    return sealed(offset, struct.pack(">h", attributes | codec) + plain[23:61] + bytes(pack(plain[61:])))


def sealed(offset, body):
    return struct.pack(">qiibI", offset, len(body) + 9, 0, 2, google_crc32c.value(bytes(body))) + body


def message(offset, version, codec, values):
    builder = LegacyRecordBatchBuilder(version, codec, 2**30)
    for number, value in enumerate(values):
        builder.append(number if version else offset + number, 1000 + number, b"key", value)
    return struct.pack(">q", offset + len(values) - 1) + builder.build()[8:]


def entries(data, position=0, *, end=10**6, aborted=(), max_size=MB, is_first=True):
    latest_first = sorted(aborted, reverse=True)
    return FetchedBatches(PARTITION, position, memoryview(data), end, latest_first, is_first).entries(
        max_size
    )


def read(*arguments, **options):
    """Each record's offset and value, or its reason if it is unreadable."""
    return [
        (entry.offset, entry.reason if isinstance(entry, Unreadable) else entry.value)
        for entry in entries(*arguments, **options)
        if isinstance(entry, ConsumerRecord | Unreadable)
    ]


@pytest.mark.parametrize("packer", PACKERS)
def test_every_field_is_read_under_every_codec(packer):
    data = batch(7, [b"a", None, b"c" * 300], packer, deltas=[0, 1, 200], key=b"k", headers=[("h", b"v")])

    assert list(entries(data, 7)) == [
        ConsumerRecord("spans", 3, 7, 1000, b"k", b"a"),
        ConsumerRecord("spans", 3, 8, 1001, b"k", b""),
        ConsumerRecord("spans", 3, 207, 1200, b"k", b"c" * 300),
        208,
    ]


def test_a_topic_that_stamps_records_itself_gives_that_time():
    *records, _ = entries(batch(0, [b"a", b"b", b"c"], attributes=0x08))

    assert [record.timestamp for record in records] == [1002] * 3


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.binary(max_size=200), min_size=1, max_size=12),
    st.sampled_from(list(PACKERS)),
    st.integers(1, 80),
    st.integers(0, 11),
)
def test_chunks_may_end_anywhere(values, packer, chunk_bytes, position):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_CHUNK_BYTES", "_INPUT_BYTES", "_SNAPPY_PIECE_BYTES"):
            patch.setattr(compression, name, chunk_bytes)
        assert read(batch(0, values, packer), position) == list(enumerate(values))[position:]


def test_a_snappy_block_in_pieces_equals_the_whole(monkeypatch):
    monkeypatch.setattr(compression, "_SNAPPY_PIECE_BYTES", 5000)
    monkeypatch.setattr(compression, "_SNAPPY_REACH", 2**16)
    rng = random.Random(1)
    phrases = [rng.randbytes(rng.choice([3, 9, 70, 300])) for _ in range(300)]
    plain = b"".join(rng.choices(phrases, k=4000)) + rng.randbytes(70_000)

    pieces = list(compression.unpacked(2, memoryview(cramjam.snappy.compress_raw(plain))))

    assert b"".join(pieces) == plain
    assert len(pieces) > 20


@pytest.mark.parametrize("packer", ["gzip", "snappy", "lz4", "zstd", "snappy as Java writes it"])
def test_unpacking_stops_at_the_limit_and_the_neighbours_are_read(packer, monkeypatch):
    for name in ("_SNAPPY_PIECE_BYTES", "_SNAPPY_REACH"):
        monkeypatch.setattr(compression, name, MB // 4)
    data = batch(0, [b"before", bytes(12 * MB), b"after"], packer)
    tracemalloc.start()
    try:
        found = read(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert found == [(0, b"before"), (1, "too_large"), (2, b"after")]
    assert peak < 6 * MB


def test_a_last_record_that_is_too_large_is_not_unpacked_at_all():
    assert list(entries(batch(0, [bytes(8 * MB)], "zstd"))) == [Unreadable(*PARTITION, 0, "too_large"), 1]


@pytest.mark.parametrize("packer", ["gzip", "snappy", "lz4", "zstd"])
def test_the_limit_is_for_a_record_and_not_for_its_batch(packer):
    values = [bytes([number]) * (MB // 2) for number in range(12)]

    assert read(batch(0, values, packer)) == list(enumerate(values))


@pytest.mark.parametrize(("version", "codec"), [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (1, 3)])
def test_messages_from_before_kafka_0_11_are_read(version, codec):
    values = [b"a", b"b", bytes(2 * MB), b"d"] if codec else [b"b"]
    data = message(6 - len(values), version, codec, values) + batch(6, [b"new"])

    expected = [(3, b"b"), (4, "too_large"), (5, b"d")] if codec else [(5, b"b")]
    assert read(data, 3) == [*expected, (6, b"new")]
    first = next(entry for entry in entries(data) if entry)
    assert (first.key, first.timestamp) == (b"key", 1000 if version else -1)


def test_lz4_in_the_oldest_format_is_read_despite_its_header():
    frame = bytearray(CODECS["lz4"].pack(message(3, 0, 0, [b"a"])))
    frame[6] ^= 0xFF
    wrapper = struct.pack(">bbii", 0, 3, -1, len(frame)) + frame

    assert read(struct.pack(">qiI", 3, len(wrapper) + 4, zlib.crc32(wrapper)) + wrapper) == [(3, b"a")]


def test_an_old_message_is_checked_too():
    with pytest.raises(DamagedBatch) as raised:
        read(message(4, 1, 0, [b"the answer is 7"]).replace(b"is 7", b"is 8"), 4)

    assert raised.value.next_offset == 5


def test_only_committed_records_are_read():
    def of(producer, offset, value):
        return batch(offset, [value], producer=producer, attributes=0x30 if value == b"marker" else 0x10)

    log = [of(1, 0, b"no"), of(2, 1, b"yes"), batch(2, [b"plain"]), of(1, 3, b"no"), of(1, 4, b"marker")]
    log += [of(1, 5, b"yes"), of(1, 6, b"marker"), of(2, 7, b"marker"), of(1, 8, b"no"), of(1, 9, b"marker")]

    assert read(b"".join(log), aborted=[(0, 1), (8, 1)]) == [(1, b"yes"), (2, b"plain"), (5, b"yes")]
    assert list(entries(b"".join(log[3:]), 3, aborted=[(0, 1), (8, 1)]))[-1] == 10


def test_a_batch_that_the_fetch_cut_short_is_left_for_the_next():
    first, second = batch(0, [b"a"]), batch(1, [b"b"])

    for kept in range(len(second)):
        assert read(first + second[:kept]) == [(0, b"a")]
        assert read(second[:kept], 1, is_first=False) == []


@pytest.mark.parametrize("bit", [0x01, 0x80])
@pytest.mark.parametrize("is_last", [False, True])
def test_any_flipped_byte_costs_at_most_its_own_batch_and_is_told(bit, is_last):
    before, own = batch(10, [b"a", b"b"]), batch(12, [b"c", b"d", b"e"])
    after = b"" if is_last else batch(15, [b"f"])
    whole = read(before + own + after, 10)
    for at in range(len(own)):
        damaged, end = own[:at] + bytes([own[at] ^ bit]) + own[at + 1 :], 15 if is_last else 16
        try:
            assert read(before + damaged + after, 10, end=end) in (whole, whole[:2]), at
            assert read(damaged + after, 12, end=end) == whole[2:] or at < 8, at
        except DamagedBatch as damage:
            assert 12 < damage.next_offset <= 15, at  # noqa: PT017


def test_a_damaged_batch_that_was_passed_over_is_not_told_again():
    assert read(batch(0, [b"the answer is 7"]).replace(b"is 7", b"is 8") + batch(1, [b"next"]), 1) == [
        (1, b"next")
    ]


@settings(max_examples=200, deadline=None)
@given(st.sampled_from(list(PACKERS)), st.integers(0, 200), st.binary(max_size=12), st.booleans())
def test_nonsense_under_a_right_checksum_is_damage_and_no_other_error(packer, at, noise, cuts):
    body = batch(0, [b"one" * 20, b"two" * 20], packer)[21:]

    with suppress(DamagedBatch):
        for entry in entries(sealed(0, body[:at] + noise + (b"" if cuts else body[at + len(noise) :]))):
            assert not isinstance(entry, ConsumerRecord) or entry.offset >= 0


@pytest.mark.parametrize("codec", [None, *CODECS])
def test_what_we_write_is_read_by_another_client(codec):
    written = [
        (b"v" * size, key, [("h", b"x")] * 2) for size in (0, 63, 64, 9000) for key in (None, b"k")
    ] * 9

    parsed = DefaultRecordBatch(
        encode_batch([encode_record(*each) for each in written], 5, CODECS.get(codec))
    )

    assert parsed.validate_crc()
    assert [(r.offset, r.timestamp, r.value, r.key, r.headers) for r in parsed] == [
        (offset, 5, *each) for offset, each in enumerate(written)
    ]
