"""Joins the OTLP sink's settings with the standard OTEL_EXPORTER_OTLP_* variables. The file wins."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias
from urllib.parse import unquote

import structlog
from pydantic import SecretStr, ValidationError
from yarl import URL

from spanscore.config.sinks import OtlpSink
from spanscore.config.tls import Tls
from spanscore.sinks.contract import SinkUnusable
from spanscore.util.http import origin_of

Signal: TypeAlias = Literal["traces", "logs"]

_PREFIX = "OTEL_EXPORTER_OTLP_"
_DEFAULT_ENDPOINTS = {"http/protobuf": "http://localhost:4318", "grpc": "http://localhost:4317"}
_TLS_VARIABLES = {"ca_file": "CERTIFICATE", "cert_file": "CLIENT_CERTIFICATE", "key_file": "CLIENT_KEY"}
_SHORTEST_TIMEOUT_MS = 100


@dataclass(frozen=True)
class Exporter:
    """Where and how one signal is sent."""

    signal: Signal
    grpc: bool
    url: str = field(repr=False)
    headers: Mapping[str, SecretStr]
    tls: Tls | None
    gzip: bool
    timeout: float


def resolve(settings: OtlpSink, signal: Signal, environ: Mapping[str, str]) -> Exporter:
    variables = _Variables(signal, environ)
    protocol = settings.protocol or variables.setting("protocol") or "http/protobuf"
    standard_url = variables.url(protocol)
    url = _signal_url(settings.endpoint, signal) if settings.endpoint else standard_url
    # The variables' credentials are for the variables' endpoint. A config must not send them elsewhere.
    is_same_origin = bool(variables["ENDPOINT"]) and origin_of(url) == origin_of(standard_url)
    trusted = not settings.endpoint or is_same_origin
    if not trusted and (variables["HEADERS"] or variables["CLIENT_CERTIFICATE"]):
        structlog.get_logger().warning(
            f"credentials in {_PREFIX}* are not sent to sinks.otlp.endpoint; "
            f"name it in {_PREFIX}ENDPOINT, or put them under sinks.otlp"
        )
    secure = URL(url).scheme == "https"
    if settings.tls and not secure:
        raise SinkUnusable("sinks.otlp.tls needs an endpoint that starts with https://")
    return Exporter(
        signal=signal,
        grpc=protocol == "grpc",
        url=url,
        headers=(variables.headers() if trusted else {}) | settings.headers,
        tls=(settings.tls or variables.tls(with_credentials=trusted)) if secure else None,
        gzip=(settings.compression or variables.setting("compression")) == "gzip",
        timeout=settings.timeout or variables.timeout(),
    )


def _signal_url(endpoint: str, signal: Signal) -> str:
    url = URL(endpoint)
    base = url.path.rstrip("/").removesuffix("/v1/traces")
    return str(url.with_path(f"{base}/v1/{signal}", keep_query=True))


class _Variables:
    """Reads a signal's own variable or, if that is empty, the general one. Errors quote no credential."""

    def __init__(self, signal: Signal, environ: Mapping[str, str]) -> None:
        self._signal = signal
        self._environ = environ

    def __getitem__(self, suffix: str) -> str:
        return self._environ.get(self._name(suffix), "").strip()

    def setting(self, key: str) -> Any:
        written = self[key.upper()].lower()
        return self._checked(key, written) if written else None

    def url(self, protocol: str) -> str:
        endpoint = self["ENDPOINT"] or _DEFAULT_ENDPOINTS[protocol]
        if protocol == "grpc" and "://" not in endpoint:
            endpoint = ("http://" if self["INSECURE"].lower() == "true" else "https://") + endpoint
        self._checked("endpoint", endpoint)
        is_whole = self._name("ENDPOINT") != f"{_PREFIX}ENDPOINT"
        return endpoint if is_whole else _signal_url(endpoint, self._signal)

    def headers(self) -> dict[str, SecretStr]:
        pairs = [pair.partition("=") for pair in self["HEADERS"].split(",") if pair.strip()]
        if not all(equals for _, equals, _ in pairs):
            raise SinkUnusable(f"{self._name('HEADERS')} is not usable; write NAME=VALUE,NAME=VALUE")
        return dict(self._checked("headers", {name.strip(): unquote(value) for name, _, value in pairs}))

    def tls(self, *, with_credentials: bool) -> Tls | None:
        keys = _TLS_VARIABLES if with_credentials else ("ca_file",)
        files = {key: self[_TLS_VARIABLES[key]] for key in keys if self[_TLS_VARIABLES[key]]}
        names = " or ".join(self._name(_TLS_VARIABLES[key]) for key in files)
        tls: Tls | None = self._checked("tls", files, names) if files else None
        return tls

    def timeout(self) -> float:
        written = self["TIMEOUT"] or "10000"
        if not re.fullmatch(r"\d+(\.\d*)?", written) or float(written) < _SHORTEST_TIMEOUT_MS:
            raise SinkUnusable(
                f"{self._name('TIMEOUT')} is {written}; write milliseconds, at least {_SHORTEST_TIMEOUT_MS}, "
                "or set sinks.otlp.timeout"
            )
        return float(written) / 1000

    def _name(self, suffix: str) -> str:
        own = f"{_PREFIX}{self._signal.upper()}_{suffix}"
        return own if self._environ.get(own, "").strip() else _PREFIX + suffix

    def _checked(self, key: str, value: object, name: str = "") -> Any:
        """Validates a variable's value as the setting `key` of sinks.otlp."""
        try:
            return getattr(OtlpSink.model_validate({key: value}), key)
        except ValidationError as error:
            fix = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise SinkUnusable(f"{name or self._name(key.upper())} is not usable; {fix}") from None
