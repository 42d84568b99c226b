"""With a session task, a root can show that its trace is in no sample."""

import random
from itertools import pairwise

import pytest

from spanscore.config.windows import Windows
from spanscore.spans.otlp import shallow_decode
from spanscore.tasks.funnel import Funnels, Skip
from spanscore.tasks.sampling import Sampler
from spanscore.windows.assembler import Assembler, Closed
from spanscore.windows.closing import Closing
from spanscore.windows.items import lone_record
from spanscore.windows.records import Watermark
from spanscore.windows.routing import Routing
from spanscore.windows.store import Store
from tests.support.otlp import make_request
from tests.support.plans import plan_from
from tests.support.traces import make_trace

RULES = Windows().rules("trace")
SESSIONS = {Sampler(0.5).keeps(name.encode()): name for name in "abcdefgh"}
TRACES = {Sampler(0.5).keeps(bytes([n]) * 16): bytes([n]) * 16 for n in range(1, 9)}


def plan_at(folder, sample="50%"):
    tasks = [
        f"{scope}: {{scope: {scope}, sample: {sample}, evaluators: [e]}}" for scope in ("trace", "session")
    ]
    return plan_from(folder, "\n".join(tasks), e=lambda output: ())


def unsampled_trace():
    return make_trace(session=SESSIONS[False], trace_id=TRACES[False])


def assembled(routing, records, until):
    """The records come six seconds apart."""
    assembler, items = Assembler(RULES, Store(10**7)), []
    for offset, spans in enumerate(records):
        items += routing.items_of(shallow_decode(make_request(spans)), offset * 6000, offset)
    return assembler, assembler.add(lone_record(items, Watermark(until, 0, {})))


def closed(plan, assembler, events):
    closing = Closing(plan, "trace", assembler.store, 0, only_sampled=True)
    for event in events:
        closing.take(event)
    return closing


def with_bodies(plan, *requests):
    items = Routing(plan, only_sampled=True).items_of(shallow_decode(b"".join(requests)), 1, 0)
    return [item.id for item in items if item.body]


@pytest.mark.parametrize("by_trace", [False, True])
@pytest.mark.parametrize("by_session", [False, True])
def test_only_the_roots_body_is_sent_of_a_trace_that_neither_sample_holds(tmp_path, by_trace, by_session):
    trace = make_trace(session=SESSIONS[by_session], trace_id=TRACES[by_trace])
    sent = with_bodies(plan_at(tmp_path), make_request(trace[:1]), make_request(trace[1:]))
    assert sent == [span.span_id for span in (trace if by_trace or by_session else trace[-1:])]


@pytest.mark.parametrize(
    "spans",
    [
        make_trace(trace_id=TRACES[False]),
        make_trace(session=SESSIONS[False], trace_id=TRACES[False], parent_id=b"a parent"),
        make_trace(session=SESSIONS[True], trace_id=TRACES[False]) + unsampled_trace(),
        unsampled_trace() + make_trace(trace_id=TRACES[False]),
    ],
)
def test_no_span_but_a_lone_root_that_names_its_session_rules_a_trace_out(tmp_path, spans):
    assert with_bodies(plan_at(tmp_path), make_request(spans)) == [span.span_id for span in spans]


def test_a_left_out_trace_is_incomplete_if_a_reload_comes_to_want_it(tmp_path):
    routing = Routing(plan_at(tmp_path), only_sampled=True)
    assembler, events = assembled(routing, [unsampled_trace()], until=RULES.idle)
    closing = closed(plan_at(tmp_path, "100%"), assembler, events)
    assert closing.finish(funnels := Funnels()) == []
    assert +funnels["trace", "e"].skipped == {Skip.INCOMPLETE: 1}


@pytest.mark.parametrize("seed", range(10))
def test_leaving_bodies_out_changes_no_call_no_turn_and_no_time_of_closing(tmp_path, seed):
    rng, plan, spans = random.Random(seed), plan_at(tmp_path), []
    for _ in range(60):
        session = rng.choice([None, *"abcdefgh"])
        trace = make_trace(children=rng.randrange(1, 6), session=session, trace_id=rng.randbytes(16))
        for child, parent in pairwise(trace):
            child.parent_span_id = rng.choice([parent, trace[-1]]).span_id
        spans += trace
    spans = [spans[at] for at in sorted(range(len(spans)), key=lambda at: at + rng.gauss(0, 3))]
    records, results, sizes = [spans[at : at + 7] for at in range(0, len(spans), 7)], [], []
    for only_sampled in (False, True):
        assembler, events = assembled(Routing(plan, only_sampled=only_sampled), records, until=RULES.max_age)
        closing = closed(plan, assembler, events)
        [calls] = closing.finish(funnels := Funnels())
        ids, times = [t.identity for t in calls.targets], [(event.key, event.at) for event in events]
        results.append((ids, calls.arguments, closing.for_sessions, funnels, times, assembler.counts))
        sizes.append(sum(event.window.size for event in events if isinstance(event, Closed)))
    assert results[0] == results[1]
    assert sizes[1] < sizes[0]
