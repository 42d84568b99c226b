"""Reads scores back: from the file sink's lines, and from the spans in the Kafka sink's topic."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1 import trace_pb2

from spanscore.analysis.score_lines import FORMAT, Score, ScoreError
from spanscore.sinks.lines import LINE_START
from spanscore.sources.discovery import reading
from spanscore.sources.otlp_files import opened
from spanscore.sources.payloads import decode_payloads
from spanscore.spans.values import parse_json
from spanscore.util.errors import BadInput

_BATCH_BYTES = 2**19
_MAX_LINE_BYTES = 128 * 2**20
_SCORE_FILE = re.compile(r"[^.].*\.(jsonl|ndjson)\b.*", re.IGNORECASE)
_BOM = "\ufeff".encode()

_decoder = msgspec.json.Decoder(Score)


def score_files_in(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for its JSON Lines files, rotated and compressed ones too."""
    files = []
    for path in paths:
        found = (
            sorted(p for p in path.rglob("*") if _SCORE_FILE.fullmatch(p.name) and p.is_file())
            if path.is_dir()
            else [path]
        )
        if not found:
            raise BadInput(f"{path} holds no .jsonl file of scores")
        files += found
    return files


def read_score_file(path: Path, passed_over: Counter[str]) -> Iterator[list[Score]]:
    """A last line that is still being written is passed over."""
    with reading(path), opened(path) as stream:
        number = 1
        while chunk := stream.read(_BATCH_BYTES):
            chunk += (rest := stream.readline(_MAX_LINE_BYTES))
            if len(rest) == _MAX_LINE_BYTES:
                raise BadInput(f"{path}: a line holds at most {_MAX_LINE_BYTES >> 20} MB")
            try:
                scores = _decoder.decode_lines(chunk)
                _check(scores)
            except (msgspec.DecodeError, ValueError, RecursionError):
                scores = list(_line_by_line(chunk, path, number, passed_over))
            number += chunk.count(b"\n")
            yield scores


def _line_by_line(chunk: bytes, path: Path, first: int, passed_over: Counter[str]) -> Iterator[Score]:
    lines = chunk.split(b"\n")
    for index, line in enumerate(lines):
        if not (line := line.removeprefix(_BOM).strip()):
            continue
        try:
            _check([score := _decoder.decode(line)])
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            fields = parse_json(line.decode(errors="replace"))
            if fields is None and index == len(lines) - 1 and LINE_START.startswith(line[: len(LINE_START)]):
                passed_over["unfinished last lines"] += 1
                continue
            if type(fields) is dict and type(found := fields.get("format")) is int and found != FORMAT:
                raise BadInput(
                    f"{path}:{first + index}: its format is {found}, and this version reads {FORMAT}"
                ) from None
            fix = "give the JSON Lines that the file sink or `eval --output` wrote"
            raise BadInput(f"{path}:{first + index}: not a score ({error}); {fix}") from None
        yield score


def _check(scores: list[Score]) -> None:
    for score in scores:
        if score.format != FORMAT:
            raise ValueError("it has another format")
        if score.time and not datetime.fromisoformat(score.time).tzinfo:
            score.time += "Z"


def scores_in_records(payloads: Iterable[bytes], passed_over: Counter[str]) -> list[Score]:
    """The inverse of `sinks.otlp.spans`. The topic may hold the application's spans as well."""
    scores: list[Score] = []
    for group in decode_payloads(payloads, passed_over):
        for encoded in group.spans if group.own else ():
            try:
                scores += _scores_on(trace_pb2.Span.FromString(encoded))
            except (DecodeError, KeyError, ValueError):
                passed_over["spans that carry no score"] += 1
    return scores


def _scores_on(span: trace_pb2.Span) -> list[Score]:
    own, end = _attributes(span), span.end_time_unix_nano
    row, rate = own.get("spanscore.row"), own["spanscore.sample_rate"]
    if not 0 < rate <= 1:
        raise ValueError
    return [
        Score(
            format=FORMAT,
            id=event["spanscore.score.id"],
            time=datetime.fromtimestamp(end // 1000 / 1e6, UTC).isoformat().replace("+00:00", "Z")
            if end
            else None,
            task=own["spanscore.task"],
            evaluator=own["spanscore.evaluator"],
            version=own["spanscore.version"],
            name=event["gen_ai.evaluation.name"],
            scope=own["spanscore.scope"],
            trace_id=None if row else span.trace_id.hex(),
            span_id=span.parent_span_id.hex() or None,
            session_id=own.get("session.id"),
            row=row,
            sample_rate=rate,
            always="spanscore.always" in own,
            score=event.get("gen_ai.evaluation.score.value"),
            label=event.get("gen_ai.evaluation.score.label"),
            explanation=event.get("gen_ai.evaluation.explanation"),
            metadata=_json(event, "spanscore.metadata") or {},
            group=_json(own, "spanscore.group"),
            error=ScoreError(event["error.type"], event["spanscore.error.message"])
            if "error.type" in event
            else None,
            closed_by=own.get("spanscore.closed_by"),
            incomplete="spanscore.incomplete" in own,
            item=own.get("spanscore.item"),
        )
        for event in map(_attributes, span.events[:])
    ]


def _attributes(owner: trace_pb2.Span | trace_pb2.Span.Event) -> dict[str, Any]:
    return {
        pair.key: (value := pair.value).string_value
        or getattr(value, value.WhichOneof("value") or "string_value")
        for pair in owner.attributes[:]
    }


def _json(attributes: dict[str, Any], key: str) -> Any:
    return msgspec.json.decode(attributes[key]) if key in attributes else None
