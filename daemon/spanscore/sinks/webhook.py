"""The webhook sink: bad results as score lines, or as a digest for Slack."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from spanscore.config.page import trace_link
from spanscore.config.sinks import WebhookSink
from spanscore.sinks.contract import Encoded, Sink
from spanscore.sinks.http import HttpClient
from spanscore.sinks.lines import ScoreLine, score_line
from spanscore.sinks.platform import json_array
from spanscore.spans.subject import Target
from spanscore.tasks.conditions import parse_result_filter
from spanscore.tasks.groups import OTHER
from spanscore.tasks.scores import Scores
from spanscore.util.wording import plural, printable
from spanscore_sandbox.results import Failure, Result

_EXAMPLES = 5
_NAMES_COUNTED = 10
_LONGEST_TEXT = 200
_LONGEST_LINK = 1000
_encoder = msgspec.json.Encoder()


class Webhook(Sink):
    max_request_size = 2**19

    def __init__(self, settings: WebhookSink, trace_url: str | None) -> None:
        self.encoding = self._encode
        self.is_digest = settings.format == "slack"
        if self.is_digest:
            self.linger = (2.0, 60.0)
        self._wanted = parse_result_filter(settings.when).matches
        self._has_content = settings.content
        self._trace_url = trace_url
        headers: dict[str, Any] = {**settings.headers, "content-type": "application/json"}
        self._client = HttpClient(settings.url.get_secret_value(), headers, settings.tls, settings.timeout)

    def select(self, scores: Scores) -> Scores:
        targets, outcomes = [], []
        for target, outcome in zip(scores.targets, scores.outcomes, strict=True):
            if wanted := [result for result in outcome if self._wanted(_facts(scores, target, result))]:
                targets.append(target)
                outcomes.append(tuple(wanted))
        return scores.holding(targets, outcomes)

    async def send(self, request: Sequence[Encoded]) -> int:
        body = (
            _encoder.encode(self._digest(request))
            if self.is_digest
            else b'{"scores":%b}' % json_array(request)
        )
        (await self._client.post(body)).raise_for_status()
        return 0

    async def aclose(self) -> None:
        await self._client.aclose()

    def _encode(self, scores: Scores) -> bytes:
        return _encoder.encode_lines([line for _, line in self._lines(scores)])

    def _lines(self, scores: Scores) -> Iterator[tuple[Target, ScoreLine]]:
        for target, outcome in zip(scores.targets, scores.outcomes, strict=True):
            for result in outcome:
                line = score_line(scores.origin, target, result)
                yield target, line if self._has_content else _without_content(line, result, scores)

    def _digest(self, request: Sequence[Encoded]) -> dict[str, Any]:
        """A Slack message with a count for each score name and a few examples, spread over the names."""
        counts: Counter[str] = Counter()
        ranked: list[tuple[int, int, Target, ScoreLine]] = []
        for target, line in (pair for part in request for pair in self._lines(part.scores)):
            counts[name := f"{line.task}/{line.name}"] += 1
            if counts[name] <= _EXAMPLES:
                ranked.append((counts[name], len(ranked), target, line))
        examples = [self._example(target, line) for *_, target, line in sorted(ranked)[:_EXAMPLES]]
        by_name = ", ".join(
            f"{_escaped(name)} {count:,}" for name, count in counts.most_common(_NAMES_COUNTED)
        )
        lines = [f"*spanscore: {plural(counts.total(), 'result')} to look at* ({by_name})", *examples]
        if unshown := counts.total() - len(examples):
            lines.append(f"and {unshown:,} more")
        return {"text": "\n".join(lines), "unfurl_links": False, "unfurl_media": False}

    def _example(self, target: Target, line: ScoreLine) -> str:
        verdict = [
            None if line.score is None else f"{line.score:g}",
            line.label,
            line.error and line.error.type,
        ]
        facts = [f"{line.task}/{line.name}", *verdict, *(line.group or {}).values()]
        where = f"trace {line.trace_id}" if line.trace_id else f"row {line.row}"
        if (link := trace_link(self._trace_url, target)) and len(link) <= _LONGEST_LINK:
            where = f"<{_entities(link).replace('|', '%7C')}|{where}>"
        example = f"• {' '.join(_escaped(fact) for fact in facts if fact)} {where}"
        why = line.error.message if line.error else line.explanation
        return f"{example}\n    {_escaped(why)}" if why else example


def _facts(scores: Scores, target: Target, result: Result) -> dict[str, object]:
    origin = scores.origin
    return {
        "bad": scores.quality.is_bad(result.score, result.label),
        "score": result.score,
        "label": result.label,
        "explanation": result.explanation,
        "metadata": result.metadata,
        "error": result.error and result.error.type,
        "name": origin.score_name(result),
        "task": origin.task,
        "evaluator": origin.evaluator,
        "scope": origin.scope,
        "group": target.group,
        "always": target.forced,
    }


def _without_content(line: ScoreLine, result: Result, scores: Scores) -> ScoreLine:
    """Removes all that may be span text, including labels and names found in neither code nor config."""
    if result.name and result.name not in scores.known_words:
        line.name = scores.origin.score_name(Result(name=OTHER))
    if line.label not in scores.known_words:
        line.label = None
    line.explanation, line.metadata, line.error = None, {}, line.error and Failure(line.error.type, "")
    return line


def _escaped(text: str) -> str:
    """Slack reads no markup in a code span. A zero-width space disarms a bare @channel for other servers."""
    plain = printable(text, width=_LONGEST_TEXT).replace("`", "'")
    return "`" + _entities(re.sub(r"@(?=\w)", "@\u200b", plain)) + "`"


def _entities(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
