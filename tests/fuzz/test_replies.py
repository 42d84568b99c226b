"""What a worker writes: any bytes are safe to pass on, and an honest worker's are understood."""

import asyncio
import dataclasses
import datetime
import decimal
import enum
import json
import math
import uuid
from collections import namedtuple

import pytest
from hypothesis import given, note
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client import generate_latest

from spanscore.config.sinks import LangfuseSink, PhoenixSink
from spanscore.evaluators.sandbox.replies import read_loaded, read_outcomes, read_seconds
from spanscore.observe.metrics import make_registry
from spanscore.sinks.langfuse import Langfuse
from spanscore.sinks.lines import encode_lines
from spanscore.sinks.otlp.log_records import encode_log_records
from spanscore.sinks.otlp.spans import encode_evaluation_spans, encode_evaluation_spans_with_feedback
from spanscore.sinks.phoenix import Phoenix
from spanscore.tasks.scores import Scores
from spanscore_sandbox.mailbox import REPLY_END, Mailbox, new_memory
from spanscore_sandbox.normalise import encode_outcome, encode_value, outcome_of
from spanscore_sandbox.protocol import MAX_SCORES, Loaded
from tests.fuzz.mutations import damaged
from tests.fuzz.runs import fuzzed, randoms
from tests.observe.test_tallies import deliver, vitals_in
from tests.support.scores import origin, target

NUMBERS = [b"0", b"1", b"-0.0", b"0.5", b"1e308", b"-1e308", b"9" * 40]
TEXTS = [b'""', b'"true"', b'"tone"', rb'"\u0000\n\r"', '"é\u2028"'.encode(), b'"%b"' % (b"x" * 20_000)]
TEXTS += [b'"\xff"']
OBJECTS = [b"{}", b'{"spanscore":1}', *(b'{"a":%b}' % (b"[" * n + b"]" * n) for n in (97, 99, 101, 700))]
OBJECTS += [b'{"a":%b}' % number for number in NUMBERS]
ERRORS = [b'{"type":"memory","message":""}', b'{"type":"x","message":"y"}', rb'{"\u0074ype":"","message":""}']
ODD = [b"true", b"NaN", b"1e999", b"9" * 5000, rb'"\ud800"', b"[]", b"[" * 5000 + b"]" * 5000]
SLOTS = [NUMBERS, TEXTS, TEXTS, TEXTS, OBJECTS, ERRORS, ODD]


@pytest.fixture(scope="module")
def mailbox():
    with open(new_memory(), "rb", buffering=0) as memory:
        return Mailbox(memory.fileno())


@pytest.fixture(scope="module")
def vitals(tmp_path_factory):
    return vitals_in(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="module")
def json_encodings():
    """Nothing is sent, so the endpoints are never reached."""

    async def of_platforms():
        place = {"endpoint": "http://platform.invalid"}
        sinks = Phoenix(PhoenixSink(**place)), Langfuse(LangfuseSink(**place, public_key="p", secret_key="s"))
        for sink in sinks:
            await sink.aclose()
        return [sink.encoding for sink in sinks]

    return [encode_lines, *asyncio.run(of_platforms())]


def forged_line(random):
    def result():
        slots = [random.choices([slot, [b"null"], ODD], [50, 50, 1])[0] for slot in SLOTS]
        return b"[%b]" % b",".join(map(random.choice, slots[: random.randint(0, len(slots))]))

    results = [result() for _ in range(random.choice([0, 1, 1, 1, 2]))]
    line = b"[%b]\n" % b",".join(results * random.choice([1] * 20 + [MAX_SCORES, MAX_SCORES + 1]))
    return damaged(line, random) if random.random() < 0.1 else line


