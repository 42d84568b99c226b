"""Connects aiokafka's clients to a configured cluster."""

import asyncio
import ssl
from typing import Any

from aiokafka import conn
from aiokafka.conn import collect_hosts
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)

from spanscore.config.kafka import Cluster, Sasl
from spanscore.kafka.oauth import ClientCredentials, NoToken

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

    def _send_sasl_token(self, *arguments: Any, **options: Any) -> Any:
        self._notice_if_closed()
        return super()._send_sasl_token(*arguments, **options)

    def _notice_if_closed(self) -> None:
        """uvloop answers a write to a closed socket with a RuntimeError, which aiokafka takes to be fatal."""
        if self._writer and self._writer.is_closing():
            self.close(reason=conn.CloseReason.CONNECTION_BROKEN)


conn.AIOKafkaConnection = Connection


def client_options(cluster: Cluster) -> dict[str, Any]:
    """The keyword arguments that every aiokafka client takes."""
    transport = "SSL" if cluster.tls else "PLAINTEXT"
    return {
        "bootstrap_servers": list(cluster.brokers),
        "client_id": "spanscore",
        "security_protocol": f"SASL_{transport}" if cluster.sasl else transport,
        "ssl_context": cluster.tls.context() if cluster.tls else None,
        **(_sasl_options(cluster.sasl) if cluster.sasl else {}),
    }


def explain(error: BaseException, cluster: Cluster) -> str:
    """In words that hold no secret."""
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
                return f"{cause.args[0]}; check sasl.oauth"
    brokers = ", ".join(cluster.brokers)
    return f"no broker answers at {brokers}; check kafka.brokers, and the TLS and SASL settings"


def _sasl_options(sasl: Sasl) -> dict[str, Any]:
    return {
        "sasl_mechanism": sasl.mechanism,
        "sasl_plain_username": sasl.username,
        "sasl_plain_password": sasl.password.get_secret_value() if sasl.password is not None else None,
        "sasl_oauth_token_provider": ClientCredentials(sasl.oauth) if sasl.oauth else None,
    }
