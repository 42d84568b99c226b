"""With a session task, a root can show that its trace is in no sample."""

import os
import random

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
from tests.support.otlp import make_request, make_span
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
    """The records come a millisecond apart."""
    assembler, items = Assembler(RULES, Store(10**7)), []
    for time, spans in enumerate(records, 1):
        items += routing.items_of(shallow_decode(make_request(spans)), time, time)
    return assembler, assembler.add(lone_record(items, Watermark(until, 0, {})))


def closed(plan, assembler, events):
    closing = Closing(plan, "trace", assembler.store, 0, only_sampled=True)
    for event in events:
        closing.take(event)
    return closing


@pytest.mark.parametrize("by_trace", [False, True])
@pytest.mark.parametrize("by_session", [False, True])
def test_only_the_root_is_sent_of_a_trace_that_neither_sample_holds(tmp_path, by_trace, by_session):
    trace = make_trace(session=SESSIONS[by_session], trace_id=TRACES[by_trace])
    routing = Routing(plan_at(tmp_path), only_sampled=True)
    items = routing.items_of(shallow_decode(make_request(trace[:1]) + make_request(trace[1:])), 1, 0)
    sent = trace if by_trace or by_session else trace[-1:]
    assert [item.id for item in items] == [span.span_id for span in sent]
    assert (routing.routed, routing.not_sampled) == (len(sent), len(trace) - len(sent))


@pytest.mark.parametrize("top", [{"session": None}, {"parent_id": os.urandom(8), "trace_state": "a=b"}])
def test_no_span_but_a_root_that_names_its_session_rules_a_trace_out(tmp_path, top):
    trace = make_trace(**{"session": SESSIONS[False], "trace_id": TRACES[False]} | top)
    routing = Routing(plan_at(tmp_path), only_sampled=True)
    assert len(routing.items_of(shallow_decode(make_request(trace)), 1, 0)) == len(trace)


def test_spans_that_came_before_their_left_out_parents_are_not_held_for_them(tmp_path):
    trace = unsampled_trace()
    early = make_span(trace_id=TRACES[False], parent_id=trace[0].span_id)
    routing = Routing(plan_at(tmp_path), only_sampled=True)
    assembler, events = assembled(routing, [[early], trace], until=RULES.quiet + 3)
    assert [event.closed_by for event in events if isinstance(event, Closed)] == ["root"]
    assert not assembler.state.open


def test_a_left_out_trace_with_no_model_call_yet_still_waits_for_one(tmp_path):
    routing = Routing(plan_at(tmp_path), only_sampled=True)
    assembler, _ = assembled(routing, [unsampled_trace()[1:]], until=RULES.idle)
    assert list(assembler.state.open) == [TRACES[False]]


def test_a_left_out_trace_is_incomplete_if_a_reload_comes_to_want_it(tmp_path):
    routing = Routing(plan_at(tmp_path), only_sampled=True)
    assembler, events = assembled(routing, [unsampled_trace()], until=RULES.idle)
    closing = closed(plan_at(tmp_path, "100%"), assembler, events)
    assert closing.finish(funnels := Funnels()) == []
    assert +funnels["trace", "e"].skipped == {Skip.INCOMPLETE: 1}


@pytest.mark.parametrize("seed", range(10))
def test_leaving_spans_out_changes_no_call_and_no_turn(tmp_path, seed):
    rng, plan, spans = random.Random(seed), plan_at(tmp_path), []
    for _ in range(60):
        session = rng.choice([None, *"abcdefgh"])
        spans += make_trace(children=rng.randrange(1, 6), session=session, trace_id=rng.randbytes(16))
    spans = [spans[at] for at in sorted(range(len(spans)), key=lambda at: at + rng.gauss(0, 3))]
    records, results, routed = [spans[at : at + 7] for at in range(0, len(spans), 7)], [], []
    for only_sampled in (False, True):
        routing = Routing(plan, only_sampled=only_sampled)
        closing = closed(plan, *assembled(routing, records, until=2 * RULES.idle))
        [calls] = closing.finish(funnels := Funnels())
        ids = [target.identity for target in calls.targets]
        results.append((ids, calls.arguments, closing.for_sessions, funnels))
        routed.append(routing.routed)
    assert results[0] == results[1]
    assert routed[1] < routed[0] == len(spans)
