"""Posts to a sink, and turns each kind of failed response into an error of the sink contract."""

import re
from collections.abc import Mapping

from pydantic import SecretStr

from spanscore.config.tls import Tls
from spanscore.sinks.contract import Crashed, Rejected, TryLater
from spanscore.util.http import HttpResponse, HttpSession, NoResponse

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


class SinkResponse(HttpResponse):
    def raise_for_status(self) -> None:
        said = f"HTTP {self.status}"
        if 200 <= self.status < 300:
            if "protobuf" not in self.content_type and re.match(rb"(\xef\xbb\xbf)?\s*<", self.body):
                raise TryLater(f"{said} with a web page; check the endpoint and the credentials")
        elif self.status == 400 and _ABOUT_THE_CONNECTION.search(self.body):
            raise TryLater(f"{said} about the connection; check https://, the certificates and the headers")
        elif self.status in _BAD_DATA:
            raise Rejected(said)
        elif self.status == 500:
            raise Crashed(said, self.retry_after)
        else:
            hint = _HINTS.get(self.status) or _HINTS.get(self.status // 100)
            raise TryLater(f"{said}; {hint}" if hint else said, self.retry_after)


class HttpClient:
    def __init__(
        self, endpoint: str, headers: Mapping[str, str | SecretStr], tls: Tls | None, timeout: float
    ) -> None:
        self._session = HttpSession(endpoint, headers, timeout, tls.context() if tls else None)

    async def post(self, body: bytes, path: str = "", query: Mapping[str, str] | None = None) -> SinkResponse:
        """`path` is appended to the endpoint's path."""
        url = self._session.url
        url = url.with_path(url.path.rstrip("/") + path, keep_query=True) if path else url
        try:
            return SinkResponse(*await self._session.post(url.extend_query(query), body))
        except NoResponse as error:
            raise TryLater(str(error)) from None

    async def aclose(self) -> None:
        await self._session.aclose()
