import gzip
import json

import pytest

from spanscore.sources import otlp_files as files
from spanscore.sources.otlp_files import holds_logs, looks_like_otlp, read_requests, zstd
from spanscore.spans.otlp import BadPayload
from tests.support.otlp import (
    as_json,
    logs_as_json,
    make_log,
    make_logs_request,
    make_request,
    make_span,
    read_payloads,
    views_of,
)

NAMES = ["one", "two }\n{"]
PROTOS = [make_request([make_span(name=name)]) for name in NAMES]
JSONS = [as_json(request) for request in PROTOS]
LINES = b"\n".join(JSONS) + b"\n"
BOTH = b"".join(PROTOS)


def prefixed(payloads):
    return b"".join(len(payload).to_bytes(4) + payload for payload in payloads)


FORMS = {
    "protobuf": BOTH,
    "JSON": as_json(BOTH),
    "pretty JSON": as_json(BOTH, indent=2),
    "pretty JSON, not indented": as_json(BOTH, indent=0),
    "saved on Windows": b"\xef\xbb\xbf" + as_json(BOTH, indent=2).replace(b"\n", b"\r\n"),
    "several pretty documents": b"\n".join(as_json(request, indent=2) for request in PROTOS),
    "JSON lines": LINES,
    "blank lines": b"\n\n" + LINES.replace(b"\n", b"\r\n\r\n"),
    "with other signals": b'{"resourceLogs":[]}\n{"resourceSpans":[]}\n' + LINES,
    "an unknown key first": LINES.replace(b'{"resourceSpans"', b'{"later": 1, "resourceSpans"'),
    "length-prefixed": prefixed(PROTOS),
    "length-prefixed zstd": prefixed(map(zstd.compress, PROTOS)),
    "length-prefixed zstd JSON": prefixed(map(zstd.compress, JSONS)),
    "zstd of lines": b"".join(zstd.compress(line + b"\n") for line in JSONS),
    "zstd of length-prefixed": zstd.compress(prefixed(PROTOS)),
    "gzip of protobuf": gzip.compress(BOTH),
    "gzip of lines": gzip.compress(LINES),
}
SECOND = len(prefixed(PROTOS[:1]))
BAD_FILES = {
    "empty": (b"", "empty", "no spans"),
    "only metrics": (b'{"resourceMetrics":[]}\n', "not_otlp", "line 1: "),
    "a cut last line": (LINES[:-20], "cut_short", "line 2: "),
    "a line of text": (LINES + b"\nwords\n", "not_otlp", "line 4: "),
    "a row among the requests": (LINES + b'{"output": "x"}\n', "not_otlp", "line 3: "),
    "a cut request": (prefixed(PROTOS)[:-1], "cut_short", f"byte {SECOND}: "),
    "a cut length": (prefixed(PROTOS)[: SECOND + 2], "cut_short", f"byte {SECOND}: "),
    "a wild length": (prefixed(PROTOS[:1]) + b"\xff" * 9, "too_large", f"byte {SECOND}: "),
    "cut protobuf": (BOTH[:-1], "cut_short", "ends early"),
    "cut gzip": (gzip.compress(LINES)[:-12], "cut_short", "compressed"),
    "cut zstd": (zstd.compress(LINES)[:-4], "cut_short", "compressed"),
    "damaged gzip": (gzip.compress(LINES)[:-8] + bytes(8), "not_otlp", "damaged"),
    "UTF-16": (JSONS[0].decode().encode("utf-16"), "not_otlp", "UTF-8"),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content)
        return tmp_path / "file"

    return save


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_spans(saved, content):
    path = saved(content)
    assert looks_like_otlp(path)
    assert [span.field("name") for payload in read_payloads(path) for span in views_of(payload)] == NAMES


@pytest.mark.parametrize(("content", "reason", "words"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_names_the_cause_and_the_place(saved, content, reason, words):
    with pytest.raises(BadPayload, match=words) as raised:
        list(read_payloads(saved(content)))
    assert raised.value.reason == reason


def test_requests_come_before_the_rest_is_read(saved):
    assert next(read_payloads(saved(LINES + b"words"))).strip() == JSONS[0]


@pytest.mark.parametrize(
    "form", ["protobuf", "pretty JSON", "JSON lines", "gzip of lines", "length-prefixed zstd JSON"]
)
def test_a_request_past_the_limit_is_refused(saved, monkeypatch, form):
    monkeypatch.setattr(files, "MAX_REQUEST_BYTES", len(BOTH) - 1)
    with pytest.raises(BadPayload, match="over the limit"):
        list(read_payloads(saved(FORMS[form])))


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"output": "x"}\n',
        b'[{"output": "x"}]',
        b"\ninput,output\na,b\n",
        b"PAR1\x12",
        b'{"case": %b}' % JSONS[0],
    ],
)
def test_a_dataset_does_not_look_like_otlp(saved, content):
    assert not looks_like_otlp(saved(content))


