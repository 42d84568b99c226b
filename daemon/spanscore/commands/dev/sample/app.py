"""The sample app: sends a support agent's traces to the URL in its argument until its standard input ends."""

import select
import sys
from collections.abc import Iterator
from random import Random

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from spanscore.commands.dev.sample import script
from spanscore.commands.dev.sample.agent import Agent, Conversation

_SEED = 7
"""Every run tells the same story, and its first turns already hold a bad result and an error."""
_FIRST_TURNS = 480
"""Sent at once, so that there are enough conversations to tell the two models apart."""
_OPEN_CONVERSATIONS = 3
_PAUSE_SECONDS = (0.2, 0.7)


def main(url: str) -> None:
    provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
    exporter = OTLPSpanExporter(f"{url}/v1/traces")
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=200))
    random = Random(_SEED)
    agent = Agent(provider.get_tracer("larkspur.support"), random)
    for turn, chat in enumerate(customers(random), start=1):
        agent.take_turn(chat)
        if turn >= _FIRST_TURNS and _input_ends_within(random.uniform(*_PAUSE_SECONDS)):
            break
    provider.shutdown()


def customers(random: Random) -> Iterator[Conversation]:
    """Whose turn it is, among a few conversations that overlap."""
    chats: list[Conversation] = []
    while True:
        chats = [chat for chat in chats if chat.topics]
        while len(chats) < _OPEN_CONVERSATIONS:
            topics = random.sample(list(script.TOPICS), random.randint(2, 4))
            chats.append(Conversation(random.choice(list(script.INVENTS)), topics))
        yield random.choice(chats)


def _input_ends_within(seconds: float) -> bool:
    return bool(select.select([sys.stdin], [], [], seconds)[0])


if __name__ == "__main__":
    main(sys.argv[1])
