"""What `group_by` may read. Its values show in /metrics, so none may be a span's content."""

import re

from spanscore.spans.subject import Value
from spanscore.tasks.paths import Path

OTHER = "other"
_LONGEST_VALUE = 100
_WITHOUT_CONTENT = frozenset(
    {"resource", "name", "span_kind", "model", "tool_name", "status_code", "finish_reason", "refusal"}
    | {"trace_id", "span_id", "parent_id", "session_id"}
    | {"latency_ms", "input_tokens", "output_tokens", "dropped_attributes_count"}
)
"""The safe ones are listed, so that a new field is refused until it is added here."""
_CONTENT_KEY = re.compile(
    r"""
    (^|[._])(input|output|completion|content|message|text|argument|arg|result|document|answer|question|query
        |instruction|reasoning|reply|body|statement|stacktrace|choice|event|tool_call|chunk|transcript
        |description|goal|backstory|summary
        |(llm|tool|model|raw|user|agent)_(request|response)|(request|response)_data|tool\.parameter)s?
        (?!\.mime_type$|(?<=gen_ai.output)\.type$)(\.|$)
    | (^|[._])prompt(s|_template)?(?!\.(name|version|id|label|vendor)$)(\.|$)
    | (^|[._])(request|response)(\.object(\.|$)|$)
    | agents?\.task$
    """,
    re.VERBOSE,
)


def leads_into_content(path: Path) -> bool:
    """Judges an attribute by its words, since every library has its own keys."""
    if path.root != "attributes":
        return path.root not in _WITHOUT_CONTENT
    key = re.sub(r"(?<=[a-z])(?=[A-Z])|[-/:]", "_", ".".join(map(str, path.steps))).lower()
    return bool(_CONTENT_KEY.search(key))


def overlap(path: Path, other: Path) -> bool:
    """Whether one leads into the other, however their keys are quoted."""
    first, second = (".".join(map(str, (each.root, *each.steps, ""))) for each in (path, other))
    return first.startswith(second) or second.startswith(first)


def group_value(value: Value) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        return None
    text = str(value)
    return text if len(text) <= _LONGEST_VALUE and "\n" not in text else OTHER  # No name looks like that.
