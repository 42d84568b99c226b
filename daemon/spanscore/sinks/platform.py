"""The base class of the sinks that post JSON to a product's own API: Phoenix and Langfuse."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import msgspec

from spanscore.config.sinks import Platform
from spanscore.sinks.annotations import Annotation, annotation
from spanscore.sinks.contract import Encoded, Sink, joined
from spanscore.sinks.http import HttpClient
from spanscore.spans.subject import Scope, Target
from spanscore.tasks.scores import Scores

_encoder = msgspec.json.Encoder()


class PlatformSink(Sink):
    """Scores are encoded as lines, which can be joined and divided, and become an array when sent."""

    def __init__(self, settings: Platform, authorization: str | None) -> None:
        self.encoding = self._encode
        headers = {"authorization": authorization} if authorization else {}
        self._client = HttpClient(
            settings.endpoint,
            {**headers, **settings.headers, "content-type": "application/json"},
            settings.tls,
            settings.timeout,
        )

    @abstractmethod
    def _item(self, scope: Scope, target: Target, score: Annotation) -> dict[str, Any]:
        """One score as the product's API takes it."""

    async def aclose(self) -> None:
        await self._client.aclose()

    def _encode(self, scores: Scores) -> bytes:
        origin = scores.origin
        return _encoder.encode_lines(
            self._item(origin.scope, target, annotation(origin, target, result))
            for target, outcome in zip(scores.targets, scores.outcomes, strict=True)
            for result in outcome
        )


def json_array(request: Sequence[Encoded]) -> bytes:
    return b"[%b]" % b",".join(joined(request).splitlines())
