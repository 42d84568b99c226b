import gzip
import json
import os
import zlib

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanscore.commands.dev.receiver import MAX_REQUEST_BYTES
from tests.support.daemon import answer
from tests.support.otlp import as_json, make_log, make_logs_request, make_request, make_span
from tests.support.wait import wait_until

JSON = {"Content-Type": "application/json; charset=utf-8"}
COMPRESS = {"identity": bytes, "gzip": gzip.compress, "deflate": zlib.compress}


def wait_scored(dev, spans):
    wait_until(lambda: {span.span_id.hex() for span in spans} <= set(dev.scored_ids()), 60)


def test_every_encoding_is_scored_and_answered_in_kind(running):
    spans = []
    for encoding, compress in COMPRESS.items():
        spans += [answer(), answer()]
        binary = running.request(compress(make_request(spans[-2:-1])), {"Content-Encoding": encoding})
        text = running.request(
            compress(as_json(make_request(spans[-1:]))), JSON | {"Content-Encoding": encoding}
        )
        assert (binary.status, binary.headers["Content-Type"], binary.body) == (
            200,
            "application/x-protobuf",
            b"",
        )
        assert (text.status, text.headers["Content-Type"], text.body) == (200, "application/json", b"{}")
    wait_scored(running, spans)


def test_a_request_larger_than_a_record_and_a_partition_is_scored_whole(running):
    spans = [answer(attributes={"padding": "x" * 40_000}) for _ in range(500)]
    spans.append(answer(attributes={"padding": "x" * 7 * 2**20}))
    assert running.request(make_request(spans)).status == 200
    wait_scored(running, spans)


def test_a_span_that_no_record_can_hold_is_a_partial_success(running):
    small = answer()
    response = running.request(make_request([answer(attributes={"padding": "x" * 17 * 2**20}), small]))
    partial = ExportTraceServiceResponse.FromString(response.body).partial_success
    assert (response.status, partial.rejected_spans) == (200, 1)
    assert "16 MB" in partial.error_message
    wait_scored(running, [small])


@pytest.mark.parametrize("encoding", ["gzip", "deflate"])
def test_what_decompresses_past_the_limit_is_refused(running, encoding):
    body = COMPRESS[encoding](bytes(MAX_REQUEST_BYTES + 1))
    response = running.request(body, {"Content-Encoding": encoding})
    assert response.status == 413
    assert "32 MB" in Status.FromString(response.body).message


def test_a_long_body_is_refused_whether_or_not_it_declares_its_length(running):
    assert running.request(b"", {"Content-Length": str(MAX_REQUEST_BYTES + 1)}).status == 413
    assert running.request(bytes(2**20) for _ in range(33)).status == 413


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"headers": {"Origin": "https://shop.example"}}, 403, "web page"),
        ({"headers": {"Origin": "null"}, "method": "OPTIONS"}, 403, "web page"),
        ({"headers": {"Host": "shop.example:4318"}}, 403, "localhost"),
        ({"headers": {"Content-Type": "text/plain"}}, 415, "Content-Type"),
        ({"headers": {"Content-Encoding": "br"}}, 415, "gzip"),
        ({"headers": {"Content-Encoding": "gzip"}}, 400, "not valid gzip"),
        ({"headers": {"Content-Encoding": "deflate"}}, 400, "not valid deflate"),
        ({"path": "/"}, 404, "/v1/traces"),
        ({"method": "PUT"}, 405, "POST"),
    ],
)
def test_a_refusal_says_why(running, change, status, words):
    response = running.request(make_request([answer()]), **change)
    assert response.status == status
    assert words.encode() in response.body
    assert "Access-Control-Allow-Origin" not in response.headers


def test_a_body_that_is_not_otlp_is_refused_without_being_quoted(running):
    assert running.request(make_request([answer()])[:-5]).status == 400
    secret = os.urandom(8).hex()
    response = running.request(json.dumps({"resourceSpans": secret}), JSON)
    assert response.status == 400
    assert "not OTLP" in json.loads(response.body)["message"]
    assert secret not in response.body.decode() + running.err


def test_content_in_logs_meets_its_span(running):
    call = make_span({"gen_ai.operation.name": "chat"})
    records = [
        make_log(call, "gen_ai.user.message", {"content": "Why?"}),
        make_log(call, "gen_ai.choice", {"index": 0, "message": {"content": "Because."}}),
    ]
    assert running.request(make_logs_request(records), path="/v1/logs").status == 200
    assert running.request(make_request([call])).status == 200
    wait_until(lambda: call.span_id.hex() in running.scored_ids())


def test_empty_requests_logs_and_metrics_are_accepted(running):
    assert running.request(b"").status == 200
    assert running.request(b"{}", JSON).status == 200
    assert [running.request(b"\n\0", path=f"/v1/{kind}").status for kind in ("logs", "metrics")] == [200, 200]
