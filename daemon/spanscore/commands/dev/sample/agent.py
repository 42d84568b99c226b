"""A support agent that only pretends to think, and traces itself with OpenInference's attributes."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from random import Random
from typing import TypeAlias

from opentelemetry.trace import Span, StatusCode, Tracer, use_span

from spanscore.commands.dev.sample import script

Message: TypeAlias = dict[str, str]
"""With OpenInference's keys, such as `role` and `content`."""

_SLOW_SHARE = 0.08


@dataclass
class Conversation:
    model: str
    topics: list[str]
    """Those still to be asked about."""
    id: str = field(default_factory=lambda: f"chat-{uuid.uuid4().hex[:8]}")
    history: list[Message] = field(default_factory=list)


class Agent:
    def __init__(self, tracer: Tracer, random: Random) -> None:
        self._tracer = tracer
        self._random = random
        self._now_ns = 0
        self._order_service = cycle(["up", "down", "up", "stale", *["up"] * 9])

    def take_turn(self, chat: Conversation) -> None:
        """Emits one trace. It begins in the past, so that it can take seconds without a wait."""
        topic = chat.topics.pop()
        question = script.TOPICS[topic].question
        thinking = (
            self._random.uniform(6, 9)
            if self._random.random() < _SLOW_SHARE
            else self._random.uniform(0.4, 2)
        )
        self._now_ns = time.time_ns() - int((thinking + 1) * 1e9)
        with self._span("support_agent", "AGENT", chat, question, seconds=0.01) as span:
            system = {
                "role": "system",
                "content": "\n".join([script.INSTRUCTIONS, *self._retrieve(chat, topic)]),
            }
            chat.history.append({"role": "user", "content": question})
            if script.TOPICS[topic].needs_order:
                self._look_up_order(chat, system)
            reply = self._compose(chat.model, script.TOPICS[topic])
            self._call_model(chat, system, {"content": reply}, thinking)
            span.set_attribute("output.value", reply)

    def _retrieve(self, chat: Conversation, topic: str) -> list[str]:
        found = [topic, self._random.choice([other for other in script.TOPICS if other != topic])]
        with self._span("search_help_centre", "RETRIEVER", chat, script.TOPICS[topic].question, 0.08) as span:
            for rank, name in enumerate(found):
                prefix = f"retrieval.documents.{rank}.document"
                span.set_attribute(f"{prefix}.id", f"help/{name}")
                span.set_attribute(f"{prefix}.content", script.TOPICS[name].article)
                span.set_attribute(f"{prefix}.score", round(self._random.uniform(0.7, 0.95) / (rank + 1), 2))
        return [script.TOPICS[name].article for name in found]

    def _look_up_order(self, chat: Conversation, system: Message) -> None:
        order = {"order": f"LC-{self._random.randrange(10_000, 99_999)}"}
        name, arguments, call_id = str(script.ORDER_TOOL["name"]), json.dumps(order), f"call_{order['order']}"
        call = {"id": call_id, "function.name": name, "function.arguments": arguments}
        self._call_model(chat, system, {f"tool_calls.0.tool_call.{key}": call[key] for key in call}, 0.5)
        service = next(self._order_service)
        result = {
            "up": json.dumps(order | {"status": "packed", "carrier": "Swiftpost", "arrives": "Thursday"}),
            "stale": json.dumps(order | {"status": None}),
            "down": script.GATEWAY_ERROR,
        }[service]
        with self._span(name, "TOOL", chat, arguments, seconds=0.2) as span:
            span.set_attributes({"tool.name": name, "output.value": result})
            if service == "down":
                span.set_status(StatusCode.ERROR, "the order service answered 502")
        chat.history.append({"role": "tool", "content": result, "tool_call_id": call_id})

    def _compose(self, model: str, topic: script.Topic) -> str:
        body = topic.invention if self._random.random() < script.INVENTS[model] else topic.article
        return self._random.choice(script.OPENINGS) + body + self._random.choice(script.CLOSINGS)

    def _call_model(self, chat: Conversation, system: Message, reply: Message, seconds: float) -> None:
        prompt, reply = [system, *chat.history], {"role": "assistant", **reply}
        with self._span("chat", "LLM", chat, json.dumps({"messages": prompt}), seconds) as span:
            span.set_attributes({**_flattened("input", prompt), **_flattened("output", [reply])})
            span.set_attribute("llm.model_name", chat.model)
            span.set_attribute("llm.finish_reason", "stop" if "content" in reply else "tool_calls")
            span.set_attribute("llm.token_count.prompt", len(json.dumps(prompt)) // 4)
            span.set_attribute("llm.token_count.completion", len(json.dumps(reply)) // 4)
            tool = json.dumps({"type": "function", "function": script.ORDER_TOOL})
            span.set_attribute("llm.tools.0.tool.json_schema", tool)
        chat.history.append(reply)

    @contextmanager
    def _span(self, name: str, kind: str, chat: Conversation, given: str, seconds: float) -> Iterator[Span]:
        attributes = {"openinference.span.kind": kind, "session.id": chat.id, "input.value": given}
        span = self._tracer.start_span(name, attributes=attributes, start_time=self._now_ns)
        with use_span(span):
            yield span
        self._now_ns += int(seconds * 1e9)
        span.end(self._now_ns)


def _flattened(side: str, messages: list[Message]) -> dict[str, str]:
    return {
        f"llm.{side}_messages.{index}.message.{key}": value
        for index, message in enumerate(messages)
        for key, value in message.items()
    }
