"""Gets OAUTHBEARER tokens: by the client-credentials grant, or signed for MSK's IAM login."""

import asyncio
import time
from dataclasses import dataclass
from importlib.util import find_spec
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from spanscore.config.kafka import OAuth, Sasl
from spanscore.util.errors import BadInput

_REQUEST_SECONDS = 10
_RENEW_AT = 0.8
"""The share of a token's life after which new connections get a new one."""
_PAUSE_SECONDS = 5
"""After a failure."""
_MSK_SECONDS = 240
"""A token ends with the credentials that signed it, and AWS renews those at least 5 minutes ahead."""


class NoToken(KafkaConnectionError):  # type: ignore[misc]
    """It fails as a connection does, since any other error would end aiokafka's background tasks."""


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60.0


@dataclass
class _Latest:
    """The latest request for a token. Clients share it, since there are many and each retries often."""

    request: "asyncio.Task[_Grant | str]"
    """It gives the reason if it fails."""
    made_at: float

    def is_of_use(self) -> bool:
        if self.request.get_loop() is not asyncio.get_running_loop() or self.request.cancelled():
            return False
        if not self.request.done():
            return True
        grant = self.request.result()
        seconds = grant.expires_in * _RENEW_AT if isinstance(grant, _Grant) else _PAUSE_SECONDS
        return time.time() < self.made_at + seconds


_latest: dict[tuple[object, ...], _Latest] = {}


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, sasl: Sasl) -> None:
        if not sasl.oauth and not find_spec("aws_msk_iam_sasl_signer"):
            raise BadInput("AWS_MSK_IAM needs the extra msk; in spanscore's folder, run pip install '.[msk]'")
        self._sasl = sasl

    async def token(self) -> str:
        oauth = self._sasl.oauth
        key = (
            (oauth.token_url, oauth.client_id, oauth.client_secret, oauth.scope)
            if oauth
            else (self._sasl.region,)
        )
        if key not in _latest or not _latest[key].is_of_use():
            request = _request_grant(oauth) if oauth else asyncio.to_thread(_sign_for_msk, self._sasl.region)
            _latest[key] = _Latest(asyncio.create_task(request), time.time())
        grant = await asyncio.shield(_latest[key].request)
        if isinstance(grant, str):
            raise NoToken(grant)
        return grant.access_token

    def extensions(self) -> dict[str, str]:
        return self._sasl.oauth.extensions if self._sasl.oauth else {}


def _sign_for_msk(region: str | None) -> _Grant | str:
    """With the credentials that every AWS tool would find."""
    from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token

    try:
        token, expires_ms = generate_auth_token(region)
    except Exception as error:  # With no credentials it raises an AttributeError.
        problem = "none were found" if isinstance(error, AttributeError) else type(error).__name__
        return f"AWS gave no credentials for AWS_MSK_IAM ({problem}); check the role, or AWS_PROFILE"
    return _Grant(token, min(expires_ms / 1000 - time.time(), _MSK_SECONDS))


async def _request_grant(oauth: OAuth) -> _Grant | str:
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
                return f"the OAuth token_url answered {response.status}; check sasl.oauth"
            return msgspec.json.decode(await response.read(), type=_Grant, strict=False)
    except (aiohttp.ClientError, TimeoutError, ValueError, msgspec.DecodeError) as error:
        return f"the OAuth token_url gave no token ({type(error).__name__}); check sasl.oauth"
