"""Connects aiokafka's clients to a configured cluster."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from aiokafka import AIOKafkaClient, conn
from aiokafka.conn import collect_hosts
from aiokafka.errors import (
    InvalidSessionTimeoutError,
    KafkaConnectionError,
    KafkaError,
    RequestTimedOutError,
    SaslAuthenticationFailed,
    StaleMetadata,
    UnsupportedSaslMechanismError,
)

from spanscore.config.kafka import Cluster, Sasl
from spanscore.kafka.internals import require_internals
from spanscore.kafka.oauth import NoToken, Tokens

require_internals()

CLIENT_ID = "spanscore"
IDLE_SECONDS = 180
"""A connection is not used again after this long, because Azure drops it in silence after 240 s."""
_SILENCE_SECONDS = 2
_PATIENCE_SECONDS = (2, 2, 4, 4, 8)
"""For each attempt at what any broker can answer, before a last one that takes as long as it needs."""

failures: dict[tuple[str, int], Exception] = {}
"""Why the latest attempt on each host and port failed, if it did. aiokafka only logs that."""


class Reconnect(Exception):
    """This connection is of no more use, and a new one may do better. The message says why."""


RETRIABLE = (KafkaError, OSError, Reconnect)


class Connection(conn.AIOKafkaConnection):  # type: ignore[misc]
    """aiokafka's connection to one broker, with the changes for which it has no option."""

    async def connect(self) -> Any:
        try:
            streams = await super().connect()
        except Exception as error:
            failures[self.host, self.port] = error
            raise
        failures.pop((self.host, self.port), None)
        return streams

    def send(self, *arguments: Any, **options: Any) -> Any:
        self._notice_if_closed()
        return super().send(*arguments, **options)

    def close(self, *arguments: Any, **options: Any) -> Any:
        """At once. A TLS connection would wait for the broker's farewell, for up to 30 s."""
        writer = self._writer
        closed = super().close(*arguments, **options)
        if writer:
            writer.transport.abort()
        return closed and asyncio.shield(closed)  # Or a caller that gives up would cancel it for all others.

    def authenticator_oauth(self) -> "_TokenLogin":
        return _TokenLogin(sasl_oauth_token_provider=self._sasl_oauth_token_provider)

    def versions_of(self, api_key: int) -> tuple[int, int]:
        """The oldest and the newest that the broker takes."""
        oldest, newest = self._versions.get(api_key, (-1, -1))
        return oldest, newest

    def hand_over(self, protocol: asyncio.BaseProtocol) -> asyncio.Transport:
        """From now on it is good only for `close`."""
        transport: asyncio.Transport = self._writer.transport
        transport.set_protocol(protocol)
        return transport

    def _send_sasl_token(self, *arguments: Any, **options: Any) -> Any:
        self._notice_if_closed()
        return super()._send_sasl_token(*arguments, **options)

    def _notice_if_closed(self) -> None:
        """uvloop answers a write to a closed socket with a RuntimeError, which aiokafka takes to be fatal."""
        if self._writer and self._writer.is_closing():
            self.close(reason=conn.CloseReason.CONNECTION_BROKEN)


