import msgspec
import pytest
from msgspec.structs import replace

from spanscore.windows.assembler import Assembler, Closed
from spanscore.windows.closing import announcement
from spanscore.windows.gaps import NOTHING, may_have_lost, widened
from spanscore.windows.items import PART_BYTES, Item, RepartitionRecord, Watermark, in_parts, joined
from spanscore.windows.record_time import RecordTime
from spanscore.windows.state import Rules, State
from spanscore.windows.store import Store

TRACES = Rules(
    quiet=10,
    idle=50,
    max_age=200,
    resumes=False,
    max_items=5,
    max_size=1000,
    max_memory=10**6,
    max_disk=10**6,
)
SESSIONS = replace(TRACES, quiet=50, resumes=True)


class Rig:
    """An assembler with two sources, whose items are written as (time, key, id, parent)."""

    def __init__(self, rules=TRACES, **changes):
        self.assembler = Assembler(replace(rules, **changes), Store(10**6))
        self.closed = []

    def send(self, *written, source=0, **fields):
        items = [
            Item(key.encode(), name.encode(), at, 0, at, parent.encode(), **fields)
            for at, key, name, parent in written
        ]
        return self.add({f"s[{source}]": items}, {})

    def watermark(self, time, sources=(0, 1), gaps=None, offset=0):
        return self.add({}, {f"s[{source}]": Watermark(time, offset, gaps or {}) for source in sources})

    def add(self, items, watermarks, fanout=1):
        events = self.assembler.add(RepartitionRecord(items, watermarks, {"s": 2}, fanout))
        self.closed += [event for event in events if isinstance(event, Closed)]
        return self

    def summary(self):
        return [
            (
                c.key.decode(),
                b"".join(sorted(c.window.refs)).decode(),
                c.at,
                c.closed_by,
                c.window.whole and not c.damaged,
            )
            for c in self.closed
        ]


def test_a_whole_trace_closes_once_it_is_quiet_and_a_repeat_does_not_delay_it():
    rig = Rig().send((100, "t", "b", "a"), (104, "t", "a", ""), (110, "t", "b", "a"), (100, "u", "a", ""))
    assert rig.watermark(114).summary() == [("u", "a", 110, "root", True)]
    assert rig.watermark(115).summary()[1:] == [("t", "ab", 114, "root", True)]
    assert rig.assembler.counts == {"repeated": 1}


def test_a_trace_waits_for_its_root_and_for_every_parent_up_to_the_cap():
    rig = Rig().send(
        (0, "slow", "b", "a"), (180, "slow", "a", ""), (0, "holed", "a", ""), (0, "holed", "c", "b")
    )
    assert rig.watermark(999).summary() == [
        ("slow", "ab", 190, "root", True),
        ("holed", "ac", 200, "max_age", False),
    ]


def test_a_remote_parent_is_given_the_idle_time():
    rig = Rig().send((0, "t", "b", "a"), (0, "u", "b", "a"), remote=True).send((30, "u", "a", ""))
    assert rig.watermark(999).summary() == [("u", "ab", 40, "root", True), ("t", "b", 50, "idle", True)]


def test_the_slowest_source_holds_the_clock():
    rig = Rig().send((0, "t", "a", "")).watermark(5000, sources=[0])
    assert (rig.summary(), rig.assembler.slowest) == ([], (0, "s[1]"))
    assert rig.send((5, "t", "b", "a"), source=1).watermark(99, sources=[1]).summary() == [
        ("t", "ab", 15, "root", True)
    ]


def test_a_late_span_is_counted_and_opens_nothing():
    rig = (
        Rig()
        .send((0, "t", "a", ""), (11, "t", "b", "a"), (205, "u", "a", ""), (206, "t", "a", ""))
        .watermark(999)
    )
    assert ([key for key, *_ in rig.summary()], rig.assembler.counts) == (["t", "u"], {"late": 2})


def test_only_what_is_behind_a_mark_in_both_time_and_offset_is_a_replay():
    rig = Rig().watermark(100, offset=7)
    rig.add({"s[0]": [Item(b"replayed", b"a", 50, 6, 50), Item(b"new", b"a", 50, 7, 50)]}, {})
    assert rig.watermark(999).summary() == [("new", "a", 110, "root", True)]


