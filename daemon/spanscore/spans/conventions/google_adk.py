"""Google's Agent Development Kit: Gemini's request and response, in `gcp.vertex.agent.*`."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.envelopes import recorded_prompt, recorded_reply
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

_REQUEST, _RESPONSE = "gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"


def _content(span: SpanView, key: str) -> Value:
    """It writes an empty object where it records nothing."""
    return None if (value := span.attribute(key)) == "{}" else value


def _tool_result(span: SpanView) -> Value:
    """A result that is not an object is given the key `result`."""
    if (result := span.parsed(key := "gcp.vertex.agent.tool_response")) is None:
        return None
    return result["result"] if type(result) is dict and result.keys() == {"result"} else _content(span, key)


GOOGLE_ADK = Convention(
    capture_advice={"gcp.vertex.agent.": "set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true in the application"},
    names={r"agent_run \[.*": "AGENT", r"tool_(?:call|response) \[.*": "CHAIN"},
    llm_keys=(_REQUEST,),
    session_id=("gcp.vertex.agent.session_id",),
    prompt=lambda span: recorded_prompt(_content(span, _REQUEST)),
    reply=lambda span: recorded_reply(_content(span, _RESPONSE)),
    request=lambda span: span.parsed(_REQUEST),
    own_input=lambda span: span.attribute("gcp.vertex.agent.tool_call_args"),
    own_output=_tool_result,
)
