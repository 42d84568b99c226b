"""Reads scores back: from the file sink's lines, and from the spans in the Kafka sink's topic."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from spanscore.analysis.score_lines import FORMAT, Score, ScoreError
from spanscore.sinks.lines import LINE_START
from spanscore.sources.discovery import reading
from spanscore.sources.otlp_files import opened
from spanscore.sources.payloads import decode_payloads
from spanscore.spans import wire
from spanscore.spans.values import parse_json
from spanscore.util.errors import BadInput

_BATCH_BYTES = 2**19
_MAX_LINE_BYTES = 128 * 2**20
_SCORE_FILE = re.compile(r"[^.].*\.(jsonl|ndjson)\b.*", re.IGNORECASE)
_BOM = "\ufeff".encode()
_BEFORE_A_SCORE = re.compile(rb'(?:%s)?(?=\{"format": ?\d+, ?"id")' % _BOM)
_BEFORE_AN_ID = KeyValue(key="spanscore.score.id", value=AnyValue(string_value="0" * 32)).SerializeToString()[
    :-32
]
_JSON_ATTRIBUTES = ("spanscore.group", "spanscore.metadata")
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)

decode_scores = msgspec.json.Decoder(Score).decode_lines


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
    """A line that was cut off, or is still being written, is passed over."""
    with reading(path), opened(path) as stream:
        number = 1
        while chunk := stream.read(_BATCH_BYTES):
            chunk += (rest := stream.readline(_MAX_LINE_BYTES))
            if len(rest) == _MAX_LINE_BYTES:
                raise BadInput(f"{path}: a line holds at most {_MAX_LINE_BYTES >> 20} MB")
            try:
                scores = _decoded(chunk)
            except _UNREADABLE:
                scores = list(_line_by_line(chunk, path, number, passed_over))
            number += chunk.count(b"\n")
            yield scores


def _line_by_line(chunk: bytes, path: Path, first: int, passed_over: Counter[str]) -> Iterator[Score]:
    for number, line in enumerate(chunk.split(b"\n"), first):
        try:
            scores = _decoded(line.removeprefix(_BOM))
        except _UNREADABLE:
            # Where files were joined, a line that was cut off runs on into the next file's first.
            parts = filter(None, (part.strip(b"\0 \r") for part in _BEFORE_A_SCORE.split(line)))
            scores = [s for part in parts for s in _unless_cut_off(part, f"{path}:{number}", passed_over)]
        yield from scores


def _unless_cut_off(line: bytes, place: str, passed_over: Counter[str]) -> list[Score]:
    try:
        return _decoded(line.rstrip(b".eE+-") or line)  # Half a number would count as malformed.
    except _UNREADABLE as error:
        if LINE_START.startswith(line[: len(LINE_START)]) and str(error).endswith("was truncated"):
            passed_over["lines that were cut off"] += 1
            return []
        fields = parse_json(line.decode(errors="replace"))
        if type(fields) is dict and type(found := fields.get("format")) is int and found != FORMAT:
            raise BadInput(f"{place}: its format is {found}, and this version reads {FORMAT}") from None
        fix = "give the JSON Lines that the file sink or `eval --output` wrote"
        raise BadInput(f"{place}: not a score ({error}); {fix}") from None


def _decoded(lines: bytes) -> list[Score]:
    for score in (scores := decode_scores(lines)):
        if score.format != FORMAT:
            raise ValueError("it has another format")
        if score.time and not datetime.fromisoformat(score.time).tzinfo:
            score.time += "Z"
    return scores


def scores_in_records(payloads: Iterable[bytes], passed_over: Counter[str]) -> list[Score]:
    """The inverse of `sinks.otlp.spans`. The topic may hold the application's spans as well."""
    scores: list[Score] = []
    span, pair_of = wire.EvaluationSpan(), _DecodedAttributes().__getitem__
    for group in decode_payloads(payloads, passed_over):
        for encoded in group.spans if group.own else ():
            try:
                span.ParseFromString(encoded)
                own = dict(map(pair_of, span.attributes[:]))
                for event in span.events[:]:
                    scores.append(_score_of(span, own, dict(map(pair_of, event.attributes[:]))))
            except (DecodeError, KeyError, ValueError):
                passed_over["spans that carry no score"] += 1
    return scores


class _DecodedAttributes(dict[bytes, tuple[str, Any]]):
    """The key and the value of each encoded attribute. Most repeat from one score to the next."""

    def __init__(self) -> None:
        self._pair = KeyValue()

    def __missing__(self, encoded: bytes) -> tuple[str, Any]:
        if encoded.startswith(_BEFORE_AN_ID):  # It never repeats, and needs no parser.
            return "spanscore.score.id", encoded[len(_BEFORE_AN_ID) :].decode()
        self._pair.ParseFromString(encoded)
        key, held = self._pair.key, self._pair.value
        value = held.string_value or getattr(held, held.WhichOneof("value") or "string_value")
        decoded = self[encoded] = key, msgspec.json.decode(value) if key in _JSON_ATTRIBUTES else value
        return decoded


def _score_of(span: Any, own: dict[str, Any], event: dict[str, Any]) -> Score:
    end, row, rate = span.end_time_unix_nano, own.get("spanscore.row"), own["spanscore.sample_rate"]
    if not 0 < rate <= 1:
        raise ValueError
    error = (
        ScoreError(event["error.type"], event["spanscore.error.message"]) if "error.type" in event else None
    )
    return Score(
        format=FORMAT,
        id=event["spanscore.score.id"],
        time=msgspec.to_builtins(datetime.fromtimestamp(end // 1000 / 1e6, UTC)) if end else None,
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
        metadata=event.get("spanscore.metadata") or {},
        group=own.get("spanscore.group"),
        error=error,
        closed_by=own.get("spanscore.closed_by"),
        incomplete="spanscore.incomplete" in own,
        item=own.get("spanscore.item"),
    )
