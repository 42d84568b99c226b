"""The script that a capable user would write instead of spanscore: Kafka to Kafka, with no jail.

It uses aiokafka, the stock decoder, sampling before a dict is built, stock RestrictedPython in the same
process, and the SDK to build each score's span. It commits only what has been delivered.
"""

import asyncio
import json
import re
import sys
from pathlib import Path

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from RestrictedPython import compile_restricted, safe_builtins
from RestrictedPython.Guards import safer_getattr
from xxhash import xxh3_64_intdigest

SPANS_PER_RECORD = 1000


class Collected(SpanProcessor):
    def __init__(self):
        self.spans = []

    def on_end(self, span):
        self.spans.append(span)


def load_scorer():
    source = Path(__file__).with_name("policy.py").read_text()
    builtins = safe_builtins | {"__import__": lambda name, *_: {"re": re}[name]}
    names = {"__builtins__": builtins, "_getattr_": safer_getattr, "_getiter_": iter}
    exec(compile_restricted(source, "policy.py", "exec"), names)
    return names["evaluate"]


def sampled_spans(payload, threshold):
    for resource_spans in ExportTraceServiceRequest.FromString(payload).resource_spans:
        for scope_spans in resource_spans.scope_spans:
            for span in scope_spans.spans:
                # The daemon's own hash, so that the two can be checked to score the same spans.
                if xxh3_64_intdigest(b"spanscore::" + span.trace_id) < threshold:
                    yield span


def score(span, kind, scorer, tracer):
    attributes = {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}
    if attributes.get("openinference.span.kind") != kind or "output.value" not in attributes:
        return
    result = scorer(attributes["output.value"])
    target = trace.SpanContext(
        int.from_bytes(span.trace_id), int.from_bytes(span.span_id), True, trace.TraceFlags(1)
    )
    carrier = tracer.start_span(
        "evaluate policy",
        trace.set_span_in_context(trace.NonRecordingSpan(target)),
        attributes={"openinference.span.kind": "EVALUATOR"},
        links=[trace.Link(target)],
        start_time=span.end_time_unix_nano,
    )
    event = {
        "gen_ai.evaluation.name": "policy",
        "gen_ai.evaluation.score.value": result["score"],
        "gen_ai.evaluation.score.label": result["label"],
        "gen_ai.evaluation.explanation": result["explanation"],
    }
    carrier.add_event("gen_ai.evaluation.result", event, span.end_time_unix_nano)
    carrier.end(span.end_time_unix_nano)


async def main(brokers, topic, group, scores_topic, rate, kind):
    scorer, collected = load_scorer(), Collected()
    provider = TracerProvider(resource=Resource({"service.name": "baseline"}))
    provider.add_span_processor(collected)
    tracer, threshold = provider.get_tracer("baseline"), int(float(rate) * 2**64)
    consumer = AIOKafkaConsumer(
        topic,
        bootstrap_servers=brokers,
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
    )
    async with AIOKafkaProducer(bootstrap_servers=brokers, acks="all") as producer, consumer:
        print(json.dumps({"event": "joined the group"}), file=sys.stderr, flush=True)
        while True:
            batches = await consumer.getmany(timeout_ms=500)
            for records in batches.values():
                for record in records:
                    for span in sampled_spans(record.value, threshold):
                        score(span, kind, scorer, tracer)
            spans, collected.spans = collected.spans, []
            chunks = (spans[at : at + SPANS_PER_RECORD] for at in range(0, len(spans), SPANS_PER_RECORD))
            sent = [await producer.send(scores_topic, encode_spans(c).SerializeToString()) for c in chunks]
            await asyncio.gather(*sent)
            if batches:
                await consumer.commit()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
