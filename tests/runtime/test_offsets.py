from hypothesis import given
from hypothesis import strategies as st

from spanscore.kafka.stage import Checkpoint, ConsumerRecord
from spanscore.runtime.offsets import LagClock, OffsetTracker


@given(st.lists(st.tuples(st.sampled_from("ab"), st.none() | st.integers(0, 50))))
def test_what_may_be_committed_is_exactly_what_precedes_the_first_unfinished_batch(moves):
    positions = {"a": 0, "b": 0}
    offsets = OffsetTracker({partition: Checkpoint(0, "") for partition in positions})
    unfinished = []
    for partition, finishing in moves:
        if finishing is None:
            before = dict(positions)
            positions[partition] += 1
            step = offsets.begin({p: Checkpoint(at, "") for p, at in positions.items()}, size=10)
            unfinished.append((step, before))
        elif unfinished:
            offsets.finish(unfinished.pop(finishing % len(unfinished))[0])
        expected = unfinished[0][1] if unfinished else positions
        assert {p: at.offset for p, at in offsets.uncommitted().items()} == {
            p: n for p, n in expected.items() if n
        }
        assert offsets.held_bytes == 10 * len(unfinished)


def written_at(offset, time):
    return {"a": [ConsumerRecord("t", 0, offset, time, None, b"")]}


def done_before(offset):
    return {"a": Checkpoint(offset, "")}


def test_lag_goes_by_the_oldest_record_that_is_not_acknowledged():
    clock = LagClock()
    clock.read(written_at(0, 10_000))
    clock.read(written_at(5, 20_000))
    assert clock.behind_since(done_before(0), {"a": 9}, now=60_000) == 10_000
    assert clock.behind_since(done_before(5), {"a": 9}, now=61_000) == 20_000
    assert clock.behind_since(done_before(9), {"a": 9}, now=62_000) is None


def test_a_new_connection_that_reads_nothing_keeps_the_lag():
    clock = LagClock(earlier=10_000)
    assert clock.behind_since(done_before(0), {"a": 9}, now=60_000) == 10_000
    clock.read(written_at(0, 30_000))
    assert clock.behind_since(done_before(0), {"a": 9}, now=61_000) == 30_000
