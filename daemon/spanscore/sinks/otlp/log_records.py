"""Scores as an ExportLogsServiceRequest: one `gen_ai.evaluation.result` event for each."""

from collections import defaultdict

from spanscore.sinks.otlp.attributes import EVENT_NAME, Attributes, export_request
from spanscore.spans.encoding import Field, pack_fixed64
from spanscore.tasks.scores import Scores

_RECORD, _TRACE_ID, _SPAN_ID = Field(2), Field(9), Field(10)
_TIME, _SEVERITY_INFO, _EVENT_NAME = b"\x09", b"\x10\x09", Field(12)(EVENT_NAME)

_on_record = Attributes(6)


def encode_log_records(scores: Scores) -> bytes:
    origin, by_project = scores.origin, defaultdict(list)
    shared = _SEVERITY_INFO + _EVENT_NAME + _on_record.of_origin(origin) + _TIME
    for target, outcome in zip(scores.targets, scores.outcomes, strict=True):
        context = _TRACE_ID(target.trace_id) + _SPAN_ID(target.span_id)
        common = shared + pack_fixed64(target.end_ns) + context + _on_record.of_target(target)
        for result in outcome:
            attributes = _on_record.before_score_id(origin, result) + origin.score_id(target, result).encode()
            by_project[target.project].append(_RECORD(common + attributes))
    return export_request(by_project)
