from hypothesis import given
from hypothesis import strategies as st

from spanscore.kafka.stage import Checkpoint
from spanscore.runtime.offsets import OffsetTracker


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
