"""The `page` section."""

import re
from typing import Annotated
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator, Field

from spanscore.config.sinks import check_url
from spanscore.config.values import Section
from spanscore.spans.subject import Target

_LONGEST_VALUE = 200
_PLACEHOLDER = re.compile(r"\{(?:trace_id|span_id|session_id|project)\}")


def _trace_url(template: str) -> str:
    if not _PLACEHOLDER.search(template) or re.search("[{}]", _PLACEHOLDER.sub("", template)):
        raise ValueError(
            "write a URL with {trace_id}, {span_id}, {session_id} or {project} in it, "
            "and any other brace as %7B or %7D"
        )
    if "{" in urlsplit(check_url(template)).netloc:
        raise ValueError("a span may not choose the host; put the placeholders after it")
    return template


class Page(Section):
    """The status page. It shows span text, so it is served on loopback only."""

    port: Annotated[int, Field(ge=0, le=65535)] = 9465
    trace_url: Annotated[str, AfterValidator(_trace_url)] | None = None
    """Links a score to its trace in your backend, such as "http://localhost:16686/trace/{trace_id}"."""


def trace_link(template: str | None, target: Target) -> str | None:
    """None where the target lacks something that the template names."""
    ids = {"trace_id": target.trace_id.hex(), "span_id": target.span_id.hex()}
    known = ids | {"session_id": target.session_id or "", "project": target.project or ""}
    values = {name: quote(text, safe="") for name, text in known.items() if 0 < len(text) <= _LONGEST_VALUE}
    try:
        return template and template.format_map(values)
    except KeyError:
        return None
