"""The line to one provider: makes one traced attempt at a case, and says what came of it."""

import asyncio
import time

import structlog
from msgspec.structs import replace

from spanscore.config.judges import Provider
from spanscore.evaluators.judges.attempt import UNBILLED, Attempt, BadAnswer, RequestRefused, Unavailable
from spanscore.evaluators.judges.case import Case
from spanscore.evaluators.judges.client import Client
from spanscore.evaluators.judges.dialects import Reply
from spanscore.evaluators.judges.tracing import CallTracer, context_headers
from spanscore.tasks.scores import Judged
from spanscore.throttle import Throttle
from spanscore_sandbox.results import Failure

log = structlog.get_logger()


class Line:
    def __init__(self, name: str, settings: Provider) -> None:
        self._client = Client(name, settings)
        self._tracer = CallTracer(settings)
        self._complaints = Throttle(per_second=1 / 300, burst=1)

    async def call(self, case: Case) -> Attempt:
        began, tokens = time.monotonic(), None
        try:
            reply = await self._traced(case)
            tokens = reply.tokens
            if reply.problem:
                raise BadAnswer(reply.problem)
            result = case.terms.question.read(reply.answer)
        except Unavailable as failure:
            return Attempt(failure, failure.tokens)
        except BadAnswer as error:
            if self._complaints.allows():
                log.warning("a judge got no usable reply; its error results say why", judge=case.terms.judge)
            result = Judged(error=Failure("judge", str(error)))
            tokens = UNBILLED if isinstance(error, RequestRefused) else tokens
        return Attempt(replace(result, seconds=time.monotonic() - began), tokens)

    async def aclose(self) -> None:
        await self._client.aclose()
        await asyncio.to_thread(self._tracer.close)

    async def _traced(self, case: Case) -> Reply:
        client, question = self._client, case.terms.question
        request = client.dialect.request(client.settings, question, question.prompt(case.texts))
        with self._tracer.call(case.terms.judge, question.model) as span:
            reply = await client.call(request, context_headers(span))
            if reply.model:
                span.set_attribute("gen_ai.response.model", reply.model)
            if reply.tokens:
                span.set_attribute("gen_ai.usage.input_tokens", reply.tokens[0])
                span.set_attribute("gen_ai.usage.output_tokens", reply.tokens[1])
            return reply
