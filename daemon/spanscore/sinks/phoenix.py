"""The Phoenix sink: scores become annotations of spans, traces and sessions."""

import re
from collections.abc import Sequence
from typing import Any

from spanscore.config.sinks import PhoenixSink
from spanscore.sinks.annotations import Annotation
from spanscore.sinks.contract import Encoded, Rejected, TooEarly
from spanscore.sinks.platform import PlatformSink, json_array
from spanscore.spans.subject import Scope, Target

_MISSING = re.compile(r"\w+ with IDs (.*) do not exist", re.DOTALL)
_SEPARATOR = ", "
_NUL = re.compile(rb"(?<!\\)((?:\\\\)*)\\u0000")


class Phoenix(PlatformSink):
    """Writes with `sync=true`: otherwise Phoenix answers first, and may discard the annotation later."""

    max_request_size = 2**17  # It inserts row by row, so a large request would outlast the timeout.
    concurrency = 2

    def __init__(self, settings: PhoenixSink) -> None:
        key = settings.api_key.get_secret_value() if settings.api_key else ""
        super().__init__(settings, f"Bearer {key}" if key else None)
        self._patience = settings.wait_for_span

    async def send(self, request: Sequence[Encoded]) -> int:
        for scope in {part.scores.origin.scope for part in request}:
            await self._annotate(scope, [part for part in request if part.scores.origin.scope == scope])
        return 0

    def _item(self, scope: Scope, target: Target, score: Annotation) -> dict[str, Any]:
        return {
            f"{scope}_id": _target_id(scope, target),
            "name": score.name,
            "identifier": score.identifier,
            "annotator_kind": score.annotator_kind,
            "result": {"score": score.score, "label": score.label, "explanation": score.explanation},
            "metadata": score.metadata,
        }

    async def _annotate(self, scope: Scope, request: Sequence[Encoded]) -> None:
        body = b'{"data":%b}' % _storable(json_array(request))
        answer = await self._client.post(body, f"/v1/{scope}_annotations", {"sync": "true"})
        if answer.status == 404 and (listed := _MISSING.search(answer.body.decode(errors="replace"))):
            sent = {_target_id(scope, target) for part in request for target in part.scores.targets}
            missing = _missing(sent, listed[1])
            raise TooEarly(
                lambda of, target: of == scope and _target_id(of, target) in missing, self._patience
            )
        answer.raise_for_status()


def _target_id(scope: Scope, target: Target) -> str:
    if scope == "session":
        return target.session_id or ""
    return (target.span_id if scope == "span" else target.trace_id).hex()


def _missing(sent: set[str], listing: str) -> set[str]:
    if len(sent) == 1:
        return sent
    missing = sent.intersection(listing.split(_SEPARATOR))
    if not missing or any(_SEPARATOR in session for session in sent):
        raise Rejected("the list of missing targets has two readings")  # Smaller requests will settle it.
    return missing


def _storable(json: bytes) -> bytes:
    """Replaces each NUL, which on PostgreSQL would cause a 500 that is retried for ever."""
    return _NUL.sub(rb"\1\\ufffd", json) if rb"\u0000" in json else json
