"""OpenInference: flattened messages, and the raw request and response in `input.value` and `output.value`."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.conventions.flattened import FlatChat, flat_list, whole_list
from spanscore.spans.envelopes import Prompt, Reply, one_reply, read_prompt, recorded_prompt, recorded_reply
from spanscore.spans.messages import ChatMessage, listed, parts_or_text, pick, read_message
from spanscore.spans.subject import Value
from spanscore.spans.values import unquote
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


def _own(span: SpanView, side: str) -> Value:
    """`input.value` or `output.value`. Text that is marked as JSON loses its quotes."""
    value = span.attribute(f"{side}.value")
    return unquote(value) if type(value) is str and value[:1] == '"' and _is_json(span, side) else value


def _is_json(span: SpanView, side: str) -> bool:
    return bool(span.attribute(f"{side}.mime_type") == "application/json")


def _recorded(span: SpanView, side: str) -> Value:
    """A model call's request or response, unless it is JSON that a length limit has cut."""
    value = _own(span, side)
    is_open = type(value) is str and value.startswith(("{", "[")) and span.parsed(f"{side}.value") == value
    return None if is_open and _is_json(span, side) else value


def _prompt(span: SpanView) -> Prompt | None:
    flat = _CHAT.prompt(span) or _completion_prompt(span)
    if flat and not flat.lost_start and not flat.lost_end:
        return flat
    return recorded_prompt(_recorded(span, "input")) or flat


def _completion_prompt(span: SpanView) -> Prompt | None:
    prompts = [pick(pick(item, "prompt"), "text") for item in flat_list(span, "llm.prompts.")]
    prompts = prompts or listed(span.attribute("llm.prompts"))
    return (recorded_prompt(prompts[0]) or Prompt([None])) if prompts else None


def _reply(span: SpanView) -> Reply | None:
    whole = recorded_reply(_recorded(span, "output"))
    if (flat := _flat_answer(span)) is None:
        return whole
    cut = bool(span.dropped_attributes) and "llm.finish_reason" not in span.raw
    flat.has_unread_calls |= cut
    if cut and not flat.calls and "llm.output_messages.0.message.content" not in span.raw:
        flat.text = None  # Its later parts may be gone.
    if whole is None or flat.withheld or (whole.is_bare and (flat.text or flat.calls or flat.has_thoughts)):
        return Reply(flat)
    # A refusal's text, and whatever was dropped, are in the raw response alone.
    if not cut and (flat.text or flat.calls):
        flat.refusal |= whole.message.refusal
        flat.finish_reason = whole.message.finish_reason
        flat.calls = flat.calls or whole.message.calls
        whole.message = flat
    return whole


def _flat_answer(span: SpanView) -> ChatMessage | None:
    """The Responses API makes a message of reasoning, of text and of each call. Others are choices."""
    messages = _CHAT.answers(span)
    if len(messages) > 1 and pick(span.parsed("output.value"), "choices", "candidates", "generations"):
        return messages[0]
    if not messages and (text := span.attribute("llm.choices.0.completion.text")) is not None:
        return read_message(text, "assistant")
    return one_reply(messages, are_items="llm.output_messages.0.message.content" not in span.raw)


def _kind_of_call(span: SpanView) -> str:
    """LlamaIndex also marks as LLM the steps that fill in a template and that prepare a request."""
    if "llm.input_messages.0.message.role" in span.raw or "llm.token_count.prompt" in span.raw:
        return "LLM"
    fills_template = "llm.prompt_template.template" in span.raw and span.mentions("PromptTemplate(")
    request = span.parsed("output.value")
    prompt = read_prompt(request) if pick(request, "messages") and pick(request, "tools") else None
    return "CHAIN" if fills_template or prompt else "LLM"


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
    input_keys=("input.value", "llm.input_messages."),
    output_keys=("output.value", "llm.output_messages.", "retrieval.documents."),
    kinds={KIND_KEY: None},
    doubted_kinds={"LLM": _kind_of_call},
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
    own_input=lambda span: (
        _own(span, "input") if "input.value" in span.raw else span.attribute("reranker.query")
    ),
    own_output=lambda span: _own(span, "output") if "output.value" in span.raw else None,
    call_keys=(
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name",
        "llm.output_messages.0.message.function_call_name",
    ),
    quick_input=_CHAT.quick_input,
    quick_output=_CHAT.quick_output,
)
