"""The Langfuse sink."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec

from spanscore.config.sinks import LANGFUSE_ENVIRONMENT, LangfuseSink
from spanscore.sinks.annotations import Annotation
from spanscore.sinks.contract import Encoded, Rejected
from spanscore.sinks.lines import end_time
from spanscore.sinks.platform import PlatformSink, json_array
from spanscore.spans.subject import Scope, Target

_PATH = "/api/public/scores"
_MAX_TEXT_VALUE = 500


class _PartlyAccepted(msgspec.Struct):
    rejected: int


class Langfuse(PlatformSink):
    """Langfuse replaces a score that has the same id, name and date, so all three come from the target."""

    max_request_size = 2**18
    concurrency = 4
    linger = (2.5, 2.5)  # The smallest plan allows 30 requests a minute.

    def __init__(self, settings: LangfuseSink) -> None:
        keys = settings.public_key.get_secret_value(), settings.secret_key.get_secret_value()
        super().__init__(settings, aiohttp.encode_basic_auth(*keys))
        self._environment = settings.environment
        self._takes_arrays = True

    async def send(self, request: Sequence[Encoded]) -> int:
        if self._takes_arrays:
            answer = await self._client.post(json_array(request), _PATH)
            if answer.status == 207:
                return msgspec.json.decode(answer.body, type=_PartlyAccepted).rejected
            with suppress(Rejected):
                answer.raise_for_status()
                return 0
        await self._send_bare(request)
        return 0

    def _item(self, scope: Scope, target: Target, score: Annotation) -> dict[str, Any]:
        data_type, value = _typed_value(score)
        item = {
            "id": score.identifier,
            "name": score.name,
            "timestamp": end_time(target),
            "sessionId": target.session_id if scope == "session" else None,
            "traceId": target.trace_id.hex() or None if scope != "session" else None,
            "observationId": target.span_id.hex() or None if scope == "span" else None,
            "dataType": data_type,
            "value": value,
            "comment": score.explanation,
            "metadata": score.metadata | ({"label": score.label} if score.label else {}),
            "environment": self._environment or _usable(target.environment),
        }
        return {key: value for key, value in item.items() if value is not None}

    async def _send_bare(self, request: Sequence[Encoded]) -> None:
        """An older server refuses every array, and takes one score to a request."""
        if sum(part.count for part in request) > 1:
            raise Rejected("a batch was refused")
        (await self._client.post(request[0].body, _PATH)).raise_for_status()
        self._takes_arrays = False


def _usable(environment: str | None) -> str | None:
    """The environment's name if Langfuse allows it. Any other would have the score rejected."""
    name = (environment or "").lower()
    return name if LANGFUSE_ENVIRONMENT.fullmatch(name) else None


def _typed_value(score: Annotation) -> tuple[str, float | str]:
    """A Langfuse score has one value: the number, else the label, else the explanation."""
    if score.score is not None:
        is_boolean = (score.score, score.label) in ((1, "true"), (0, "false"))
        return "BOOLEAN" if is_boolean else "NUMERIC", score.score
    if score.label:
        return "CATEGORICAL", score.label
    return "TEXT", (score.explanation or score.name)[:_MAX_TEXT_VALUE]
