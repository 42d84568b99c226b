"""Writes scores and other output to files, each of which appears whole or not at all."""

import csv
import io
import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO, TypeAlias

import msgspec

from spanscore.analysis.score_lines import Score
from spanscore.sinks.lines import encode_lines
from spanscore.sources.exports import without_formula
from spanscore.sources.scores import decode_scores
from spanscore.spans.subject import Target, Value
from spanscore.tasks.scores import Scores
from spanscore.util.errors import BadInput, Failed

WriteLines: TypeAlias = Callable[[bytes], object]


_FIELDS = tuple(name for name in Score.__struct_fields__ if name not in ("error", "columns"))
_COLUMNS = (*_FIELDS, "error_type", "error_message")
_BATCH_BYTES = 2**20


def lines_of(scores: Scores, more_fields: Callable[[Target], Mapping[str, Value]] | None) -> bytes:
    """The file sink's lines, with more fields for each subject."""
    if more_fields is None:
        return encode_lines(scores)
    pairs = zip(scores.targets, scores.outcomes, strict=True)
    ends = (msgspec.json.encode(more_fields(target)) for target, outcome in pairs for _ in outcome)
    lines = zip(encode_lines(scores).splitlines(), ends, strict=True)
    return b"".join([b"%s,%s\n" % (line[:-1], end[1:]) for line, end in lines])


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete. One that is left empty does not."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise BadInput(f"{path} cannot be written: it is not a regular file")
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}") from None
    try:
        with suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        yield file
        with writing(path):
            file.flush()
            os.fsync(file.fileno())
            if file.tell():
                draft.replace(target)
    finally:
        with suppress(OSError):
            file.close()
        draft.unlink(missing_ok=True)


def refuse_to_overwrite(path: Path, inputs: Iterable[Path]) -> None:
    if path.exists() and any(map(path.samefile, inputs)):
        raise BadInput(f"--output {path} is also an input; write to another file")


def is_csv_output(path: Path) -> bool:
    """Raises if it is neither CSV nor JSON Lines."""
    if (suffix := path.suffix.lower()) not in (".jsonl", ".ndjson", ".csv"):
        raise BadInput(f"--output is {path}; give it a name that ends in .jsonl or .csv")
    return suffix == ".csv"


@contextmanager
def open_output(path: Path, inputs: Iterable[Path]) -> Iterator[WriteLines]:
    """CSV is written at the end, when all the rows' own columns are known."""
    refuse_to_overwrite(path, inputs)
    is_csv = is_csv_output(path)
    with replacing(path) as file, tempfile.TemporaryFile() as lines:

        def write(more: bytes) -> None:
            with writing(path):
                (lines if is_csv else file).write(more)

        yield write
        with writing(path):
            if lines.tell():
                own = list({column: None for score in _scores_in(lines) for column in score.columns or ()})
                header = [*_COLUMNS, *(f"row.{c}" if c.strip().lower() in _COLUMNS else c for c in own)]
                write_csv(file, header, (_cells(score, own) for score in _scores_in(lines)))


def write_csv(file: BinaryIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    # Excel takes a file with no byte-order mark for a legacy code page.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(without_formula, header))
    writer.writerows(rows)
    text.detach()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failed(f"{path} cannot be written: {error.strerror}") from None


def _scores_in(lines: IO[bytes]) -> Iterator[Score]:
    lines.seek(0)
    while batch := lines.readlines(_BATCH_BYTES):
        yield from decode_scores(b"".join(batch))


def _cells(score: Score, own_columns: Sequence[str]) -> Iterator[object]:
    error, own = score.error, score.columns or {}
    values = [*(getattr(score, name) for name in _FIELDS), error and error.type, error and error.message]
    for value in (*values, *map(own.get, own_columns)):
        if isinstance(value, dict | list | msgspec.Struct):
            yield msgspec.json.encode(value).decode() if value != {} else None
        else:
            yield without_formula(value) if isinstance(value, str) else value
