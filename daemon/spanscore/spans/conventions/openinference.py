"""OpenInference: flattened messages, and the raw request and response in `input.value` and `output.value`."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.conventions.flattened import FlatChat, flat_list, whole_list
from spanscore.spans.envelopes import Prompt, Reply, recorded_prompt, recorded_reply
from spanscore.spans.messages import listed, parts_or_text, pick, read_message
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

KIND_KEY = "openinference.span.kind"


def _as_message(item: Value) -> Value:
    fields = pick(item, "message")
    parts = [pick(part, "message_content") for part in listed(pick(fields, "contents"))]
    calls = [pick(call, "tool_call") for call in listed(pick(fields, "tool_calls"))]
    if name := pick(fields, "function_call_name"):
        calls.append({"name": name, "arguments": fields.get("function_call_arguments_json")})
    return {
        "role": pick(fields, "role"),
        "content": parts_or_text(pick(fields, "content")) or parts or pick(fields, "content"),
        "tool_calls": calls,
        "tool_call_id": pick(fields, "tool_call_id"),
    }


_CHAT = FlatChat("llm.input_messages.", "llm.output_messages.", "message.", _as_message)


def _recorded(span: SpanView, side: str) -> Value:
    """`input.value` or `output.value`, unless it is JSON that a length limit has cut."""
    value = span.attribute(f"{side}.value")
    is_open = (
        type(value) is str and value.startswith(("{", "[")) and type(span.parsed(f"{side}.value")) is str
    )
    return None if is_open and span.attribute(f"{side}.mime_type") == "application/json" else value


def _prompt(span: SpanView) -> Prompt | None:
    flat = _CHAT.prompt(span) or _completion_prompt(span)
    if flat and not flat.lost_start and not flat.lost_end:
        return flat
    return recorded_prompt(_recorded(span, "input")) or flat


def _completion_prompt(span: SpanView) -> Prompt | None:
    prompts = [pick(pick(item, "prompt"), "text") for item in flat_list(span, "llm.prompts.")]
    prompts = prompts or listed(span.attribute("llm.prompts"))
    return Prompt(prompts[:1]) if prompts else None


def _reply(span: SpanView) -> Reply | None:
    whole = recorded_reply(_recorded(span, "output"))
    answer = _flat_answer(span)
    if answer is None:
        return whole
    cut = bool(span.dropped_attributes) and "llm.finish_reason" not in span.raw
    flat = Reply(read_message(answer, "assistant"), lost_calls=cut)
    if cut and not flat.message.calls and _CHAT.quick_output(span) is None:
        flat.message.text = None  # Its later parts may be gone.
    if whole is None or flat.message.withheld:
        return flat
    # A refusal's text, and whatever was dropped, are in the raw response alone.
    if not cut and (flat.message.text or flat.message.calls):
        flat.message.refusal |= whole.message.refusal
        flat.message.finish_reason = whole.message.finish_reason
        whole.message = flat.message
    return whole


def _flat_answer(span: SpanView) -> Value:
    if span.mentions("llm.output_messages.1.") and _is_one_answer_in_items(span):
        items = [_as_message(item) for item in flat_list(span, "llm.output_messages.")]
        items = [item for item in items if item["role"] != "tool"]
        return {
            "content": [part for item in items for part in listed(item["content"])],
            "tool_calls": [call for item in items for call in item["tool_calls"]],
        }
    return _CHAT.answer(span) or span.attribute("llm.choices.0.completion.text")


def _is_one_answer_in_items(span: SpanView) -> bool:
    """The Responses API makes a message of reasoning, of text and of each call. Others are choices."""
    if pick(span.parsed("output.value"), "choices", "candidates", "generations"):
        return False
    return "llm.output_messages.0.message.content" not in span.raw


def _tools(span: SpanView) -> Value:
    tools = whole_list(span, "llm.tools.")
    return tools and [pick(pick(item, "tool"), "json_schema") or pick(item, "tool") for item in tools]


def _request(span: SpanView) -> Value:
    requests = (span.parsed(key) for key in ("llm.invocation_parameters", "input.value"))
    return {
        key: value for request in requests if type(request) is dict for key, value in request.items()
    } or None


def _documents(span: SpanView) -> Value:
    found = whole_list(span, "retrieval.documents.") or whole_list(span, "reranker.output_documents.")
    return found or span.parsed("output.value")


OPENINFERENCE = Convention(
    capture_advice={"openinference.": "unset the application's OPENINFERENCE_HIDE_* and TraceConfig options"},
    json_keys=("input.value", "output.value"),
    kinds={KIND_KEY: None},
    llm_keys=("llm.input_messages.0.message.role", "llm.output_messages.0.message.role", "llm.model_name"),
    session_id=("session.id",),
    response_model=("llm.response.model_name", "embedding.model_name", "reranker.model_name"),
    # Some instrumentors put the request's model in `llm.model_name`, so the raw response is asked first.
    request_model=("llm.model_name", "llm.request.model_name"),
    input_tokens=("llm.token_count.prompt",),
    output_tokens=("llm.token_count.completion",),
    finish_reason=("llm.finish_reason",),
    tool_name=("tool.name",),
    prompt=_prompt,
    reply=_reply,
    request=_request,
    tools=_tools,
    documents=_documents,
    own_input=lambda span: span.first(("input.value", "reranker.query")),
    own_output=lambda span: span.attribute("output.value"),
    quick_input=_CHAT.quick_input,
    quick_output=_CHAT.quick_output,
)
