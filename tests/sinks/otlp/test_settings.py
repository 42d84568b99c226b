import pytest
from pydantic import ValidationError
from structlog.testing import capture_logs

from spanscore.config.sinks import OtlpSink, Sinks
from spanscore.sinks.contract import SinkUnusable
from spanscore.sinks.otlp.settings import resolve
from tests.support.scores import delivering, passes


def resolved(settings=None, signal="traces", **variables):
    environ = {f"OTEL_EXPORTER_OTLP_{name}": str(value) for name, value in variables.items()}
    return resolve(OtlpSink.model_validate(settings or {}), signal, environ)


def headers(exporter):
    return {name: value.get_secret_value() for name, value in exporter.headers.items()}


@pytest.mark.parametrize(
    ("settings", "variables", "url"),
    [
        ({}, {}, "http://localhost:4318/v1/traces"),
        ({}, {"ENDPOINT": ""}, "http://localhost:4318/v1/traces"),
        ({}, {"PROTOCOL": "grpc"}, "http://localhost:4317/v1/traces"),
        ({}, {"PROTOCOL": "grpc", "ENDPOINT": "otel:4317"}, "https://otel:4317/v1/traces"),
        ({}, {"PROTOCOL": "grpc", "ENDPOINT": "otel:4317", "INSECURE": "true"}, "http://otel:4317/v1/traces"),
        ({}, {"ENDPOINT": "https://otel/base/"}, "https://otel/base/v1/traces"),
        ({}, {"ENDPOINT": "https://otel", "TRACES_ENDPOINT": "https://own/in"}, "https://own/in"),
        ({"endpoint": "http://file:1"}, {"ENDPOINT": "https://otel"}, "http://file:1/v1/traces"),
        ({"endpoint": "http://file:1/v1/traces/"}, {}, "http://file:1/v1/traces"),
    ],
)
def test_the_url(settings, variables, url):
    assert resolved(settings, **variables).url == url


def test_log_records_go_beside_the_spans():
    assert resolved({"endpoint": "http://file/v1/traces"}, "logs").url == "http://file/v1/logs"


def test_a_signals_variable_beats_the_general_one_and_the_file_beats_both():
    variables = {"TIMEOUT": 1000, "TRACES_TIMEOUT": 2500, "COMPRESSION": "gzip", "HEADERS": "A=1%202, B=x=="}

    exporter = resolved({"compression": "none", "headers": {"a": "file"}}, **variables)

    assert (exporter.timeout, exporter.gzip) == (2.5, False)
    assert headers(exporter) == {"a": "file", "b": "x=="}
    assert headers(resolved(**variables))["a"] == "1 2"


@pytest.mark.parametrize(
    ("endpoint", "variables", "sent"),
    [
        (None, {"ENDPOINT": "https://vendor"}, True),
        ("https://vendor:443/otlp", {"ENDPOINT": "https://vendor"}, True),
        ("https://other", {"ENDPOINT": "https://vendor"}, False),
        ("https://vendor:8443", {"ENDPOINT": "https://vendor"}, False),
        ("https://vendor", {"ENDPOINT": "https://vendor", "TRACES_ENDPOINT": "https://own"}, False),
        ("https://other", {}, False),
    ],
)
def test_standard_credentials_go_only_to_the_standard_endpoint(certificates, endpoint, variables, sent):
    files = {"CLIENT_CERTIFICATE": certificates.cert_file, "CLIENT_KEY": certificates.key_file}

    with capture_logs() as logs:
        exporter = resolved(
            {"endpoint": endpoint},
            HEADERS="key=secret",
            CERTIFICATE=certificates.ca_file,
            **files,
            **variables,
        )

    assert headers(exporter) == ({"key": "secret"} if sent else {})
    assert (exporter.tls.ca_file, bool(exporter.tls.cert_file)) == (certificates.ca_file, sent)
    assert len(logs) == (0 if sent else 1)


async def test_the_variables_alone_are_enough(server, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.http_url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20secret")
    async with delivering(otlp=None) as delivery:  # As YAML reads a bare `otlp:`.
        await delivery.deliver(passes(1))

    assert server.requests[0].headers["authorization"] == "Bearer secret"


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("TIMEOUT", "10", "milliseconds"),
        ("TRACES_TIMEOUT", "5s", "milliseconds"),
        ("PROTOCOL", "http/json", "http/protobuf"),
        ("COMPRESSION", "zstd", "gzip"),
        ("ENDPOINT", "hunter2@otel:4318", "http://"),
        ("HEADERS", "Bearer hunter2", "NAME=VALUE"),
        ("HEADERS", "key=hunter2%0Aother: 1", "one line"),
        ("CERTIFICATE", "missing.pem", "no file"),
    ],
)
def test_a_bad_variable_is_named_with_its_fix(name, value, fix):
    with pytest.raises(SinkUnusable, match=f"OTEL_EXPORTER_OTLP_{name} .*{fix}") as error:
        resolved(**{"ENDPOINT": "https://otel", name: value})

    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("sinks", "fix"),
    [
        ({"otlp": {"endpoint": "localhost:4318"}}, "starts with http://"),
        ({"otlp": {"endpoint": "http://localhost:99999"}}, "starts with http://"),
        ({"otlp": {"headers": {"x key": "1"}}}, "header's name"),
        ({"file": None}, "path"),
        ({"langfuse": {"environment": "Prod"}}, "a-z"),
        ({"phoenix": {"endpoint": "http://phoenix", "tls": {}}}, "https://"),
    ],
)
def test_bad_settings_are_refused(sinks, fix):
    with pytest.raises(ValidationError, match=fix):
        Sinks.model_validate(sinks)


def test_tls_settings_are_never_silently_unused():
    with pytest.raises(SinkUnusable, match="https://"):
        resolved({"endpoint": "http://otel", "tls": {}})
