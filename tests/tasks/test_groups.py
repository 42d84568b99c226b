import json

import pytest

from spanscore.config.compile import compile_plan
from spanscore.config.problems import BadConfig
from spanscore.spans.otlp import shallow_decode
from spanscore.spans.span import Span
from spanscore.tasks.groups import group_value, leads_into_content
from spanscore.tasks.paths import parse_path
from tests.support.otlp import TRACES
from tests.support.plans import InProcess, config_from

CONTENT = """
    output.status  messages[0].content  tool_calls[0].name  events[0].attributes.x  status_message
    attributes.gen_ai.prompt  attributes.output.value.answer  attributes.output.value.name  input.value
    attributes.mlflow.spanInputs.id  attributes.ai.response.object.name  attributes.ai.toolCall.args.city
    attributes.gcp.vertex.agent.llm_request.model  attributes.app.user_question  attributes.db.query.text
    attributes.exception.message  attributes.llm.prompt_template.variables.name  attributes.app.response
    recorded_input  recorded_output.answer
"""
NAMES = """
    model  name  finish_reason  resource.service.version  attributes.tenant.id
    attributes.metadata.prompt_version
    attributes.gen_ai.request.model  attributes.gen_ai.response.model  attributes.gen_ai.prompt.name
    attributes.llm.prompt_template.version  attributes.http.response.status_code  attributes.app.question_type
    attributes.output.mime_type  attributes.gen_ai.output.type  attributes.gen_ai.usage.input_tokens
    attributes.gen_ai.tool.name  attributes.app.context  attributes.langfuse.prompt.version
"""


@pytest.mark.parametrize("path", CONTENT.split() + NAMES.split())
def test_a_path_into_content_is_told_from_one_to_a_name(path):
    assert leads_into_content(parse_path(path)) == (path in CONTENT.split())


def test_no_attribute_in_which_a_recorded_library_keeps_what_was_said_may_be_grouped_by():
    holding = set()
    for folder in {path.parent for path in TRACES.glob("*/expected*.json")}:
        rows = [row for path in folder.glob("expected*.json") for row in json.loads(path.read_text())]
        said = [v for row in rows for k, v in row.items() if k != "note" and str(v).count(" ") > 3]
        payloads = [path.read_bytes() for path in folder.glob("[0-9][0-9][0-9].*") if "logs" not in path.name]
        for encoded in (
            span for payload in payloads for group in shallow_decode(payload) for span in group.spans
        ):
            attributes = Span(encoded, {}).attributes_under("").items()
            holding |= {key for key, value in attributes if any(str(text) in str(value) for text in said)}
    assert len(holding) > 30
    assert [key for key in holding if not leads_into_content(parse_path(f'attributes."{key}"'))] == []


def test_prose_under_an_unknown_key_is_no_group():
    assert [group_value(value) for value in ("x" * 101, "a\nb", "v2", True, [])] == [
        "other",
        "other",
        "v2",
        "true",
        None,
    ]


@pytest.mark.parametrize(
    ("rule", "path"),
    [("output: attributes.my.blob", 'attributes."my.blob".x'), ("model: attributes.input.value", "model")],
)
def test_fields_cannot_lead_a_group_into_content(tmp_path, rule, path):
    task = f"t: {{sample: 1%, group_by: ['{path}', attributes.my.blobs], evaluators: [e]}}"
    config = config_from(
        tmp_path, f"fields: [{{{rule}}}]\nevaluators: {{e: {{builtin: length}}}}\ntasks: {{{task}}}"
    )
    with pytest.raises(BadConfig, match="holds content") as refused:
        compile_plan(config, {"e": InProcess(lambda output: ())})
    assert len(refused.value.problems) == 1
