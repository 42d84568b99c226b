import asyncio

import pytest

from spanscore.runtime.scorer import Scorer
from spanscore.spans.otlp import shallow_decode
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.selection import Selection
from spanscore.tasks.span_selection import RecentSpans, SpanSelection
from spanscore_sandbox.results import Result, failed
from tests.support.otlp import make_request, make_span, views_of
from tests.support.plans import InProcess, plan_from


def echo(output):
    return (Result(explanation=output),)


def agent(output="hi", **attributes):
    return make_span({"openinference.span.kind": "AGENT", "output.value": output, **attributes})


def select(plan, *requests):
    selection, funnels = SpanSelection(plan.tasks), Funnels()
    for request in requests:
        selection.add(shallow_decode(request))
    return selection.finish(funnels), funnels


def counts(funnel):
    assert (
        funnel.seen
        == funnel.scored + funnel.failed + funnel.skipped.total() + funnel.pending + funnel.handed_on
    )
    parts = {name: getattr(funnel, name) for name in ("scored", "failed", "pending", "handed_on")}
    return {name: count for name, count in (parts | funnel.skipped).items() if count}


def test_every_span_is_accounted_for(tmp_path):
    plan = plan_from(
        tmp_path,
        "t: {filter: span_kind = 'AGENT' AND resource.service.name = 'a', sample: 100%, evaluators: [e]}",
        e=echo,
    )
    spans = [agent(), make_span(), make_span({"openinference.span.kind": "AGENT"}), make_span(span_id=b"x")]
    work, funnels = select(
        plan,
        make_request(spans, {"service.name": "a"}),
        make_request([agent(), agent()], {"service.name": "b"}),
        make_request([agent()], {"service.name": "a"}, scope="spanscore"),
    )
    assert work[0].arguments == [{"output": "hi"}]
    assert counts(funnels["t", "e"]) == {"pending": 1, "filtered": 3, "missing_variable": 1, "bad_span": 1}
    assert funnels["t", "e"].last_missing.startswith("output has no value")


def test_always_lets_in_what_the_sample_left_out_but_not_what_the_filter_did(tmp_path):
    task = "t: {filter: span_kind = 'AGENT', sample: 50%, always: attributes.vip = TRUE, evaluators: [e]}"
    plan = plan_from(tmp_path, task, e=echo)
    spans = [agent(vip=True) for _ in range(100)] + [make_span({"vip": True, "output.value": "x"})]
    ((calls,), _) = select(plan, make_request(spans))
    keeps = plan.tasks[0].sampler.keeps
    assert [(t.sample_rate, t.forced) for t in calls.targets] == [
        (0.5, False) if keeps(span.trace_id) else (1, True) for span in spans[:100]
    ]


def test_encoded_spans_are_selected_as_decoded_ones_are(tmp_path):
    tasks = """
        a: {filter: resource.service.name = 'test' AND attributes.n > 20, sample: 30%, evaluators: [e]}
        b: {sample: 10%, seed: 7, always: attributes.n < 5, group_by: attributes.n, evaluators: [e]}
    """
    plan = plan_from(tmp_path, tasks, e=echo)
    request = make_request([agent(str(n), n=n) for n in range(300)])
    plain = Selection(plan.tasks)
    for span in views_of(request):
        plain.offer(span)
    work, _ = select(plan, request)
    assert len(work) == 2
    assert work == plain.finish(Funnels())


@pytest.mark.parametrize(
    ("variables", "arguments"),
    [
        ("{}", {"output": "hi", "topic": "tax"}),
        ("{output: [attributes.absent, attributes.blank, output]}", {"output": "", "topic": "tax"}),
        ("{hint: {path: attributes.absent, default: 0}}", {"output": "hi", "topic": "tax", "hint": 0}),
        ("{hint: {path: attributes.absent, default: null}}", {"output": "hi", "topic": "tax", "hint": None}),
        ("{topic: {value: [1]}, extra: name}", {"output": "hi", "topic": [1], "extra": "span"}),
        ("{hint: attributes.absent}", None),
    ],
)
def test_variables_are_filled(tmp_path, variables, arguments):
    plan = plan_from(
        tmp_path,
        f"t: {{sample: 100%, evaluators: [{{use: e, variables: {variables}}}]}}",
        e=lambda output, topic, hint="unused", **more: (),
    )
    work, _ = select(plan, make_request([agent(topic="tax", blank="")]))
    assert [calls.arguments for calls in work] == ([[arguments]] if arguments else [])


