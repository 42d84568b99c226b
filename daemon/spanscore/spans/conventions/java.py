"""Spring AI and Quarkus LangChain4j, which write the texts of a chat with no roles."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.conventions.genai_events import whole_side
from spanscore.spans.dumps import read_dump
from spanscore.spans.envelopes import Prompt, Reply
from spanscore.spans.messages import read_message
from spanscore.spans.subject import Value
from spanscore.spans.values import unquote
from spanscore.spans.view import SpanView


def _texts(value: Value) -> list[str] | None:
    """Spring AI writes a list of texts in brackets and quotes, and escapes nothing."""
    if type(value) is str and value.startswith('["') and value.endswith('"]') and len(value) > 3:
        dump = read_dump(value)
        value = dump.value if dump and dump.form == "json" else value[2:-2].split('", "')
    return value if type(value) is list and value and all(type(text) is str for text in value) else None


def _prompt(span: SpanView) -> Prompt | None:
    """Only the last text can be the user's. After a tool's result, that is empty."""
    if (recorded := whole_side(span, "prompt")) is None:
        return None
    if (texts := _texts(recorded)) and not texts[-1].startswith('{"role"'):
        return Prompt([texts[-1] or None], has_roles=len(texts) == 1)
    engine = span.resource.get("webengine.name")
    is_quarkus = engine == "Quarkus" or span.message.name.startswith("completion ")
    is_joined = is_quarkus and type(recorded) is str and "\n" in recorded and read_dump(recorded) is None
    return Prompt([None], has_roles=False) if is_joined else None


def _reply(span: SpanView) -> Reply | None:
    if (recorded := whole_side(span, "completion")) is None:
        return None
    choices = [""] if recorded == "[]" else _texts(recorded)
    is_spring = _texts(whole_side(span, "prompt")) or "spring.ai.kind" in span.raw
    if choices and (is_spring or (len(choices) == 1 and "gen_ai.prompt" not in span.raw)):
        return Reply(read_message(choices[0], "assistant"), is_bare=True)
    return None


def _own(span: SpanView, side: str, index: int, *keys: str) -> Value:
    if "spring.ai.kind" not in span.raw:
        return None
    texts = _texts(whole_side(span, side))
    return texts[index] if texts else span.first(keys)


def _documents(span: SpanView) -> Value:
    events = span.events("db.vector.content.query.response")
    found = [event["attributes"].get("db.vector.query.content") for event in events]
    return _texts(found[0] if found else span.attribute("db.vector.query.response.documents"))


JAVA = Convention(
    capture_advice={
        "spring.ai.": "set spring.ai.chat.observations.log-prompt and log-completion, and read the logs too",
        "langchain4j.": "set quarkus.langchain4j.tracing.include-prompt and include-completion",
    },
    kinds={
        "spring.ai.kind": {
            "chat_client": "AGENT",
            "advisor": "CHAIN",
            "tool_call": "TOOL",
            "vector_store": "RETRIEVER",
        }
    },
    doubted_kinds={
        "RETRIEVER": lambda span: (
            "CHAIN" if span.attribute("db.operation.name") in ("add", "delete") else "RETRIEVER"
        )
    },
    names={r"langchain4j\.aiservices\..*": "AGENT"},
    llm_keys=("gen_ai.prompt", "gen_ai.completion"),
    session_id=("spring.ai.chat.client.conversation.id",),
    tool_name=("spring.ai.tool.definition.name",),
    prompt=_prompt,
    reply=_reply,
    documents=_documents,
    own_input=lambda span: _own(
        span,
        "prompt",
        -1,
        "spring.ai.tool.call.arguments",
        "db.vector.query.content",
        "spring.ai.chat.client.user.text",
    ),
    own_output=lambda span: unquote(_own(span, "completion", 0, "spring.ai.tool.call.result")),
)
