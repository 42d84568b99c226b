"""The `sinks` section."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from spanscore.config.kafka import Cluster, Topic
from spanscore.config.tls import Tls
from spanscore.config.values import Duration, LocalPath, Section, Size, Text
from spanscore.tasks.conditions import parse_result_filter

LANGFUSE_ENVIRONMENT = re.compile(r"(?!langfuse)[a-z0-9_-]{1,40}")


def check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"\s", url):
        raise ValueError("write a URL that starts with http:// or https://, such as http://localhost:4318")
    return url


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError("a header's name has only letters, digits, '.', '_' and '-'")
    return name.lower()


def _credential(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()  # A mounted secret often ends in a newline.
    if not (text.isascii() and text.isprintable()):
        raise ValueError("write it on one line, in ASCII")
    return SecretStr(text)


def _environment(name: str) -> str:
    if not LANGFUSE_ENVIRONMENT.fullmatch(name):  # Langfuse would reject every score.
        raise ValueError("write up to 40 of a-z, 0-9, '_' and '-', not starting with langfuse")
    return name


Url = Annotated[str, AfterValidator(check_url)]
Credential = Annotated[SecretStr, AfterValidator(_credential)]
Headers = dict[Annotated[str, AfterValidator(_header_name)], Credential]


class OtlpSink(Section):
    """What is left out comes from the standard OTEL_EXPORTER_OTLP_* variables."""

    endpoint: Url | None = Field(default=None, repr=False)
    """Over HTTP, /v1/traces is added unless the path ends with it."""
    protocol: Literal["http/protobuf", "grpc"] | None = None
    headers: Headers = Field(default_factory=dict)
    tls: Tls | None = None
    """For an https:// endpoint."""
    compression: Literal["none", "gzip"] | None = None
    timeout: Duration | None = None
    """For one request. Defaults to 10s."""
    max_request_size: Size = 2**20
    """Before compression."""
    log_records: bool = False
    """Also sends each score as a `gen_ai.evaluation.result` log record."""
    feedback_attributes: bool = False
    """Adds OpenInference's `evaluations.*` attributes to each score's span."""


class KafkaSink(Section):
    topic: Topic = "otlp_scores"
    cluster: Cluster | None = None
    """Defaults to the cluster that the spans come from."""
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "none"


class FileSink(Section):
    path: LocalPath
    """Gains one line of JSON for each score."""


class Platform(Section):
    """A product that takes scores through its own HTTP API."""

    endpoint: Url = Field(repr=False)
    """The address of its web interface."""
    headers: Headers = Field(default_factory=dict)
    tls: Tls | None = None
    """For an https:// endpoint."""
    timeout: Duration = 30.0
    """For one request."""

    @model_validator(mode="after")
    def _tls_is_used(self) -> Self:
        if self.tls and urlsplit(self.endpoint).scheme != "https":
            raise ValueError("tls needs an endpoint that starts with https://")
        return self


class PhoenixSink(Platform):
    api_key: Credential | None = None
    wait_for_span: Duration = 120.0
    """How long after a span's end its score waits for the span to reach Phoenix."""


class LangfuseSink(Platform):
    public_key: Credential
    secret_key: Credential
    environment: Annotated[str, AfterValidator(_environment)] | None = None
    """The Langfuse environment of every score. Defaults to that of each score's trace."""


def _secret_url(secret: SecretStr) -> SecretStr:
    return SecretStr(check_url(secret.get_secret_value().strip()))


def _result_filter(text: str) -> str:
    return parse_result_filter(text).text


class WebhookSink(Section):
    url: Annotated[SecretStr, AfterValidator(_secret_url)]
    format: Literal["json", "slack"] = "json"
    when: Annotated[Text, AfterValidator(_result_filter)] = "bad"
    """Which results are sent, such as `score < 0.5 AND task = 'answers'`."""
    content: bool = False
    """Also sends explanations, metadata, undeclared labels and errors' messages, which can quote a span."""
    headers: Headers = Field(default_factory=dict)
    tls: Tls | None = None
    """For an https:// URL."""
    timeout: Duration = 10.0
    """For one request."""


class Sinks(Section):
    """Where scores go. An offset is committed once every sink, or its overflow queue, has them."""

    otlp: OtlpSink | None = None
    kafka: KafkaSink | None = None
    file: FileSink | None = None
    phoenix: PhoenixSink | None = None
    langfuse: LangfuseSink | None = None
    webhook: WebhookSink | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _bare_key_is_on(cls, written: Any) -> Any:
        return {} if written is None else written
