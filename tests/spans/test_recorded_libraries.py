"""The common fields on the requests that real instrumentation libraries sent."""

import json
from functools import cache

import pytest

from spanscore.spans.conventions import CONVENTIONS
from tests.support.otlp import LIBRARIES, TRACES, recorded_requests, views_of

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


SYSTEM = {"role": "system", "content": "You are the support assistant of Acme Outdoor. Be brief."}
QUESTION = "Can I still return order A-1042, and what is the refund policy?"
ANSWER = (
    "Yes. Order A-1042 was delivered 12 days ago and returns are accepted within 30 days. "
    "Refunds take 5 business days."
)
ORDER = {"order_id": "A-1042", "status": "delivered", "days_since_delivery": 12}
DOCUMENTS = [
    {"id": "kb-1", "content": "Returns are accepted within 30 days of delivery.", "score": 0.92},
    {"id": "kb-2", "content": "Refunds reach the original payment method in 5 business days.", "score": 0.81},
]


def all_but(*libraries):
    return pytest.mark.parametrize("library", sorted(set(LIBRARIES) - set(libraries)))


def of_kind(library, *kinds):
    return [span for span in spans_of(library) if span.field("span_kind") in kinds]


@every_library
def test_messages_run_from_the_instructions_to_the_reply(library):
    for span, entry in calls_of(library, "plain", "responses_api", "stream", "image", "unicode", "json"):
        assert span.field("messages") == [
            SYSTEM,
            {"role": "user", "content": entry["last_user_message"] or ""},
            {"role": "assistant", "content": entry["output_text"]},
        ]


@every_library
def test_messages_hold_an_agents_calls_and_results(library):
    chat = max((span.field("messages") for span, _ in calls_of(library, "agent")), key=len)
    roles = ["system", "user", "assistant", "tool", "assistant", "tool", "tool", "assistant"]
    assert [message["role"] for message in chat] == roles
    assert all(isinstance(message["content"], str) for message in chat)
    assert (json.loads(chat[5]["content"]), chat[5]["tool_call_id"]) == (ORDER, "call_3_0")
    call = chat[4]["tool_calls"][0]
    assert (call["id"], call["function"]["name"]) == ("call_3_0", "get_order")
    assert json.loads(call["function"]["arguments"]) == {"order_id": "A-1042"}


@all_but("strands")
def test_a_very_long_chat_is_whole_or_missing(library):
    [(span, _)] = calls_of(library, "very_long")
    if library in ("openinference-langchain", "openllmetry-legacy"):
        assert span.field("messages") is None
        assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in span.why_missing("messages")
    else:
        assert len(span.field("messages")) == 73


def test_tool_calls_that_may_have_been_dropped_are_missing():
    [(span, _)] = calls_of("openinference-langchain", "very_long")
    assert span.field("tool_calls") is None


@all_but("litellm")
def test_tool_calls_have_parsed_arguments(library):
    [span] = [span for span, entry in calls_of(library, "agent") if len(entry["tool_calls"]) == 2]
    assert span.field("finish_reason") == "tool_calls"
    assert span.field("tool_calls") == [
        {"name": "get_order", "arguments": {"order_id": "A-1042"}},
        {"name": "search_docs", "arguments": {"query": "return window"}},
    ]


@all_but("strands")
def test_offered_tools(library):
    search, order = calls_of(library, "agent")[0][0].field("tools")
    assert (search["name"], search["description"]) == ("search_docs", "Search the help centre.")
    assert (order["name"], order["parameters"]["required"]) == ("get_order", ["order_id"])


@all_but("langfuse")
def test_finish_reasons(library):
    reasons = {"plain": "stop", "stream": "stop", "length": "length", "fail": "error"}
    for span, entry in calls_of(library, *reasons):
        assert span.field("finish_reason") == reasons[entry["case"]]


@all_but("strands")
def test_refusal_is_true_only_where_the_span_marks_one(library):
    [(refused, _)], [(plain, _)] = calls_of(library, "refusal"), calls_of(library, "plain")
    assert refused.field("refusal") is (library not in ("langfuse", "litellm", "otel-genai"))
    assert plain.field("refusal") is False


@pytest.mark.parametrize("library", ["langfuse", "mlflow", "openinference-langchain", "openinference-openai"])
def test_documents(library):
    assert of_kind(library, "RETRIEVER")[0].field("documents") == DOCUMENTS


def test_documents_without_content_are_missing():
    assert of_kind("otel-genai", "RETRIEVER")[0].field("documents") is None


@all_but("litellm", "openllmetry-legacy")
def test_tool_spans(library):
    [span] = [span for span in of_kind(library, "TOOL") if span.field("tool_name") == "get_order"]
    assert "A-1042" in span.field("input")
    assert json.loads(span.field("output")) == ORDER


@all_but("litellm", "openllmetry-legacy", "otel-genai")
def test_an_agents_span_has_the_question_and_the_answer_as_text(library):
    agents = of_kind(library, "CHAIN" if library == "openinference-langchain" else "AGENT")
    assert (QUESTION, ANSWER) in [
        (span.field("input"), (span.field("output") or "").strip()) for span in agents
    ]


def test_an_applications_own_span_has_no_kind():
    assert {span.field("name") for span in of_kind("openllmetry-legacy", None)} == {"POST /chat"}


@every_library
def test_short_cuts_agree_with_the_long_way(library):
    for span in of_kind(library, "LLM"):
        for convention in CONVENTIONS:
            if convention.quick_input and (text := convention.quick_input(span)):
                assert text == convention.prompt(span).last_user_message().text
            if convention.quick_output and (text := convention.quick_output(span)):
                assert text == convention.reply(span).message.text
