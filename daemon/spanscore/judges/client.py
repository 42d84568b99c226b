"""Makes one attempt at a call, through the provider's own SDK."""

import asyncio
import os
import re
import time
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec
import structlog
from msgspec.structs import replace

from spanscore.config.judges import Provider
from spanscore.judges.attempt import UNBILLED, Attempt, BadAnswer, RequestRefused, Unavailable
from spanscore.judges.dialects import DIALECTS, JudgeReply
from spanscore.judges.request import JudgeRequest
from spanscore.judges.tracing import CallTracer, context_headers, hidden_from_libraries
from spanscore.tasks.scores import Judged
from spanscore.util.errors import BadInput
from spanscore.util.waiting import Throttle, retry_after
from spanscore_sandbox.results import Failure

_ABOUT_THE_REQUEST = (400, 413, 422)
_OVERLOADED = (429, 503, 529)
_ABOUT_THE_MODEL = re.compile("model|deployment", re.IGNORECASE)
_ABOUT_THE_ACCOUNT = re.compile("credit balance|usage limits|on_hold|billing|API key not valid")
"""Some providers report these as bad requests."""
_FIXES = {400: "; check the account", 401: "; check api_key", 403: "; check api_key", 404: "; check base_url"}


class _Api(NamedTuple):
    sdk: str
    client: str
    key_variable: str
    url_variable: str
    own_url: str | None


_APIS = {
    "openai": _Api("openai", "AsyncOpenAI", "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "azure": _Api("openai", "AsyncAzureOpenAI", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", None),
    "anthropic": _Api(
        "anthropic", "AsyncAnthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com"
    ),
}


class Client:
    def __init__(self, name: str, settings: Provider) -> None:
        api = _APIS[settings.api]
        url, key = _credentials(name, settings, api)
        self.settings = settings.model_copy(update={"base_url": url})
        self.dialect = DIALECTS[settings.api]
        self._sdk = import_module(api.sdk)
        headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self._secrets = [word for text in [key or "", *headers.values()] for word in text.split()[-1:]]
        # The SDKs insist on a key, so where there is none its header is left out of each request.
        key_headers = () if key else ("Authorization", "api-key", "X-Api-Key")
        self._omitted = {name: self._sdk.omit for name in key_headers if name.lower() not in headers}
        place = {"azure_endpoint": url, "api_version": settings.api_version} if api.own_url is None else {}
        limits = type(self._sdk.DEFAULT_CONNECTION_LIMITS)(max_connections=settings.concurrency)
        with hidden_from_libraries("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_"):
            self._client = getattr(self._sdk, api.client)(
                **(place or {"base_url": url}),
                api_key=key or "none",
                max_retries=0,  # Each attempt has to pass the budget.
                timeout=None,
                default_headers=headers,
                http_client=self._sdk.DefaultAioHttpClient(limits=limits, follow_redirects=False),
            )

    async def call(self, request: dict[str, Any], headers: dict[str, str]) -> JudgeReply:
        try:
            async with asyncio.timeout(self.settings.timeout):
                # The SDK's typed methods spend several times the call's CPU on converting models.
                body = await self._client.post(
                    self.dialect.path,
                    body=request,
                    cast_to=bytes,
                    options={"headers": self._omitted | headers},
                )
            return self.dialect.reply(body)
        except self._sdk.APIStatusError as error:
            raise self._refusal(error) from None
        except TimeoutError:
            raise Unavailable(f"no reply in {self.settings.timeout:g} s", None) from None
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise BadAnswer(f"what came back is not a reply of the {self.settings.api} API") from None
        except Exception as error:  # The SDKs let some of their transport's errors through.
            causes = list(_causes(error))
            never_sent = any(isinstance(cause, aiohttp.ClientConnectorError) for cause in causes)
            reason = f"the connection failed ({type(causes[-1]).__name__})"
            raise Unavailable(reason, UNBILLED if never_sent else None) from None

    async def aclose(self) -> None:
        await self._client.close()

    def _refusal(self, error: Any) -> Exception:
        status, said = error.status_code, str(error.body)
        # Waiting for a model that does not exist would hold up the provider's other judges.
        is_about_request = status in _ABOUT_THE_REQUEST or (status == 404 and _ABOUT_THE_MODEL.search(said))
        if is_about_request and not _ABOUT_THE_ACCOUNT.search(said):
            for secret in self._secrets:
                said = said.replace(secret, "[secret]")
            return RequestRefused(f"the provider refused the request: {said:.300}")
        return Unavailable(
            f"HTTP {status}{_FIXES.get(status, '')}",
            UNBILLED if status < 500 or status in _OVERLOADED else None,
            wait=retry_after(error.response.headers),
            is_overload=status in _OVERLOADED,
        )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _credentials(name: str, settings: Provider, api: _Api) -> tuple[str, str | None]:
    """The environment's key goes only to the host that the environment names, or else to the API's own."""
    usual_url = os.environ.get(api.url_variable) or api.own_url
    if not (url := settings.base_url or usual_url):
        raise BadInput(f"providers.{name}.base_url is missing; write https://RESOURCE.openai.azure.com")
    if settings.api_key:
        return url, settings.api_key.get_secret_value()
    key = os.environ.get(api.key_variable) if _host(url) == _host(usual_url) else None
    if not key and not settings.headers and (api.own_url is None or _host(url) == _host(api.own_url)):
        raise BadInput(f'providers.{name}.api_key is missing; write api_key: "${{{api.key_variable}}}"')
    return url, key


def _host(url: str | None) -> tuple[str, str]:
    return urlsplit(url or "")[:2]


log = structlog.get_logger()


class ProviderClient:
    def __init__(self, name: str, settings: Provider) -> None:
        self._client = Client(name, settings)
        self._tracer = CallTracer(settings)
        self._complaints = Throttle(per_second=1 / 300, burst=1)

    async def call(self, request: JudgeRequest) -> Attempt:
        began, tokens = time.monotonic(), None
        try:
            reply = await self._traced(request)
            tokens = reply.tokens
            if reply.problem:
                raise BadAnswer(reply.problem)
            result = request.config.question.read(reply.answer)
        except Unavailable as failure:
            return Attempt(failure, failure.tokens)
        except BadAnswer as error:
            if self._complaints.allows():
                log.warning(
                    "a judge got no usable reply; its error results say why", judge=request.config.judge
                )
            result = Judged(error=Failure("judge", str(error)))
            tokens = UNBILLED if isinstance(error, RequestRefused) else tokens
        return Attempt(replace(result, seconds=time.monotonic() - began), tokens)

    async def aclose(self) -> None:
        await self._client.aclose()
        await asyncio.to_thread(self._tracer.close)

    async def _traced(self, request: JudgeRequest) -> JudgeReply:
        client, question = self._client, request.config.question
        body = client.dialect.request(client.settings, question, question.prompt(request.texts))
        with self._tracer.call(request.config.judge, question.model) as span:
            reply = await client.call(body, context_headers(span))
            if reply.model:
                span.set_attribute("gen_ai.response.model", reply.model)
            if reply.tokens:
                span.set_attribute("gen_ai.usage.input_tokens", reply.tokens[0])
                span.set_attribute("gen_ai.usage.output_tokens", reply.tokens[1])
            return reply
