import json

import pytest

from spanscore.config.compile import compile_plan
from spanscore.sinks.status import SinkStats
from spanscore.spans.otlp import shallow_decode
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.scores import Scores
from spanscore.tasks.span_selection import SpanSelection
from spanscore_sandbox.results import Result, failed
from tests.support.daemon import answer
from tests.support.otlp import make_request
from tests.support.otlp_server import Reply
from tests.support.plans import InProcess, config_from
from tests.support.scores import PASSED, delivering, origin, passes, scores_of, target


async def deliver(server, scores, **settings):
    keys = {"public_key": "pk", "secret_key": "sk"}
    async with delivering(langfuse={"endpoint": f"{server.http_url}/", **keys, **settings}) as delivery:
        await delivery.deliver(scores)
    return delivery.stats["langfuse"]


async def test_a_replay_sends_the_same_id_name_and_time(server):
    scored = target(end_ns=1_798_882_200 * 10**9)
    scores = Scores(origin(), [scored], [(PASSED,)])

    for _ in range(2):
        await deliver(server, scores, environment="prod")

    first, replay = server.requests
    assert (first.path, first.headers["authorization"]) == ("/api/public/scores", "Basic cGs6c2s=")
    assert replay.body == first.body
    provenance = {"task": "support", "evaluator": "policy", "version": "v1", "sample_rate": 1.0}
    assert json.loads(first.body) == [
        {
            "id": scores.origin.score_id(scored, PASSED),
            "name": "policy",
            "timestamp": "2027-01-02T09:30:00Z",
            "traceId": scored.trace_id.hex(),
            "observationId": scored.span_id.hex(),
            "dataType": "NUMERIC",
            "value": 1.0,
            "comment": "No secret term.",
            "metadata": {"spanscore": provenance, "label": "pass"},
            "environment": "prod",
        }
    ]


@pytest.mark.parametrize(
    ("scope", "keys"),
    [("span", {"traceId", "observationId"}), ("trace", {"traceId"}), ("session", {"sessionId"})],
)
async def test_a_score_names_one_target(server, scope, keys):
    await deliver(server, Scores(origin(scope), [target(session_id="s1")], [(PASSED,)]))

    [item] = json.loads(server.requests[0].body)
    assert {key for key in item if key.endswith("Id")} == keys


async def test_each_kind_of_result_has_its_data_type(server):
    results = Result(0.0), Result(0.0, "false"), Result(label="rude"), Result(explanation="x" * 600)

    await deliver(server, scores_of(*results, *failed("timeout", "over 5 s")))

    assert [
        (item["name"], item["dataType"], item["value"]) for item in json.loads(server.requests[0].body)
    ] == [
        ("policy", "NUMERIC", 0),
        ("policy", "BOOLEAN", 0),
        ("policy", "CATEGORICAL", "rude"),
        ("policy", "TEXT", "x" * 500),
        ("policy.error", "CATEGORICAL", "timeout"),
    ]


async def test_a_partly_accepted_batch_is_counted_and_not_repeated(server):
    server.default = Reply(207, b'{"accepted": 3, "rejected": 2, "errors": []}', "application/json")

    assert await deliver(server, passes(5)) == SinkStats(delivered=3, rejected=2)
    assert len(server.requests) == 1


async def test_a_server_that_takes_no_arrays_gets_one_score_at_a_time(server):
    def older_server(request):
        if request.body.startswith(b"["):
            return Reply(400, b'{"error": [{"message": "Invalid input: expected object, received array"}]}')
        return Reply(400 if b"poison" in request.body else 200)

    server.default = older_server

    assert await deliver(server, scores_of(PASSED, Result(label="poison"), PASSED)) == SinkStats(
        2, rejected=1
    )
    assert len(server.accepted) == 2


async def test_a_score_has_its_traces_environment(server, tmp_path):
    config = """
    sinks: {langfuse: {endpoint: "http://unused", public_key: p, secret_key: s}}
    evaluators: {e: {builtin: length}}
    tasks: {t: {sample: 100%, evaluators: [e]}}
    """
    plan = compile_plan(config_from(tmp_path, config), {"e": InProcess(lambda output: ())})
    selection = SpanSelection(plan.tasks)
    spans = [answer("a", {"langfuse.environment": name}) for name in ("Canary", "not a name")] + [answer()]
    selection.add(shallow_decode(make_request(spans, {"deployment.environment.name": "prod"})))
    (calls,) = selection.finish(Funnels())
    await deliver(server, calls.scores([(PASSED,)] * 3))
    assert [item.get("environment") for item in json.loads(server.requests[0].body)] == [
        "canary",
        None,
        "prod",
    ]
