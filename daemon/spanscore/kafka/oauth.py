"""Fetches OAUTHBEARER tokens with the client-credentials grant."""

import asyncio
import math
import time
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from spanscore.config.kafka import OAuth

_REQUEST_SECONDS = 10
_RENEW_AT = 0.8
"""The share of a token's life after which new connections get a new one."""
_PAUSE_SECONDS = 5

_refusals: dict[OAuth, tuple[float, str]] = {}
"""When each grant last failed, and why. Every client retries ten times a second, and most are short-lived."""


class NoToken(KafkaConnectionError):  # type: ignore[misc]
    """It fails as a connection does, since any other error would end aiokafka's background tasks."""


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60.0


class ClientCredentials(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, oauth: OAuth) -> None:
        self._oauth = oauth
        self._fetching = asyncio.Lock()
        self._token = ""
        self._renew_at = 0.0

    async def token(self) -> str:
        async with self._fetching:
            if (now := time.time()) >= self._renew_at:
                grant = await _request_sparingly(self._oauth)
                self._token, self._renew_at = grant.access_token, now + grant.expires_in * _RENEW_AT
            return self._token


async def _request_sparingly(oauth: OAuth) -> _Grant:
    failed_at, why = _refusals.get(oauth, (-math.inf, ""))
    if time.monotonic() - failed_at < _PAUSE_SECONDS:
        raise NoToken(why)
    try:
        return await _request_grant(oauth)
    except NoToken as error:
        _refusals[oauth] = time.monotonic(), error.args[0]
        raise


async def _request_grant(oauth: OAuth) -> _Grant:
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
                raise NoToken(f"the OAuth token_url answered {response.status}")
            return msgspec.json.decode(await response.read(), type=_Grant, strict=False)
    except (aiohttp.ClientError, TimeoutError, ValueError, msgspec.DecodeError) as error:
        raise NoToken(f"the OAuth token_url gave no token ({type(error).__name__})") from None
