"""Connects aiokafka's clients to a configured cluster."""

import asyncio
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote_plus

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.errors import KafkaConnectionError, ProducerClosed

from spanscore.config.kafka import Cluster, OAuth, Sasl

_REQUEST_SECONDS = 10
_RENEW_AT = 0.8
"""The share of a token's life after which new connections get a new one."""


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


def make_producer(cluster: Cluster, **options: Any) -> AIOKafkaProducer:
    """A producer, not yet started, whose sends fail with a KafkaError once the broker is silent for 10 s.

    It is not idempotent: that mode retries without a deadline, so an outage would go unreported, and it
    never renews its sequence numbers, so one refused batch can block a partition for good.
    """
    defaults = {
        "acks": "all",
        "request_timeout_ms": _REQUEST_SECONDS * 1000,
        "max_request_size": 2**26,  # The topic's own limit decides.
    }
    return AIOKafkaProducer(**client_options(cluster) | defaults | options)


async def abandon_producer(producer: AIOKafkaProducer) -> None:
    """Closes a producer at once. Its own `stop` first waits for unsent records, broker or no broker."""
    producer._message_accumulator.fail_all(ProducerClosed())  # aiokafka has no public way to give up.
    sender = producer._sender.sender_task
    while sender and not sender.done():  # The first cancellation only makes it wait for its requests.
        sender.cancel()
        await asyncio.sleep(0)
    await producer.stop()


def _unless_closed(send: Callable[..., Any]) -> Callable[..., Any]:
    """uvloop answers a write to a closed socket with a RuntimeError, which aiokafka takes to be fatal."""

    def checked(connection: AIOKafkaConnection, *arguments: Any, **options: Any) -> Any:
        if connection._writer and connection._writer.is_closing():
            connection.close(reason=CloseReason.CONNECTION_BROKEN)  # So `send` reports a lost connection.
        return send(connection, *arguments, **options)

    return checked


AIOKafkaConnection.send = _unless_closed(AIOKafkaConnection.send)
AIOKafkaConnection._send_sasl_token = _unless_closed(AIOKafkaConnection._send_sasl_token)


def _sasl_options(sasl: Sasl) -> dict[str, Any]:
    return {
        "sasl_mechanism": sasl.mechanism,
        "sasl_plain_username": sasl.username,
        "sasl_plain_password": sasl.password.get_secret_value() if sasl.password is not None else None,
        "sasl_oauth_token_provider": _ClientCredentials(sasl.oauth) if sasl.oauth else None,
    }


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60.0


class _ClientCredentials(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, oauth: OAuth) -> None:
        self._oauth = oauth
        self._fetching = asyncio.Lock()
        self._token = ""
        self._renew_at = 0.0

    async def token(self) -> str:
        async with self._fetching:
            if (now := time.time()) >= self._renew_at:
                grant = await _request_grant(self._oauth)
                self._token, self._renew_at = grant.access_token, now + grant.expires_in * _RENEW_AT
            return self._token


async def _request_grant(oauth: OAuth) -> _Grant:
    """Fails as a connection does, since any other error would end aiokafka's background tasks."""
    import aiohttp

    form = {"grant_type": "client_credentials"} | ({"scope": oauth.scope} if oauth.scope else {})
    login = aiohttp.encode_basic_auth(
        quote_plus(oauth.client_id), quote_plus(oauth.client_secret.get_secret_value())
    )
    try:
        async with (
            aiohttp.ClientSession(headers={"authorization": login}, trust_env=True) as session,
            asyncio.timeout(_REQUEST_SECONDS),
            session.post(oauth.token_url, data=form, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise KafkaConnectionError(f"the OAuth token_url answered {response.status}")
            return msgspec.json.decode(await response.read(), type=_Grant, strict=False)
    except (aiohttp.ClientError, TimeoutError, ValueError, msgspec.DecodeError) as error:
        raise KafkaConnectionError(f"the OAuth token_url gave no token ({type(error).__name__})") from None