def test_output_is_required_even_with_a_python_default(tmp_path):
    plan = plan_from(tmp_path, "t: {sample: 100%, evaluators: [e]}", e=lambda output=None: ())
    work, funnels = select(plan, make_request([make_span()]))
    assert (work, counts(funnels["t", "e"])) == ([], {"missing_variable": 1})


def test_the_version_follows_the_code_and_the_mapping_and_nothing_else(tmp_path):
    def version(sample="5%", path="output", digest="a"):
        task = f"t: {{sample: {sample}, evaluators: [{{use: e, variables: {{output: {path}}}}}]}}"
        return plan_from(tmp_path, task, e=InProcess(echo, digest)).bindings()[0].origin.version

    assert version() == version(sample="50%") == version(path="[output]")
    assert len({version(), version(path="input"), version(digest="b")}) == 3


async def test_outcomes_are_counted_once_delivered_and_handed_on_when_cancelled(tmp_path):
    outcomes = {"good": (Result(1.0),), "bad": failed("exception", "no"), "other": ()}
    plan = plan_from(
        tmp_path,
        "t: {sample: 100%, evaluators: [e, {use: e, name: stuck}]}",
        e=lambda output: outcomes[output],
    )
    work, funnels = select(plan, make_request(map(agent, outcomes)))
    delivered = asyncio.Queue()

    async def deliver(scores):
        if scores.origin.name == "stuck":
            await asyncio.Event().wait()
        delivered.put_nowait(scores)

    scoring = asyncio.create_task(Scorer(deliver, funnels).score(work))
    assert (await delivered.get()).outcomes == [outcomes["good"], outcomes["bad"]]
    assert counts(funnels["t", "e"]) == {"scored": 1, "failed": 1, "not_applicable": 1}
    assert counts(funnels["t", "stuck"]) == {"pending": 3}
    scoring.cancel()
    await asyncio.wait([scoring])
    assert counts(funnels["t", "stuck"]) == {"handed_on": 3}


AT_LEAST = "t: {filter: span_kind = 'AGENT', sample: 2%, at_least: {per: tenant, count: 10}, evaluators: [e]}"


def tenants_spans(tenant, count, hour=0):
    attributes = {"openinference.span.kind": "AGENT", "output.value": tenant, "tenant": tenant}
    return [make_span(attributes, start_ns=(400_000 + hour) * 3600 * 10**9) for _ in range(count)]


def test_at_least_gives_each_key_its_minimum_and_weights_keep_the_shares(tmp_path):
    unscorable = [
        make_span({"tenant": "small"}),
        make_span({"openinference.span.kind": "AGENT", "tenant": "small"}),
    ]
    for span in unscorable:
        span.end_time_unix_nano = 400_000 * 3600 * 10**9
    spans = unscorable * 10 + tenants_spans("large", 20_000) + tenants_spans("tiny", 3)
    spans += tenants_spans("small", 40) + tenants_spans("small", 40, hour=1)
    (calls,), _ = select(plan_from(tmp_path, AT_LEAST, e=echo), make_request(spans))
    rates = [(call["output"], t.sample_rate) for call, t in zip(calls.arguments, calls.targets, strict=True)]
    assert [rates.count((tenant, 1.0)) for tenant in ("large", "small", "tiny")] == [10, 20, 3]
    assert sum(1 / rate for tenant, rate in rates if tenant == "large") == pytest.approx(20_000, rel=0.25)
    assert not any(target.forced for target in calls.targets)


def test_at_least_forgets_past_intervals_when_full_and_never_gives_a_count_twice(tmp_path, monkeypatch):
    monkeypatch.setattr("spanscore.tasks.sampling._MOST_KEYS", 2)
    plan = plan_from(tmp_path, AT_LEAST, e=echo)

    def added(tenant, hour):
        work, _ = select(plan, make_request(tenants_spans(tenant, 20, hour)))
        return sum(target.sample_rate == 1 for calls in work for target in calls.targets)

    assert [added(*turn) for turn in [("a", 0), ("b", 0), ("c", 0), ("c", 1), ("a", 0)]] == [10, 10, 0, 10, 0]


def test_a_span_that_is_sent_again_is_a_counted_skip(tmp_path):
    plan = plan_from(tmp_path, "t: {sample: 100%, evaluators: [e]}", e=echo)
    spans, recent, funnels = [agent() for _ in range(20)], RecentSpans(), Funnels()
    for sent in (spans, spans[:10]):
        selection = SpanSelection(plan.tasks, recent=recent)
        selection.add(shallow_decode(make_request(sent)))
        selection.finish(funnels)
    assert counts(funnels["t", "e"]) == {"pending": 20, "duplicate": 10}
