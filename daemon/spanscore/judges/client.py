"""Makes one attempt at a call to a provider."""

import os
import time
from dataclasses import dataclass

import msgspec
import structlog
from msgspec.structs import replace

from spanscore.config.judges import Provider
from spanscore.config.sinks import check_url
from spanscore.judges.dialects import CUT_OFF, DIALECTS, Dialect, JudgeReply
from spanscore.judges.failures import UNBILLED, BadAnswer, RequestRefused, Tokens, Unavailable, failure_of
from spanscore.judges.question import without_thinking
from spanscore.judges.request import JudgeRequest
from spanscore.judges.tracing import CallTracer
from spanscore.tasks.scores import Judged
from spanscore.util.errors import BadInput
from spanscore.util.http import HttpSession, NoResponse, origin_of
from spanscore.util.waiting import Throttle
from spanscore_sandbox.results import Failure

_SHORTEST_SECRET = 6
"""Masking a header's value such as `1` would garble every message."""

log = structlog.get_logger()


@dataclass(frozen=True)
class Attempt:
    result: Judged | Unavailable
    tokens: Tokens
    was_refused: bool = False
    was_cut_off_thinking: bool = False

    @property
    def kind(self) -> str:
        if isinstance(self.result, Unavailable):
            return "unavailable"
        return "bad_answer" if self.result.error else "answered"


class ProviderClient:
    def __init__(self, name: str, settings: Provider) -> None:
        self._dialect = dialect = DIALECTS[settings.api]
        url, key = _credentials(name, settings, dialect)
        self._settings = settings.model_copy(update={"base_url": url})
        secret = {dialect.key_header[0]: dialect.key_header[1] + key} if key else {}
        secret |= {name: value.get_secret_value() for name, value in settings.headers.items()}
        words = [word for value in secret.values() for word in value.split()[-1:]]
        self._secrets = [word for word in words if len(word) >= _SHORTEST_SECRET]
        self._tracer = CallTracer(settings.export_spans, dialect.genai_name)
        headers = {"content-type": "application/json", "accept": "application/json", **dialect.headers}
        self._http = HttpSession(url, headers | secret, settings.timeout, reads_all_proxy=True)
        self._complaints = Throttle(per_second=1 / 300, burst=1)

    async def call(self, request: JudgeRequest) -> Attempt:
        began, reply, was_refused = time.monotonic(), None, False
        try:
            with self._tracer.call(request.config.judge, request.config.question.model) as span:
                reply = span.reply = await self._post(request, span.traceparent)
            if reply.problem:
                raise BadAnswer(reply.problem)
            result = request.config.question.read(reply.answer)
        except Unavailable as failure:
            return Attempt(failure, failure.tokens)
        except BadAnswer as error:
            result = Judged(error=Failure("judge", str(error)))
            was_refused = isinstance(error, RequestRefused)
            if self._complaints.allows():
                log.warning("a judge got no usable reply; its errors say why", judge=request.config.judge)
        tokens = reply.tokens if reply else UNBILLED if was_refused else None
        result = replace(result, seconds=time.monotonic() - began, usage=request.config.usage(tokens))
        return Attempt(result, tokens, was_refused, reply is not None and _was_cut_off_thinking(reply))

    async def aclose(self) -> None:
        await self._http.aclose()
        await self._tracer.aclose()

    async def _post(self, request: JudgeRequest, traceparent: str) -> JudgeReply:
        dialect, settings, question = self._dialect, self._settings, request.config.question
        url = dialect.url(self._http.url, settings, question.model)
        body = msgspec.json.encode(dialect.request(settings, question, question.prompt(request.texts)))
        try:
            response = await self._http.post(url, body, {"traceparent": traceparent})
            reply = dialect.reply(response.body) if 200 <= response.status < 300 else None
        except NoResponse as error:
            raise Unavailable(str(error), None if error.may_have_arrived else UNBILLED) from None
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise BadAnswer(f"what came back is not a reply of the {settings.api} API") from None
        if reply is None:
            raise failure_of(response, self._secrets)
        return reply


def _was_cut_off_thinking(reply: JudgeReply) -> bool:
    """Whether reasoning used up the output tokens. An empty reply counts, as not all providers say so."""
    text = reply.answer if isinstance(reply.answer, str) else ""
    has_thought = reply.has_thought or not text.strip() or without_thinking(text) != text
    return reply.problem == CUT_OFF and has_thought


def _credentials(name: str, settings: Provider, dialect: Dialect) -> tuple[str, str | None]:
    """The environment's key goes only to the host that the environment names, or else to the API's own."""
    usual_url = os.environ.get(dialect.url_variable, "").strip() or dialect.own_url
    if not (url := settings.base_url or usual_url):
        raise BadInput(f"providers.{name}.base_url is missing; write https://RESOURCE.openai.azure.com")
    if not (origin := _origin(url)):
        raise BadInput(f"{dialect.url_variable} is not usable; write a URL that starts with https://")
    if settings.api_key:
        return url, settings.api_key.get_secret_value()
    key = os.environ.get(dialect.key_variable, "").strip() if origin == _origin(usual_url) else None
    if key and not (key.isascii() and key.isprintable()):
        raise BadInput(f"{dialect.key_variable} is not usable; write it on one line, in ASCII")
    if not key and not settings.headers and (dialect.own_url is None or origin == _origin(dialect.own_url)):
        raise BadInput(f'providers.{name}.api_key is missing; write api_key: "${{{dialect.key_variable}}}"')
    return url, key


def _origin(url: str | None) -> tuple[object, ...] | None:
    try:
        return origin_of(check_url(url or ""))
    except ValueError:
        return None
