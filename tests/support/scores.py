"""Scores to hand to a sink, and ways to read what it sent."""

import itertools
import time
from contextlib import asynccontextmanager

from xxhash import xxh3_128_digest

from spanscore.config.sinks import Sinks
from spanscore.sinks.delivery import Delivery
from spanscore.spans.subject import Target
from spanscore.tasks.scores import Origin, Scores
from spanscore_sandbox.results import Result

PASSED = Result(score=1.0, label="pass", explanation="No secret term.")

_numbers = itertools.count()


def origin(scope="span", **fields):
    return Origin(
        **{"scope": scope, "task": "support", "name": "policy", "evaluator": "policy", "version": "v1"}
        | fields
    )


def target(**fields):
    trace_id = xxh3_128_digest(next(_numbers).to_bytes(8))
    ids = {"identity": trace_id, "trace_id": trace_id, "span_id": trace_id[8:]}
    return Target(**ids | {"end_ns": time.time_ns()} | fields)


def scores_of(*results, scope="span"):
    """One new target for each result."""
    return Scores(origin(scope), [target() for _ in results], [(result,) for result in results])


def passes(count):
    return scores_of(*[PASSED] * count)


def parent_ids(*batches):
    return sorted(target.span_id for scores in batches for target in scores.targets)


def parents_of(spans):
    return sorted(span.parent_span_id for span in spans)


def attributes_of(message):
    found = {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in message.attributes}
    assert len(found) == len(message.attributes), "a key is repeated"
    return found


@asynccontextmanager
async def delivering(source=None, **sinks):
    async with Delivery(Sinks.model_validate(sinks), source) as delivery:
        yield delivery
