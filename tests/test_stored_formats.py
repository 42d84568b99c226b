"""What format 1 stored must open whole in every later release. The sample is never written again."""

import json
from base64 import b64decode
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from aiokafka import TopicPartition

from spanscore.commands.backfill.bookmark import read_bookmark
from spanscore.judges import records as judges
from spanscore.sources.scores import decode_scores
from spanscore.windows import records as windows
from spanscore.windows.records import RepartitionRecord
from spanscore.windows.stream.snapshots import loaded_state, stored_state
from spanscore.windows.trace import spans_from

STORED = json.loads((Path(__file__).parent / "data" / "format-1.json").read_text())
TOPICS = {
    "traces": (windows.FORMAT, RepartitionRecord | windows.Flush),
    "sessions": (windows.FORMAT, RepartitionRecord | windows.Flush),
    "window-state": (windows.FORMAT, windows.SnapshotChunk),
    "jobs.main": (judges.FORMAT, judges.JobRecord),
    "verdicts.main": (judges.FORMAT, judges.VerdictRecord),
    "budget": (judges.FORMAT, judges.ReservationRecord),
}


def holds(read, stored):
    """A later release may add fields."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) >= len(stored) and all(map(holds, read, stored))
    return read == stored


def is_whole(read, stored, codec=msgspec.msgpack):
    return holds(codec.decode(codec.encode(read)), codec.decode(stored))


def opened(topic):
    version, kind = TOPICS[topic]
    values = map(b64decode, STORED["records"][topic])
    return [(version.decode(SimpleNamespace(value=value), kind), value[1:]) for value in values]


def bodies_in(topic):
    parcels = [content for content, _ in opened(topic) if isinstance(content, RepartitionRecord)]
    return [item.body for parcel in parcels for items in parcel.items.values() for item in items if item.body]


@pytest.mark.parametrize("topic", TOPICS)
def test_the_records_of_an_internal_topic(topic):
    assert {is_whole(content, stored) for content, stored in opened(topic)} == {True}


def test_the_spans_and_turns_inside_them():
    (span,), (turn,) = spans_from(bodies_in("traces")), bodies_in("sessions")
    assert span.field("output") == "hello"
    assert is_whole(msgspec.msgpack.decode(turn, type=windows.StoredTurn), turn)


def test_what_the_judges_stored_is_whole_once_it_is_in_memory():
    ((job, _),), ((verdict, _),) = opened("jobs.main"), opened("verdicts.main")
    reserved = [record for record, _ in opened("budget")]
    parts = [job.origin, job.target, job.case, verdict.result, *(record.claim for record in reserved)]
    for part in [*parts, reserved[-1].meters["judged"]]:
        assert type(part).of(part.load()) == part


def test_a_snapshot():
    stored = b"".join(chunk.state for chunk, _ in opened("window-state"))
    state = loaded_state(msgspec.msgpack.decode(stored, type=windows.Snapshot))
    assert list(state.open) == [b"chat-1"]
    assert is_whole(stored_state(state), stored)


@pytest.mark.parametrize(
    ("topic", "kind"),
    [
        ("source", windows.SourceCheckpoint),
        ("traces", windows.WindowCheckpoint),
        ("sessions", windows.WindowCheckpoint),
    ],
)
def test_a_checkpoint(topic, kind):
    stored = STORED["checkpoints"][topic]
    assert is_whole(
        windows.FORMAT.decode_metadata(stored, kind, TopicPartition(topic, 0)), stored, msgspec.json
    )


def test_score_lines():
    scores = decode_scores("\n".join(STORED["score_lines"]).encode())
    assert {score.scope for score in scores} == {"span", "trace", "session"}
    assert all(is_whole(s, line, msgspec.json) for s, line in zip(scores, STORED["score_lines"], strict=True))


def test_the_state_of_a_backfill(tmp_path):
    (path := tmp_path / "state.json").write_text(STORED["backfill"])
    assert is_whole(read_bookmark(path, "digest"), STORED["backfill"], msgspec.json)
