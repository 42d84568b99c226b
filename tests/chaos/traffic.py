"""Small spans as untidy as real ones: scattered over partitions, out of order, repeated, late and lost."""

import random
import time
from collections import defaultdict
from dataclasses import dataclass

from confluent_kafka import Producer
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.judges.teaching import cases
from tests.support.otlp import START_NS, key_values, make_log, make_logs_request, make_request

_PARTITIONS = {"spans": 6, "logs": 2}
TICK_SECONDS = 0.25
_TICKS_IN_A_BACKLOG = 400
_SPANS_IN_A_RECORD = 50
_SPAN_BYTES = 200
_LATE_TICKS = 30


def poison(rng):
    """A record that is not an OTLP request."""
    whole = make_request([Span(trace_id=rng.randbytes(16), span_id=rng.randbytes(8), name="cut short")])
    return rng.choice(
        [b"\xff" + rng.randbytes(200), whole[:-5], b'{"resourceSpans": [{', b'{"a":' * 5000, b"not a span"]
    )


class Traffic:
    """Endless, and the same every time."""

    def __init__(self, spans_per_tick, padding=0):
        self.spans = 0
        self._rng = random.Random(0)
        self._spans_per_tick = spans_per_tick
        self._tick = self._made = 0
        self._due = {kind: defaultdict(list) for kind in _PARTITIONS}
        self._replies = [text for text, _ in cases(1000, seed=1)]
        self._call = key_values({"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"})
        step = {"openinference.span.kind": "TOOL", "tool.name": "search", "output.value": "x" * (1 + padding)}
        self._step = key_values(step)

    def tick(self):
        """The next records as (kind of topic, partition, value, whether it is poison)."""
        rng = self._rng
        self._tick += 1
        while self._made < self._tick * self._spans_per_tick:
            self._add_trace()
        self.spans += len(self._due["spans"][self._tick])
        for kind, request in [("spans", make_request), ("logs", make_logs_request)]:
            rng.shuffle(due := self._due[kind].pop(self._tick, []))
            for at in range(0, len(due), _SPANS_IN_A_RECORD):
                yield (
                    kind,
                    rng.randrange(_PARTITIONS[kind]),
                    request(due[at : at + _SPANS_IN_A_RECORD]),
                    False,
                )
        if rng.random() < 0.1:
            yield "spans", rng.randrange(_PARTITIONS["spans"]), poison(rng), True

    def _add_trace(self):
        rng, start = self._rng, START_NS + self._made * 1000
        shared = {
            "trace_id": rng.randbytes(16),
            "start_time_unix_nano": start,
            "end_time_unix_nano": start + 999,
        }
        # Sessions come and go, and some pause for long enough to be scored as two stretches.
        session = (self._made + rng.randrange(40 * self._spans_per_tick)) // 25
        said = {
            "input.value": f"q{self._made}",
            "output.value": f"{rng.choice(self._replies)} a{self._made}",
            "session.id": f"s{session}",
        }
        said["openinference.span.kind"] = "AGENT"
        root = Span(span_id=rng.randbytes(8), name="turn", attributes=key_values(said), **shared)
        call, *steps = (
            Span(name="step", attributes=self._step if n else self._call, span_id=rng.randbytes(8), **shared)
            for n in range(rng.randint(2, 8))
        )
        for span in (call, *steps):
            span.parent_span_id = root.span_id
        self._send("logs", make_log(call, "gen_ai.choice", {"message": {"content": f"c{self._made}"}}))
        self._made += sum(self._send("spans", span) for span in (root, call, *steps))

    def _send(self, kind, item):
        chance = self._rng.random()
        copies = 0 if chance < 0.005 else 2 if chance < 0.01 else 1
        for _ in range(copies):
            delay = int(self._rng.random() * (_LATE_TICKS if chance > 0.98 else 4))
            self._due[kind][self._tick + delay].append(item)
        return copies


def create_topics(broker):
    """By their kind."""
    config = {"min.insync.replicas": str(min(2, broker.replication_factor))}
    return {kind: broker.create_topic(partitions=count, config=config) for kind, count in _PARTITIONS.items()}


class Sender:
    def __init__(self, broker, topics, compression="none"):
        self.poisoned = set()
        """The (topic, partition, offset) of each poison record that the broker has."""
        self._topics = topics
        self._errors = []
        settings = {"bootstrap.servers": broker.address, "log_level": 0, "enable.idempotence": True}
        settings |= {"compression.type": compression, "message.max.bytes": 2**28}
        self._producer = Producer(settings | {"reconnect.backoff.max.ms": 500})

    def send(self, records, at=None):
        """Returns once the broker has them."""
        stamp = int(1000 * (at or time.time()))
        for kind, partition, value, is_poison in records:
            noted = self._note_poison if is_poison else self._note
            self._producer.produce(
                self._topics[kind], value, partition=partition, timestamp=stamp, on_delivery=noted
            )
        assert self._producer.flush(120) == 0
        assert not self._errors, self._errors[0]

    def _note(self, error, _record):
        if error:
            self._errors.append(error)

    def _note_poison(self, error, record):
        self._note(error, record)
        self.poisoned.add((record.topic(), record.partition(), record.offset()))


@dataclass
class Backlog:
    topics: dict
    spans: int
    poisoned: set
    ends_at: float


def write_backlog(broker, spans, least_bytes=150 * 2**20):
    """Every run reads these topics under a group of its own, so all see the same timestamps.

    The spans are padded to `least_bytes`, so that even few fill many batches and cause snapshots.
    """
    topics = create_topics(broker)
    traffic = Traffic(-(-spans // _TICKS_IN_A_BACKLOG), max(0, least_bytes // spans - _SPAN_BYTES))
    sender, at = Sender(broker, topics), time.time() - 3600
    while traffic.spans < spans:
        sender.send(traffic.tick(), at := at + TICK_SECONDS)
    return Backlog(topics, traffic.spans, sender.poisoned, at)
