"""Posts to a sink, and says what each kind of answer means for the scores."""

import asyncio
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic import SecretStr
from yarl import URL

from spanscore.config.tls import Tls
from spanscore.sinks.contract import Rejected, TryLater
from spanscore.util.waiting import retry_after

_MAX_ANSWER_SIZE = 2**20
_BAD_DATA = (400, 413, 422)
_ABOUT_THE_CONNECTION = re.compile(
    rb"https (server|port)|plain http|requires (tls|https)|ssl certificate|header.{0,20}too (large|long)",
    re.IGNORECASE,
)
"""How Go, nginx, Apache and Tomcat word a 400 that no change to the data would cure."""
_HINTS = {
    3: "redirects are not followed; write the final URL as the endpoint",
    401: "check the credentials",
    403: "check the credentials",
    404: "check the endpoint's path",
}


@dataclass(frozen=True)
class Answer:
    status: int
    content_type: str
    body: bytes
    retry_after: float

    def require_success(self) -> None:
        said = f"HTTP {self.status}"
        if 200 <= self.status < 300:
            if "protobuf" not in self.content_type and re.match(rb"(\xef\xbb\xbf)?\s*<", self.body):
                raise TryLater(f"{said} with a web page; check the endpoint and the credentials")
        elif self.status == 400 and _ABOUT_THE_CONNECTION.search(self.body):
            raise TryLater(f"{said} about the connection; check https://, the certificates and the headers")
        elif self.status in _BAD_DATA:
            raise Rejected(said)
        else:
            hint = _HINTS.get(self.status) or _HINTS.get(self.status // 100)
            raise TryLater(f"{said}; {hint}" if hint else said, self.retry_after)


class HttpClient:
    def __init__(
        self, endpoint: str, headers: Mapping[str, str | SecretStr], tls: Tls | None, timeout: float
    ) -> None:
        url = URL(endpoint)
        self._url = url.with_user(None)
        self._timeout = timeout
        sent = {"user-agent": f"spanscore/{version('spanscore')}"}
        if url.user or url.password:
            sent["authorization"] = aiohttp.encode_basic_auth(url.user or "", url.password or "")
        for name, value in headers.items():
            sent[name] = value.get_secret_value() if isinstance(value, SecretStr) else value
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls.context() if tls else True),
            headers=sent,
            timeout=aiohttp.ClientTimeout(),
            proxy=_proxy_for(url),
        )

    async def post(self, body: bytes, path: str = "", query: Mapping[str, str] | None = None) -> Answer:
        """`path` continues the endpoint's own."""
        url = self._url.with_path(self._url.path.rstrip("/") + path, keep_query=True) if path else self._url
        try:
            async with (
                asyncio.timeout(self._timeout),
                self._session.post(url, params=query, data=body, allow_redirects=False) as response,
            ):
                wait = retry_after(response.headers)
                return Answer(response.status, response.content_type, await _start_of(response), wait)
        except TimeoutError:
            raise TryLater(f"no answer within {self._timeout:g} s") from None
        except aiohttp.ClientError as error:
            raise TryLater(f"{_cause(error)} at {url.host_port_subcomponent}") from None

    async def aclose(self) -> None:
        await self._session.close()


async def _start_of(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readexactly(_MAX_ANSWER_SIZE)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def _cause(error: aiohttp.ClientError) -> str:
    """The error's own text can quote the URL or the answer."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"untrusted certificate ({getattr(error.certificate_error, 'verify_message', 'invalid')})"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "host not found"
    if isinstance(error, aiohttp.ClientConnectorError) and error.errno:
        return os.strerror(error.errno)
    return type(error).__name__


def _proxy_for(url: URL) -> str | None:
    """aiohttp's own look-up takes a thread for each request, and sends ~/.netrc's passwords too."""
    if url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.host_port_subcomponent or ""):
        return None
    proxy = getproxies().get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