class _TokenLogin(conn.OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        """A broker refuses a token with a status and no error code, which aiokafka takes for a welcome."""
        if payload and b'"status"' in payload:
            raise SaslAuthenticationFailed
        return await super().step(payload)


conn.AIOKafkaConnection = Connection


class KafkaClient(AIOKafkaClient):  # type: ignore[misc]
    """aiokafka's client, which here does not wait out a frozen broker while others can answer."""

    def __init__(self, cluster: Cluster, **options: Any) -> None:
        self._options = client_options(cluster) | options
        super().__init__(**self._options, connections_max_idle_ms=IDLE_SECONDS * 1000)

    async def bootstrap(self) -> None:
        await _of_any_broker(super().bootstrap)

    async def send(self, node: int, request: Any, **options: Any) -> Any:
        async with self.waiting_for(node):
            return await super().send(node, request, **options)

    async def open(self, node: int | None) -> Connection:
        """A connection that it shares with no other request. The caller closes it."""
        if (broker := self.cluster.broker_metadata(node)) is None:
            raise StaleMetadata
        options = {name: value for name, value in self._options.items() if name != "bootstrap_servers"}
        connection = Connection(broker.host, broker.port, **options)
        async with self.waiting_for(node):
            await connection.connect()
        return connection

    @asynccontextmanager
    async def waiting_for(self, node: int | None, seconds: float | None = None) -> AsyncIterator[None]:
        """Raises RequestTimedOutError after `seconds`, or once the cluster has given up on the broker."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            if self.cluster.broker_metadata(node):
                self.force_metadata_update()
                timer = loop.call_later(_SILENCE_SECONDS, check)
            elif not deadline.expired():
                deadline.reschedule(0)

        timer = loop.call_later(_SILENCE_SECONDS, check)
        try:
            async with asyncio.timeout(seconds) as deadline:
                yield
        except TimeoutError:
            raise RequestTimedOutError from None
        finally:
            timer.cancel()

    async def _metadata_update(self, *arguments: Any) -> Any:
        return await _of_any_broker(partial(super()._metadata_update, *arguments))


async def _of_any_broker(ask: Callable[[], Awaitable[Any]]) -> Any:
    """Each attempt takes the brokers in a new random order."""
    for seconds in _PATIENCE_SECONDS:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await ask()
    return await ask()


def client_options(cluster: Cluster) -> dict[str, Any]:
    """The keyword arguments that every aiokafka client takes."""
    transport = "SSL" if cluster.tls else "PLAINTEXT"
    return {
        "bootstrap_servers": list(cluster.brokers),
        "client_id": CLIENT_ID,
        "security_protocol": f"SASL_{transport}" if cluster.sasl else transport,
        "ssl_context": cluster.tls.context() if cluster.tls else None,
        **(_sasl_options(cluster.sasl) if cluster.sasl else {}),
    }


def explain(error: BaseException, cluster: Cluster) -> str:
    """In words that hold no secret."""
    if isinstance(error, InvalidSessionTimeoutError):
        return (
            "the brokers refuse kafka.session_timeout; write one between their group.min.session.timeout.ms "
            "and group.max.session.timeout.ms, which by default are 6s and 30m"
        )
    if isinstance(error, KafkaConnectionError):
        return why_unreachable(cluster)
    return str(error) or type(error).__name__


def why_unreachable(cluster: Cluster) -> str:
    for host, port, _ in collect_hosts(list(cluster.brokers), randomize=False):
        match failures.get((host, port)):
            case ssl.SSLCertVerificationError() as cause:
                return f"{host}:{port} is not trusted ({cause.verify_message}); check tls.ca_file"
            case SaslAuthenticationFailed() | UnsupportedSaslMechanismError() as cause:
                return f"{host}:{port} refuses the login ({type(cause).__name__}); check the sasl settings"
            case NoToken() as cause:
                return str(cause.args[0])
            # In TLS 1.3 the refusal comes after the handshake.
            case KafkaConnectionError(__cause__=ssl.SSLError(reason=alert)) | ssl.SSLError(reason=alert):
                if re.search("ALERT_.*(CERTIFICATE|UNKNOWN_CA)", alert or ""):
                    if cluster.tls and cluster.tls.cert_file:
                        return f"{host}:{port} refuses the client certificate ({alert}); check tls.cert_file"
                    return f"{host}:{port} requires a client certificate; set tls.cert_file and tls.key_file"
    brokers = ", ".join(cluster.brokers)
    return f"no broker answers at {brokers}; check kafka.brokers, and the TLS and SASL settings"


def _sasl_options(sasl: Sasl) -> dict[str, Any]:
    return {
        "sasl_mechanism": "OAUTHBEARER" if sasl.uses_tokens else sasl.mechanism,
        "sasl_plain_username": sasl.username,
        "sasl_plain_password": sasl.password.get_secret_value() if sasl.password is not None else None,
        "sasl_oauth_token_provider": Tokens(sasl) if sasl.uses_tokens else None,
    }