LOGS = make_logs_request([make_log(make_span(), "gen_ai.user.message", {"content": "Hi"})])


@pytest.mark.parametrize(
    ("content", "signals"),
    [
        (LOGS, ["logs"]),
        (prefixed([LOGS, PROTOS[0]]), ["logs", "spans"]),
        (LINES + logs_as_json(LOGS), ["spans", "spans", "logs"]),
    ],
    ids=["protobuf", "prefixed", "lines"],
)
def test_logs_are_told_from_spans(saved, content, signals):
    assert looks_like_otlp(saved(content))
    assert ["spans" if groups else "logs" for _, groups in read_requests(saved(content))] == signals
    assert holds_logs(saved(content))
    assert not holds_logs(saved(prefixed(PROTOS)))


def tags(**values):
    types = {str: "string", int: "int64", bool: "bool"}
    return [{"key": k.replace("_", ".", 1), "type": types[type(v)], "value": v} for k, v in values.items()]


JAEGER_TRACE = {
    "traceID": "ab",
    "spans": [
        {
            "traceID": "ab",
            "spanID": "2",
            "operationName": "chat",
            "references": [{"refType": "CHILD_OF", "traceID": "ab", "spanID": "1"}],
            "startTime": 1_798_000_000_000_000,
            "duration": 1500,
            "tags": tags(error=True, otel_status_description="boom", span_kind="server", retries=2),
            "logs": [{"timestamp": 7, "fields": tags(event="exception", exception_type="Timeout")}],
            "processID": "p1",
        }
    ],
    "processes": {"p1": {"serviceName": "shop", "tags": tags(host_name="a")}},
}


@pytest.mark.parametrize("document", [{"data": [JAEGER_TRACE], "total": 0}, JAEGER_TRACE])
@pytest.mark.parametrize("style", [{}, {"indent": 4, "sort_keys": True}])
def test_jaegers_download(saved, document, style):
    path = saved(json.dumps(document, **style).encode())
    assert looks_like_otlp(path)
    [span] = views_of(*read_payloads(path))
    names = ("trace_id", "parent_id", "latency_ms", "status_code", "status_message")
    assert list(map(span.field, names)) == ["ab".zfill(32), "1".zfill(16), 1.5, "ERROR", "boom"]
    assert span.field("events") == [
        {"name": "exception", "time": 7000, "attributes": {"exception.type": "Timeout"}}
    ]
    assert (span.attribute("retries"), span.has_remote_parent) == (2, True)
    assert span.resource == {"service.name": "shop", "host.name": "a"}


TEMPO = as_json(BOTH).replace(b"resourceSpans", b"batches")


@pytest.mark.parametrize(
    "content",
    [
        TEMPO,
        TEMPO.replace(b"scopeSpans", b"instrumentationLibrarySpans"),
        b'{"trace": %b, "metrics": {}}' % as_json(BOTH),
        b'{"result": %b}' % as_json(BOTH, indent=2),
    ],
)
def test_tempos_download_and_jaegers_api(saved, content):
    assert looks_like_otlp(saved(content))
    assert [span.field("name") for span in views_of(*read_payloads(saved(content)))] == NAMES


@pytest.mark.parametrize(
    ("words", "document"),
    [
        ("from Zipkin", [{"traceId": "a", "id": "b", "localEndpoint": {"serviceName": "shop"}}]),
        ("from Langfuse", {"trace": {"id": "a"}, "observations": [{"traceId": "a", "startTime": "2027"}]}),
        ("from LangSmith", [{"name": "a", "run_type": "llm", "parent_run_id": None}]),
        ("console exporter", {"name": "a", "context": {"trace_id": "0x1", "trace_state": "[]"}}),
        ("from Datadog", [[{"trace_id": 1, "span_id": 2, "meta": {"_dd.p.dm": "-1"}}]]),
        ("but is not one", {"data": [JAEGER_TRACE | {"processes": {}}]}),
    ],
)
def test_another_products_export_is_refused_by_name(saved, words, document):
    path = saved(json.dumps(document, indent=1).encode())
    assert looks_like_otlp(path)
    with pytest.raises(BadPayload, match=words):
        list(read_requests(path))


def test_a_dataset_that_names_its_spans_is_no_export(saved):
    row = {"trace_id": "a", "span_id": "b", "span_kind": "LLM", "context": "c", "meta": {}}
    assert not looks_like_otlp(saved(json.dumps(row).encode()))
