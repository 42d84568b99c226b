"""A stand-in for an LLM provider on loopback. It speaks the OpenAI and Anthropic APIs, and counts calls."""

import asyncio
import json
import threading
import time
from collections import deque
from dataclasses import dataclass, field

from aiohttp import web

from spanscore.util.http import HttpResponse, HttpSession, retry_after


@dataclass
class Answer:
    verdict: object = None
    """What the model says: text, or anything to be sent as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    stop: str | None = None
    refusal: str | None = None
    body: str | None = None
    """Sent instead of a reply in the API's form."""
    held_until: threading.Event | None = None
    seconds: float = 0.0


@dataclass
class Call:
    path: str
    headers: dict
    body: dict
    at: float = field(default_factory=lambda: time.monotonic())

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]


GOOD = Answer({"explanation": "It is fine.", "label": "good"})
TOKENS = (100, 20)


class Provider:
    """`default` and each scripted answer is an Answer, or a function from a Call to one."""

    def __init__(self, tls=None):
        self.default, self.calls, self._tls = GOOD, [], tls
        self.in_flight = self.most_in_flight = 0
        self._script = deque()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def script(self, *answers):
        self._script.extend(answers)

    def settings(self, **more):
        return {"api": "openai", "base_url": self.url, "api_key": "key-8675309"} | more

    async def _start(self):
        app = web.Application()
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048, ssl_context=self._tls).start()
        self.url = f"http{'s' if self._tls else ''}://127.0.0.1:{self._runner.addresses[0][1]}"

    def without_sockets(self, monkeypatch):
        """Answers in the caller's own loop, for tests on a fake clock. It need not be entered."""

        async def post(_session, url, body, headers):
            answer, text = await self._answer(Call(url.path_qs, headers, json.loads(body)))
            wait = retry_after({name.lower(): value for name, value in answer.headers.items()})
            return HttpResponse(answer.status, "application/json", text.encode(), wait)

        self._loop.close()
        self.url = "http://127.0.0.1:9"
        monkeypatch.setattr(HttpSession, "post", post)
        return self

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        answer, text = await self._answer(Call(request.raw_path, headers, await request.json()))
        return web.Response(
            text=text, status=answer.status, headers=answer.headers, content_type="application/json"
        )

    async def _answer(self, call):
        self.calls.append(call)
        answer = self._script.popleft() if self._script else self.default
        answer = answer(call) if callable(answer) else answer
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(answer.seconds)
            while answer.held_until and not answer.held_until.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        finally:
            self.in_flight -= 1
        shape = _anthropic if call.path.endswith("/messages") else _openai
        return answer, json.dumps(shape(call, answer)) if answer.body is None else answer.body


def _openai(call, answer):
    said = answer.verdict if isinstance(answer.verdict, str) else json.dumps(answer.verdict)
    message = {"role": "assistant", "content": said, "refusal": answer.refusal}
    if "tools" in call.body:
        message |= {"content": None, "tool_calls": [{"type": "function", "function": {"arguments": said}}]}
    return {
        "model": "stand-in",
        "choices": [{"index": 0, "message": message, "finish_reason": answer.stop or "stop"}],
        "usage": {"prompt_tokens": TOKENS[0], "completion_tokens": 1, "total_tokens": sum(TOKENS)},
    }


def _anthropic(call, answer):
    called = [{"type": "text", "text": "Let me see."}, {"type": "tool_use", "input": answer.verdict}]
    said = [{"type": "thinking"}, {"type": "text", "text": json.dumps(answer.verdict)}]
    return {
        "model": "stand-in",
        "content": called if "tools" in call.body else said,
        "stop_reason": answer.stop or "end_turn",
        "usage": {"input_tokens": 1, "cache_read_input_tokens": TOKENS[0] - 1, "output_tokens": TOKENS[1]},
    }


async def ask(evaluator, output="Hello"):
    (outcome,) = (await evaluator.evaluate([{"output": output}])).outcomes
    return outcome[0]


def error(status, message, *, headers=None, **fields):
    return Answer(
        status=status, headers=headers or {}, body=json.dumps({"error": {"message": message, **fields}})
    )


def judge(**settings):
    """An evaluator's settings, for a judge on the provider `main`."""
    usual = {"provider": "main", "model": "m", "template": "Is it good? {output}", "budget": "unlimited"}
    merged = usual | {"choices": {"good": 1, "bad": 0}} | settings
    return {"judge": {key: value for key, value in merged.items() if value is not None}}
