import asyncio
import threading

import pytest
from structlog.testing import capture_logs

from spanscore.sinks.status import SinkStats
from spanscore.tasks.scores import Scores
from spanscore_sandbox.results import Result
from tests.support.otlp_server import Reply
from tests.support.scores import PASSED, delivering, origin, parent_ids, parents_of, passes, scores_of, target
from tests.support.wait import eventually


def refusing(word):
    return lambda request: Reply(400 if word in request.body else 200)


async def test_a_call_returns_only_once_every_sink_has_its_scores(server, tmp_path):
    answer, path = threading.Event(), tmp_path / "scores.jsonl"
    server.default = Reply(held_until=answer)
    async with delivering(otlp={"endpoint": server.http_url}, file={"path": path}) as delivery:
        call = asyncio.create_task(delivery.deliver(passes(3)))
        await eventually(lambda: server.requests and delivery.stats["file"].delivered == 3)
        assert not call.done()
        assert delivery.stats["otlp"] == SinkStats(pending=3)
        answer.set()
        await call

    assert delivery.stats == {"otlp": SinkStats(delivered=3), "file": SinkStats(delivered=3)}


async def test_concurrent_calls_share_a_request(server):
    batches = [passes(2) for _ in range(100)]
    async with delivering(otlp={"endpoint": server.http_url}) as delivery:
        await asyncio.gather(*map(delivery.deliver, [*batches, passes(0)]))

    assert len(server.requests) == 1
    assert parents_of(server.spans) == parent_ids(*batches)


async def test_requests_keep_to_the_size_limit(server):
    batches = [passes(1500), *(passes(5) for _ in range(50))]
    async with delivering(otlp={"endpoint": server.http_url, "max_request_size": "32KB"}) as delivery:
        await asyncio.gather(*map(delivery.deliver, batches))

    assert max(len(request.body) for request in server.requests) <= 32 * 1024
    assert parents_of(server.spans) == parent_ids(*batches)


async def test_bad_data_costs_its_neighbours_nothing(server):
    server.default = refusing(b"poison")
    mixed, clean = scores_of(*[PASSED] * 20, Result(label="poison"), *[PASSED] * 11), passes(5)
    async with delivering(otlp={"endpoint": server.http_url}) as delivery:
        await asyncio.gather(delivery.deliver(mixed), delivery.deliver(clean))

    expected = parent_ids(mixed, clean)
    expected.remove(mixed.targets[20].span_id)
    assert parents_of(server.spans) == expected
    assert delivery.stats["otlp"] == SinkStats(delivered=36, rejected=1)


async def test_a_span_is_never_split_but_its_log_records_are(server):
    server.default = refusing(b"poison")
    scores = Scores(origin(), [target(), target()], [(PASSED, Result(name="poison", score=1.0)), (PASSED,)])
    async with delivering(otlp={"endpoint": server.http_url, "log_records": True}) as delivery:
        await delivery.deliver(scores)

    assert (len(server.spans), len(server.log_records)) == (1, 2)
    assert delivery.stats == {"otlp": SinkStats(1, rejected=2), "otlp_logs": SinkStats(2, rejected=1)}


async def test_cancelling_withdraws_only_that_calls_scores(server):
    server.default = Reply(503)
    kept = passes(3)
    async with delivering(otlp={"endpoint": server.http_url}) as delivery:
        stats = delivery.stats["otlp"]
        call = asyncio.create_task(delivery.deliver(kept))
        cancelled = [asyncio.create_task(delivery.deliver(passes(2000))) for _ in range(5)]
        await eventually(lambda: stats.failing)
        for task in cancelled:
            task.cancel()
        await asyncio.wait(cancelled)
        assert stats.pending == 3
        await eventually(lambda: len(server.requests[-1].spans) == 3)
        server.default = lambda request: Reply(200 if len(request.spans) == 3 else 503)
        await call

    assert parents_of(server.spans) == parent_ids(kept)
    assert (stats.delivered, stats.pending) == (3, 0)


async def test_a_sink_is_failing_for_as_long_as_one_request_is(server):
    server.default = lambda request: Reply(500 if b"stuck" in request.body else 200)
    async with delivering(otlp={"endpoint": server.http_url}) as delivery:
        call = asyncio.create_task(delivery.deliver(scores_of(Result(label="stuck"))))
        await eventually(lambda: delivery.stats["otlp"].failing)
        await delivery.deliver(passes(1))
        assert delivery.stats["otlp"].failing
        server.default = Reply()
        await call

    assert not delivery.stats["otlp"].failing


async def test_leaving_never_passes_for_an_acknowledgement(server):
    server.default = Reply(held_until=threading.Event())
    async with delivering(otlp={"endpoint": server.http_url}) as delivery:
        call = asyncio.create_task(delivery.deliver(passes(1)))
        await eventually(lambda: server.requests)

    with pytest.raises(asyncio.CancelledError):
        await call


async def test_an_outage_is_logged_at_its_start_and_end_without_secrets(server):
    server.script(*[Reply(401, b"token hunter2 is wrong")] * 3)
    endpoint = server.http_url.replace("//", "//user:hunter2@") + "?key=hunter2"
    with capture_logs() as logs:
        async with delivering(otlp={"endpoint": endpoint, "headers": {"X-Key": "hunter2"}}) as delivery:
            await delivery.deliver(passes(1))

    assert [(log["sink"], log["event"], log.get("reason")) for log in logs] == [
        ("otlp", "sink is failing; its scores wait", "HTTP 401; check the credentials"),
        ("otlp", "sink recovered", None),
    ]
    assert "hunter2" not in repr(logs)
    assert server.requests[-1].path == "/v1/traces?key=hunter2"
    assert server.requests[-1].headers["authorization"] == "Basic dXNlcjpodW50ZXIy"
