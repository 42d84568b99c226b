"""Posts bytes to one endpoint. It follows no redirect, and its errors quote no URL, header or body."""

import asyncio
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from ssl import SSLContext
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic import SecretStr
from yarl import URL

_MAX_BODY_SIZE = 2**22


class HttpResponse(NamedTuple):
    status: int
    content_type: str
    body: bytes
    retry_after: float


class NoResponse(Exception):
    def __init__(self, reason: str, *, may_have_arrived: bool) -> None:
        super().__init__(reason)
        self.may_have_arrived = may_have_arrived


class HttpSession:
    """A connection pool for one endpoint, with no limit of its own on requests under way."""

    def __init__(
        self,
        endpoint: str,
        headers: Mapping[str, str | SecretStr],
        timeout: float,
        tls: SSLContext | None = None,
        *,
        reads_all_proxy: bool = False,
    ) -> None:
        url = URL(endpoint)
        self.url = url.with_user(None)
        self._timeout = timeout
        sent = {"user-agent": f"spanscore/{version('spanscore')}"}
        if url.user or url.password:
            sent["authorization"] = aiohttp.encode_basic_auth(url.user or "", url.password or "")
        for name, value in headers.items():
            sent[name] = value.get_secret_value() if isinstance(value, SecretStr) else value
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls or True, limit=0),
            headers=sent,
            timeout=aiohttp.ClientTimeout(),
            proxy=_proxy_for(url, reads_all_proxy),
        )

    async def post(self, url: URL, body: bytes, headers: Mapping[str, str] | None = None) -> HttpResponse:
        """`url` is `self.url`, with any other path and query. Raises NoResponse."""
        try:
            async with (
                asyncio.timeout(self._timeout),
                self._session.post(url, data=body, headers=headers, allow_redirects=False) as response,
            ):
                wait = retry_after(response.headers)
                return HttpResponse(response.status, response.content_type, await _start_of(response), wait)
        except TimeoutError:
            raise NoResponse(f"no answer within {self._timeout:g} s", may_have_arrived=True) from None
        except aiohttp.ClientError as error:
            was_sent = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError)
            reason = f"{_cause(error)} at {url.host_port_subcomponent}"
            raise NoResponse(reason, may_have_arrived=was_sent) from None

    async def aclose(self) -> None:
        await self._session.close()


def origin_of(url: str) -> tuple[object, ...]:
    parsed = URL(url)
    return parsed.scheme, parsed.host, parsed.port


def retry_after(headers: Mapping[str, str]) -> float:
    """How many seconds a server asks us to wait. The header holds a number of them, or a date."""
    written = headers.get("retry-after", "0")
    with suppress(ValueError):
        return max(0.0, float(written))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(written).timestamp() - time.time())
    return 0.0


async def _start_of(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readexactly(_MAX_BODY_SIZE)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def _cause(error: aiohttp.ClientError) -> str:
    """Names the cause in our own words, since the error's text can quote the URL or the response."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"untrusted certificate ({getattr(error.certificate_error, 'verify_message', 'invalid')})"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "host not found"
    if isinstance(error, aiohttp.ClientConnectorError) and error.errno:
        return os.strerror(error.errno)
    return type(error).__name__


def _proxy_for(url: URL, reads_all_proxy: bool) -> str | None:
    """The environment's proxy. aiohttp's own look-up takes a thread per request, and reads ~/.netrc too."""
    if url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.host_port_subcomponent or ""):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or (proxies.get("all") if reads_all_proxy else None)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
