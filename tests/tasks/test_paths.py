import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanscore.tasks.paths import parse_path
from tests.support.otlp import make_view

REPLY = {"choices": [{"message": {"content": "first"}}, {"message": {"content": "last"}}], "none": None}
SPAN = make_view(
    {
        "output.value": json.dumps(REPLY),
        "digits": "6",
        "count": 0,
        "blank": "",
        "off": False,
        "nothing": [],
        "tags": ["a", "b"],
        "odd key!": "odd",
        "http.request.header.x-tenant": "acme",
        "a": json.dumps({"b": {"c": "short"}, "d.e": "dotted"}),
        "a.b": json.dumps({"c": "long"}),
        "llm": "shadow",
        "llm.token_count.prompt": 7,
        "llm.token_count.completion": 3,
        **{f"llm.input_messages.{i}.message.content": f"turn {i}" for i in range(12)},
        "calls.0.names": ["x", "y"],
        "calls.1.names": ["z"],
    },
    resource={"service.name": "support", "team": '{"lead": "ops"}'},
    name="chat",
    trace_id=b"\x01" * 16,
    span_id=b"\x02" * 8,
    status="ERROR",
    events=[("exception", {"exception.type": "ValueError"}), ("retry", {"x": 2})],
)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("attributes.digits", "6"),
        ("attributes.count", 0),
        ("attributes.blank", ""),
        ("attributes.off", False),
        ("attributes.nothing", []),
        ("attributes.absent", None),
        ("attributes.tags[-1]", "b"),
        ("attributes.tags[2]", None),
        ("attributes.output.value", json.dumps(REPLY)),
        ("attributes.output.value.choices[-1].message.content", "last"),
        ("attributes.output.value.choices.0.message.content", "first"),
        ("attributes.output.value.choices[*].message.content", ["first", "last"]),
        ("attributes.output.value.choices[*].mesage", None),
        ("attributes.output.value.none", None),
        ("attributes.digits.deeper", None),
        ("attributes.a.b.c", "long"),
        ("attributes.a.d.e", "dotted"),
        ("attributes.llm.input_messages[-1].message.content", "turn 11"),
        ("attributes.llm.input_messages[2].message.content", "turn 2"),
        ("attributes.llm.input_messages.10.message", {"content": "turn 10"}),
        ("attributes.llm.input_messages[*].message.content", [f"turn {i}" for i in range(12)]),
        ("attributes.llm.token_count", {"prompt": 7, "completion": 3}),
        ("attributes.calls[*].names[*]", ["x", "y", "z"]),
        ('attributes."odd key!"', "odd"),
        ('attributes["odd key!"]', "odd"),
        ('"attributes.odd key!"', "odd"),
        ("attributes.http.request.header.x-tenant", "acme"),
        ("digits", "6"),
        ("resource.service.name", "support"),
        ("resource.team.lead", "ops"),
        ("events[*].name", ["exception", "retry"]),
        ("events[0].attributes.exception.type", "ValueError"),
        ("events[-1].attributes.x", 2),
        ("name", "chat"),
        ("trace_id", "01" * 16),
        ("span_id", "02" * 8),
        ("parent_id", None),
        ("status_code", "ERROR"),
        ("latency_ms", 1000.0),
    ],
)
def test_a_path_gives_its_value_with_its_own_type(path, value):
    found = parse_path(path).read(SPAN)
    assert (found, type(found)) == (value, type(value))


def test_attributes_alone_gives_them_all_by_whole_key():
    assert parse_path("attributes").read(make_view({"a.b": 1})) == {"a.b": 1}


@pytest.mark.parametrize(
    ("path", "fix"),
    [
        ("ouput", "did you mean output"),
        ("attribute.output.value", "did you mean attributes"),
        ("attributes.a[", "write a path"),
        ("attributes..a", "write a path"),
        ("", "write a path"),
        ("attributes" + ".a" * 100, "at most 64 steps"),
    ],
)
def test_a_bad_path_is_told_its_fix(path, fix):
    with pytest.raises(ValueError, match=fix):
        parse_path(path)


@given(st.lists(st.sampled_from([*".[]*\"'-01a ", "attributes", "events", "output", "llm"])).map("".join))
def test_any_text_is_refused_or_reads_without_raising(text):
    try:
        path = parse_path(text)
    except ValueError:
        return
    json.dumps(path.read(SPAN))
