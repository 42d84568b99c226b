"""The common fields on the requests that real instrumentation libraries sent."""

import json
from functools import cache

import pytest

from tests.support.otlp import TRACES, recorded_requests, views_of

LIBRARIES = sorted(path.name for path in TRACES.iterdir() if path.is_dir())
every_library = pytest.mark.parametrize("library", LIBRARIES)


@cache
def spans_of(library):
    return [span for request in recorded_requests(library) for span in views_of(request)]


def calls_of(library, *cases):
    """Each model call of these cases, with what is known about it."""
    spans = {span.field("span_id"): span for span in spans_of(library)}
    expected = json.loads((TRACES / library / "expected.json").read_text(encoding="utf-8"))
    return [(spans[entry["span_id"]], entry) for entry in expected if not cases or entry["case"] in cases]


@every_library
def test_fields_have_the_expected_values(library):
    same = ("trace_id", "model", "session_id", "input_tokens", "output_tokens")
    for span, entry in calls_of(library):
        found = {name: span.field(name) for name in same}
        found["last_user_message"], found["output_text"] = span.field("input"), span.field("output")
        found["tool_calls"] = [call["name"] for call in span.field("tool_calls") or ()]
        assert found == {name: entry[name] for name in found}, entry["case"]


@every_library
def test_model_calls_and_nothing_else_are_of_kind_llm(library):
    found = {span.span_id for span in spans_of(library) if span.field("span_kind") == "LLM"}
    assert found == {span.span_id for span, _ in calls_of(library)}
