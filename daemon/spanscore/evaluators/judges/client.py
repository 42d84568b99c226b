"""Makes one attempt at a call, through the provider's own SDK."""

import asyncio
import os
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from spanscore.config.judges import Provider
from spanscore.errors import BadInput
from spanscore.evaluators.judges.dialects import DIALECTS, Reply
from spanscore.evaluators.judges.environment import hidden_from_libraries
from spanscore.evaluators.judges.question import BadAnswer
from spanscore.retry_after import retry_after

_ABOUT_THE_REQUEST = (400, 413, 422)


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


class Unavailable(Exception):
    """The same call may succeed later. The reason is logged, so it holds nothing that the provider said."""

    def __init__(self, reason: str, *, wait: float = 0.0, may_be_billed: bool = False) -> None:
        super().__init__(reason)
        self.wait = wait
        self.may_be_billed = may_be_billed


class Client:
    def __init__(self, name: str, settings: Provider) -> None:
        api = _APIS[settings.api]
        url, key = _credentials(name, settings, api)
        self.settings = settings.model_copy(update={"base_url": url})
        self.dialect = DIALECTS[settings.api]
        self._sdk = import_module(api.sdk)
        self._key = key
        place = {"azure_endpoint": url, "api_version": settings.api_version} if api.own_url is None else {}
        limits = type(self._sdk.DEFAULT_CONNECTION_LIMITS)(max_connections=settings.concurrency)
        with hidden_from_libraries("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_"):
            self._client = getattr(self._sdk, api.client)(
                **(place or {"base_url": url}),
                api_key=key or "none",
                max_retries=0,  # Each attempt has to pass the budget.
                timeout=None,
                default_headers={name: value.get_secret_value() for name, value in settings.headers.items()},
                http_client=self._sdk.DefaultAioHttpClient(limits=limits, follow_redirects=False),
            )

    async def call(self, request: dict[str, Any], headers: dict[str, str]) -> Reply:
        try:
            async with asyncio.timeout(self.settings.timeout):
                # The SDK's typed methods spend several times the call's CPU on converting models.
                body = await self._client.post(
                    self.dialect.path, body=request, cast_to=bytes, options={"headers": headers}
                )
            return self.dialect.reply(body)
        except self._sdk.APIStatusError as error:
            raise self._refusal(error) from None
        except TimeoutError:
            raise Unavailable(f"no reply in {self.settings.timeout:g} s", may_be_billed=True) from None
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise BadAnswer(f"what came back is not a reply of the {self.settings.api} API") from None
        except Exception as error:  # The SDKs let some of their transport's errors through.
            cause = type(error.__cause__ or error).__name__
            raise Unavailable(
                f"the connection failed ({cause})", may_be_billed="Connect" not in cause
            ) from None

    async def aclose(self) -> None:
        await self._client.close()

    def _refusal(self, error: Any) -> Exception:
        status, said = error.status_code, str(error.message)
        # Anthropic reports an empty account as a bad request.
        if status in _ABOUT_THE_REQUEST and "credit balance" not in said:
            said = said.replace(self._key, "[key]") if self._key else said
            return BadAnswer(f"the provider refused the request: {said:.300}")
        fix = {401: "; check api_key", 403: "; check api_key", 404: "; check base_url and the model"}
        return Unavailable(f"HTTP {status}{fix.get(status, '')}", wait=retry_after(error.response.headers))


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
