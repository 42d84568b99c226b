"""The readers of dumps, log records and other products' downloads never raise, and invent no text."""

import json
from contextlib import suppress

import msgspec
from hypothesis import given, note
from hypothesis import strategies as st

from spanscore.sources import downloads
from spanscore.spans.dumps import read_dump
from spanscore.spans.logs import content_records, with_logs
from spanscore.spans.otlp import BadPayload, shallow_decode
from spanscore.spans.span import Span
from tests.fuzz.mutations import SPANS, damaged, mutated, new_value
from tests.fuzz.runs import fuzzed, randoms
from tests.sources.test_otlp_files import JAEGER_TRACE, TEMPO
from tests.spans.test_against_stock_decoder import read_everything
from tests.spans.test_logs import CALL, WAYS, every
from tests.spans.test_replies import RESPONSES
from tests.support.otlp import logs_as_json, make_log, make_logs_request, recorded_logs
from tests.support.traces import step, trace_of
from tests.windows.subjects.test_dialogue import ANSWERS, QUESTIONS, REPLY, around, call, text_of

DUMPS = [text_of(dump) for dump, _ in (*ANSWERS.values(), *QUESTIONS.values())]
DUMPS += map(text_of, RESPONSES.values())
RECORDED = [
    text for span in SPANS if isinstance(text := span.attribute("output.value"), str) and len(text) < 3000
]

texts = st.text(st.characters(codec="utf-8"))
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | texts,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(texts.filter(lambda key: len(key) < 50), inner, max_size=3)
    ),
    max_leaves=8,
)


@fuzzed(150)
@given(values)
def test_a_repr_reads_back(value):
    assert read_dump(repr({"key": value})).value == {"key": value}
    assert read_dump(f"Result(key={value!r}, other=1)").value == {"key": value, "other": 1}


def changed(random):
    dump = random.choice(random.choice([DUMPS, RECORDED]))
    if random.random() < 0.5:
        dump = damaged(dump.encode(), random).decode(errors="replace")
    else:
        dump = text_of(mutated(dump, random))
    note(dump)
    return dump.encode(errors="replace").decode()


@fuzzed(400)
@given(randoms)
def test_any_dump_gives_text_or_a_reason(random):
    inner = step(3, 2, random.choice(["LLM", "TOOL", "RETRIEVER"]), says=(changed(random), changed(random)))
    kind = random.choice(["AGENT", "CHAIN", "LLM"])
    outer = step(2, 1, kind, says=(changed(random), changed(random)), lasts=9)
    trace = trace_of(
        step(1, 0, says=(changed(random), changed(random))), outer, inner, call(random.choice([4, 20]), 1)
    )
    for subject in (trace, outer, inner):
        for side in ("input", "output"):
            assert type(subject.field(side)) in (str, type(None))
            assert subject.why_missing(side) or subject is trace
    msgspec.msgpack.encode([trace.field(name) for name in ("spans", "tool_calls", "tools", "documents")])


@fuzzed(150)
@given(randoms)
def test_a_reply_that_the_application_replaced_is_never_the_answer(random):
    dump = {
        random.choice(["draft", "llm", "raw", "text", "data"]): random.choice(
            [REPLY, [REPLY], {"content": REPLY}]
        )
    }
    dump |= {f"other{n}": new_value(random) for n in range(random.randrange(3))} | {
        "answer": "Sorry, not today."
    }
    text = random.choice([json.dumps, repr])(dict(random.sample(list(dump.items()), len(dump))))
    note(text)
    assert around(text).field("output") in ("Sorry, not today.", None)


LOGS = [*recorded_logs("otel-openai-logs"), *map(make_logs_request, WAYS.values())]


def read_logs(payload):
    note(payload)
    with suppress(BadPayload):
        records = [record for _, _, record in content_records(payload, every)]
        read_everything(Span(with_logs(CALL.SerializeToString(), records), {}))


@fuzzed(150)
@given(randoms)
def test_damaged_logs_are_refused_or_read(random):
    request = random.choice(LOGS)
    read_logs(damaged(request, random))
    read_logs(damaged(logs_as_json(request), random))
    read_logs(json.dumps(mutated(json.loads(logs_as_json(request)), random)).encode())
    body = mutated({"index": 0, "message": {"content": "Hi", "tool_calls": []}, "content": "Hi"}, random)
    names = ["gen_ai.choice", "gen_ai.user.message", "gen_ai.tool.message"]
    read_logs(make_logs_request([make_log(CALL, random.choice(names), body) for _ in range(2)]))


@fuzzed(100)
@given(randoms)
def test_a_damaged_download_is_refused_or_read(random):
    payload = json.dumps(mutated(random.choice([JAEGER_TRACE, json.loads(TEMPO)]), random)).encode()
    note(payload)
    with suppress(BadPayload):
        assert shallow_decode(downloads.as_otlp(payload))
