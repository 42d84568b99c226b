import asyncio
import threading
import time
from email.utils import formatdate

import pytest
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from structlog.testing import capture_logs

from spanscore.sinks.status import SinkStats
from spanscore_sandbox.results import Result
from tests.support.otlp_server import OtlpServer, Reply
from tests.support.scores import PASSED, attributes_of, delivering, parent_ids, parents_of, passes, scores_of
from tests.support.wait import eventually

both_protocols = pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])


def otlp(server, protocol="http/protobuf", **settings):
    endpoint = server.grpc_url if protocol == "grpc" else server.http_url
    return delivering(otlp={"endpoint": endpoint, "protocol": protocol, **settings})


async def deliver(server, scores, protocol="http/protobuf", **settings):
    async with otlp(server, protocol, **settings) as delivery:
        await delivery.deliver(scores)
    return delivery.stats["otlp"]


@both_protocols
async def test_sends_spans_and_log_records_with_headers_and_gzip(server, protocol):
    scores = passes(50)
    options = {"log_records": True, "feedback_attributes": True}

    await deliver(server, scores, protocol, headers={"X-Key": "secret\n"}, compression="gzip", **options)

    assert parents_of(server.spans) == parent_ids(scores)
    assert attributes_of(server.spans[0])["evaluations.0.evaluation.score"] == 1
    assert sorted(record.span_id for record in server.log_records) == parent_ids(scores)
    assert {request.headers["x-key"] for request in server.requests} == {"secret"}
    if protocol != "grpc":
        assert server.requests[0].headers["content-encoding"] == "gzip"


@both_protocols
@pytest.mark.parametrize("mutual", [False, True])
async def test_tls(certificates, protocol, mutual):
    with OtlpServer(certificates, mutual=mutual) as server:
        await deliver(server, passes(2), protocol, tls=certificates.settings(mutual=mutual))

    assert len(server.spans) == 2


@both_protocols
async def test_an_untrusted_server_gets_nothing(certificates, protocol):
    with OtlpServer(certificates) as server, capture_logs() as logs:
        async with otlp(server, protocol) as delivery:
            call = asyncio.create_task(delivery.deliver(passes(1)))
            await eventually(lambda: delivery.stats["otlp"].failing)
            assert not call.done()

    assert not server.requests
    assert "certificate" in logs[0]["reason"]


@both_protocols
async def test_scores_wait_for_a_sink_that_is_down(server, protocol):
    server.stop()
    with capture_logs() as logs:
        async with otlp(server, protocol) as delivery:
            call = asyncio.create_task(delivery.deliver(passes(4)))
            await eventually(lambda: delivery.stats["otlp"].failing)
            server.start()
            await call

    assert len(server.spans) == 4
    assert not delivery.stats["otlp"].failing
    assert "connection refused" in logs[0]["reason"].lower()


@both_protocols
@pytest.mark.parametrize("status", [401, 403, 404, 429, 500, 503])
async def test_an_answer_that_is_not_about_the_data_loses_nothing(server, protocol, status):
    server.script(Reply(status))

    assert await deliver(server, passes(4), protocol) == SinkStats(delivered=4, retries=1)
    assert len(server.spans) == 4


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, b"\n<!DOCTYPE html><title>Sign in</title>", "text/html"),
        Reply(400, b"Client sent an HTTP request to an HTTPS server.\n", "text/plain"),
        Reply(400, b"<h1>400 The plain HTTP request was sent to HTTPS port</h1>", "text/html"),
        Reply(400, b"<h1>400 No required SSL certificate was sent</h1>", "text/html"),
        Reply(415),
        Reply(503, headers={"Retry-After": "soon"}),
    ],
)
async def test_what_a_proxy_says_is_neither_acceptance_nor_rejection(server, reply):
    server.script(reply)

    assert await deliver(server, passes(4)) == SinkStats(delivered=4, retries=1)


@pytest.mark.parametrize("status", [302, 307])
async def test_a_redirect_is_not_followed(server, status):
    server.script(Reply(status, headers={"Location": f"{server.http_url}/elsewhere"}))

    await deliver(server, passes(1), headers={"authorization": "Bearer secret"})

    assert [request.path for request in server.requests] == ["/v1/traces", "/v1/traces"]


@both_protocols
async def test_a_silent_sink_times_out_and_is_asked_again(server, protocol):
    server.script(Reply(held_until=threading.Event()))

    stats = await deliver(server, passes(1), protocol, timeout="300ms")

    assert stats.retries >= 1
    assert stats.delivered == 1


def retry_info():
    status = status_pb2.Status(code=8)
    status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": 1}))
    return {"grpc-status-details-bin": status.SerializeToString()}


@pytest.mark.parametrize(
    ("protocol", "headers"),
    [
        ("http/protobuf", lambda: {"Retry-After": "1"}),
        ("http/protobuf", lambda: {"Retry-After": formatdate(time.time() + 2, usegmt=True)}),
        ("grpc", retry_info),
    ],
)
async def test_no_request_goes_out_before_the_time_that_the_sink_asks_for(server, protocol, headers):
    server.script(lambda _: Reply(429, headers=headers()))
    async with otlp(server, protocol) as delivery:
        first = asyncio.create_task(delivery.deliver(passes(1)))
        await eventually(lambda: delivery.stats["otlp"].failing)
        await asyncio.gather(first, delivery.deliver(passes(1)))

    refused, *later = server.requests
    assert min(request.received_at for request in later) >= refused.received_at + 0.99


@pytest.mark.parametrize(
    ("protocol", "status"), [("http/protobuf", 400), ("http/protobuf", 413), ("grpc", 400)]
)
async def test_only_the_rejected_score_is_passed_over(server, protocol, status):
    server.default = lambda request: Reply(status if b"poison" in request.body else 200)

    stats = await deliver(server, scores_of(PASSED, Result(label="poison"), PASSED), protocol)

    assert stats == SinkStats(delivered=2, rejected=1)
    assert len(server.spans) == 2


async def test_grpcs_size_limit_splits_the_request():
    scores = scores_of(*[PASSED] * 3, Result(explanation="x" * 200_000))
    with OtlpServer(grpc_max_size=100_000) as server:
        assert await deliver(server, scores, "grpc") == SinkStats(delivered=3, rejected=1)

    assert len(server.spans) == 3


PARTIAL = Reply(body=ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString())


@pytest.mark.parametrize(
    ("protocol", "reply", "rejected"),
    [
        ("grpc", PARTIAL, 2),
        ("http/protobuf", PARTIAL, 2),
        ("http/protobuf", Reply(200, b'{"partialSuccess": {"rejectedSpans": "2"}}', "application/json"), 2),
        ("http/protobuf", Reply(200, b"{}", "application/json"), 0),
        ("http/protobuf", Reply(202, b"OK", "text/plain"), 0),
    ],
)
async def test_a_success_is_never_repeated_and_its_losses_are_counted(server, protocol, reply, rejected):
    server.default = reply

    assert await deliver(server, passes(5), protocol) == SinkStats(delivered=5 - rejected, rejected=rejected)
    assert len(server.requests) == 1


async def test_a_remote_sink_is_reached_through_the_standard_proxy(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.http_url)
    monkeypatch.setenv("no_proxy", "")
    async with delivering(otlp={"endpoint": "http://collector.invalid:4318"}) as delivery:
        await delivery.deliver(passes(1))

    assert server.requests[0].headers["host"] == "collector.invalid:4318"