def test_a_session_resumes_as_a_new_stretch_and_waits_for_a_trace_that_is_running():
    rig = Rig(SESSIONS).send((0, "s", "a", ""), (60, "s", "b", ""), (190, "s", "c", ""))
    rig.add({"s[1]": [announcement(b"s", b"c", 70, 0, 70)]}, {})
    assert rig.watermark(999).summary() == [("s", "a", 50, "idle", True), ("s", "bcc?", 240, "idle", True)]


@pytest.mark.parametrize(("count", "body"), [(6, b""), (2, b"x" * 501)])
def test_a_window_past_a_cap_is_refused_at_once_and_its_rest_is_never_whole(count, body):
    written = [(0, "w", str(n), "") for n in range(count)] + [(1, "w", "z", "")]
    assert [c[2:] for c in Rig().send(*written, body=body).watermark(999).summary()] == [
        (0, "too_large", False)
    ]
    assert [c[3:] for c in Rig(SESSIONS).send(*written, body=body).watermark(999).summary()] == [
        ("too_large", False),
        ("idle", False),
    ]


@pytest.mark.parametrize("limit", [{"max_disk": 1000}, {"max_memory": 10_000}])
@pytest.mark.parametrize("stalled", [False, True])
def test_a_full_assembler_evicts_the_oldest_and_goes_on(limit, stalled):
    rig = Rig(**limit)
    for number in range(30):
        rig.send((number, f"{number:02}", "b", "a"), body=b"x" * 100).watermark(
            number + 1, sources=[0, 1 - stalled]
        )
        assert rig.assembler.fill <= 1
    assert rig.summary()[0][::3] == ("00", "evicted")
    assert ("29", "ab", 50, "root", True) in rig.send((40, "29", "a", "")).watermark(60).summary()


def test_a_trace_that_began_in_a_gap_is_damaged_unless_the_sample_kept_it():
    rig = Rig().send((5, "t", "a", ""), (6, "u", "a", "")).watermark(99, gaps={NOTHING: 5, '{"":1.0}': 50})
    assert [(key, whole) for key, *_, whole in rig.summary()] == [("t", False), ("u", True)]


def test_a_change_in_the_number_of_partitions_is_a_gap():
    rig = Rig().send((5, "t", "a", "")).add({}, {"s[0]": Watermark(6, 0, {})}, fanout=2)
    assert rig.watermark(99).closed[0].damaged


def test_gaps_stay_few_and_forget_nothing():
    gaps = {}
    for number in range(30):
        gaps = widened(gaps, {f'{{"{number}":0.0}}': number + 1})
    assert len(gaps) == 8
    assert may_have_lost({NOTHING: gaps[NOTHING]}, b"key", began=23)


def test_a_state_that_was_written_out_goes_on_alike():
    rig = (
        Rig()
        .send((0, "t", "b", "a"), (0, "gone", "a", ""), (60, "t", "a", ""), (60, "gone", "b", "a"))
        .watermark(50)
    )
    state = msgspec.msgpack.decode(msgspec.msgpack.encode(rig.assembler.state), type=State)
    rig.assembler = Assembler(TRACES, rig.assembler.store, state)
    assert rig.watermark(999).summary()[1:] == [("t", "ab", 70, "root", True)]


def test_a_large_body_is_cut_up_and_joined():
    body = bytes(range(256)) * 4000
    parts = in_parts(Item(b"key", b"id", 0, 0, 0, body=body))
    assert max(len(part.body) for part in parts) == PART_BYTES
    assert list(joined([(part.id, part.body) for part in reversed(parts)], 2)) == [body]


EPOCH, MISSING = 1_700_000_000, -1_700_000_000


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([[10, 20], [30]], [10, 20, 30]),
        ([[10, 20, 30, MISSING, 1, 40]], [10, 20, 30, 30, 30, 40]),
        ([[10, 20, 900, 30, 40]], [10, 20, 30, 30, 40]),
        ([[10, 20, 900], [30, 40]], [10, 20, 900, 30, 40]),
        ([[10, 20, 5000, 5001, 30]], [10, 20, 20, 20, 30]),
        ([[5000, 10]], [10, 10]),
        ([[MISSING], [5000]], [1000, 1000]),
    ],
)
def test_a_wrong_timestamp_misplaces_no_other_record(batches, expected):
    time, now = RecordTime(), (EPOCH + 1000) * 1000
    stamps = [
        stamp for batch in batches for stamp in time.stamp_all([(EPOCH + t) * 1000 for t in batch], now)
    ]
    assert [stamp // 1000 - EPOCH for stamp in stamps] == expected