@fuzzed(300)
@given(random=randoms)
def test_whatever_a_mailbox_holds_can_be_counted_and_sent_on(mailbox, vitals, json_encodings, random):
    reply, calls = b"".join(forged_line(random)[:200_000] for _ in range(3)), random.randint(1, 4)
    note(reply)
    mailbox.put_reply(reply)
    mailbox.header[REPLY_END] = random.choice([len(reply)] * 30 + [len(reply) // 2, 2**64 - 1])
    for index in range(calls):
        mailbox.seconds[index] = random.choice([0.0, 0.25, 0.25, -1.0, 2.0, math.inf, -math.inf, math.nan])
    assert isinstance(read_loaded(mailbox), Loaded | None)
    outcomes = read_outcomes(mailbox, calls)
    seconds = read_seconds(mailbox, len(outcomes), at_most=1.0)
    assert len(seconds) == len(outcomes) <= calls
    assert all(0 <= each <= 1 for each in seconds)
    assert all(len(outcome) <= MAX_SCORES for outcome in outcomes)
    deliver(vitals, "several", *outcomes)
    if random.random() < 0.05:
        assert generate_latest(make_registry(vitals))
    assert_sendable([outcome for outcome in outcomes if outcome], json_encodings)


def assert_sendable(outcomes, json_encodings):
    scores, count = Scores(origin(), [target() for _ in outcomes], outcomes), sum(map(len, outcomes))
    for encode in json_encodings:
        lines = [json.loads(line, parse_constant=pytest.fail) for line in encode(scores).splitlines()]
        assert len(lines) == count
    for encode in (encode_evaluation_spans, encode_evaluation_spans_with_feedback):
        groups = ExportTraceServiceRequest.FromString(encode(scores)).resource_spans
        assert sum(len(span.events) for group in groups for span in group.scope_spans[0].spans) == count
    groups = ExportLogsServiceRequest.FromString(encode_log_records(scores)).resource_logs
    assert sum(len(group.scope_logs[0].log_records) for group in groups) == count


class Tone(enum.Enum):
    CALM = "calm"


class Level(enum.IntEnum):
    LOW = 1


@dataclasses.dataclass
class Finding:
    score: object


Pair = namedtuple("Pair", "score label")

SCORES = [0, 1, -0.0, 0.5, True, 2**53 + 1, 2**64, 10**299, 10**400, 1e300, math.nan, math.inf, Level.LOW]
WORDS = ["", "a", "é\n\0", "\ud800", "x" * 990, "x" * 1000, "x" * 1001, "\0" * 9000]
OTHERS = [None, b"\xff", Tone.CALM, decimal.Decimal("1.5"), datetime.date(2027, 1, 2), uuid.UUID(int=1), 1j]
OTHERS += [datetime.datetime(2027, 1, 2), datetime.timedelta(1), range(2), frozenset("a"), 1e22]
KEYS = ["score", "label", "explanation", "metadata", "name", "reason", "error", "other"]


def returned_data(random, depth=2):
    match random.randrange(8 if depth else 3):
        case 3:
            return random.choice([list, tuple])(returned_data(random, depth - 1) for _ in range(2))
        case 4:
            return random.choice([Finding(inner := returned_data(random, depth - 1)), Pair(inner, "a")])
        case 5:
            return json.loads("[" * (levels := random.choice([29, 30, 31, 32, 150])) + "]" * levels)
        case 6 | 7:
            return {returned_data(random, 0): returned_data(random, depth - 1) for _ in range(2)}
    return random.choice(random.choice([SCORES, WORDS, OTHERS]))


def returned_dict(random):
    usual = {"score": random.choice([1, random.choice(SCORES)]), "label": random.choice(WORDS)}
    usual |= {"explanation": random.choice(WORDS[:4]), "name": random.choice(WORDS[:4])}
    usual |= {"metadata": {random.choice(["a", returned_data(random, 0)]): returned_data(random)}}
    keys = ["score", "metadata", *random.sample(KEYS, random.choice([0, 0, 1, 3]))][random.random() < 0.1 :]
    return {
        key: usual[key] if key in usual and random.random() < 0.9 else returned_data(random) for key in keys
    }


def returned(random):
    shape = random.choice([returned_dict] * 3 + [returned_data])
    return (
        shape(random) if random.random() < 0.9 else [shape(random) for _ in range(random.choice([0, 2, 30]))]
    )


def assert_both_ways_agree(mailbox, value):
    mailbox.put_reply(b"%b\n%b\n" % (encode_value(value), encode_outcome(outcome_of(value))))
    quick, slow = read_outcomes(mailbox, 2)
    assert quick == slow


@fuzzed(600)
@given(random=randoms)
def test_the_short_cut_gives_what_the_long_way_gives(mailbox, random):
    value = returned(random)
    note(value)
    assert_both_ways_agree(mailbox, value)


@pytest.mark.parametrize(
    "metadata",
    [
        {"a": json.loads("[" * 32 + "]" * 32)},
        {datetime.datetime(2027, 1, 2): 1},
        {b"\xff": 1},
        {1e22: 1},
    ],
)
def test_metadata_is_the_same_both_ways(mailbox, metadata):
    assert_both_ways_agree(mailbox, {"score": 1, "metadata": metadata})
