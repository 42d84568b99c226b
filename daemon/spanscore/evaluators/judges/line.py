"""The line to one provider: makes one traced attempt at a case, and says what came of it."""

import asyncio
from dataclasses import dataclass

from spanscore.config.judges import Provider
from spanscore.evaluators.judges.case import Case
from spanscore.evaluators.judges.client import Client, Unavailable
from spanscore.evaluators.judges.dialects import Reply
from spanscore.evaluators.judges.question import BadAnswer
from spanscore.evaluators.judges.tracing import CallTracer, context_headers
from spanscore.tasks.scores import Judged
from spanscore_sandbox.results import Failure


@dataclass(frozen=True)
class Attempt:
    result: Judged | None
    """None if the provider was unavailable."""
    tokens: tuple[int, int] | None
    """None if what was billed is unknown."""
    trouble: str = ""
    wait: float = 0.0

    @property
    def kind(self) -> str:
        return "unavailable" if self.result is None else "bad_answer" if self.result.error else "answered"


class Line:
    def __init__(self, name: str, settings: Provider) -> None:
        self._client = Client(name, settings)
        self._tracer = CallTracer(settings)

    async def call(self, case: Case) -> Attempt:
        tokens = None
        try:
            reply = await self._traced(case)
            tokens = reply.tokens
            if reply.problem:
                raise BadAnswer(reply.problem)
            return Attempt(case.terms.question.read(reply.answer), tokens)
        except BadAnswer as error:
            return Attempt(Judged(error=Failure("judge", str(error))), tokens)
        except Unavailable as error:
            return Attempt(None, None if error.may_be_billed else (0, 0), str(error), error.wait)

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
