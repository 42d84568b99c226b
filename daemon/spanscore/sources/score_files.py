"""Writes scores to a file, which appears whole or not at all."""

import csv
import io
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

import msgspec

from spanscore.analysis.results import Score
from spanscore.commands.pipeline import Results
from spanscore.sinks.lines import encode_lines
from spanscore.tasks.scores import Scores
from spanscore.tasks.selection import subject_identity
from spanscore.util.errors import BadInput, Failed

WriteLines: TypeAlias = Callable[[bytes], object]

decode_scores = msgspec.json.Decoder(Score).decode_lines

_COLUMNS = (*(name for name in Score.__struct_fields__ if name != "error"), "error_type", "error_message")
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def lines_of(results: Results, keys: Mapping[bytes, str]) -> bytes:
    """The file sink's lines, each with the key of its subject if there are keys."""
    each = (calls.scores(outcomes) for calls, outcomes in results)
    return b"".join([_with_keys(scores, keys) if keys else encode_lines(scores) for scores in each])


def _with_keys(scores: Scores, keys: Mapping[bytes, str]) -> bytes:
    pairs = zip(scores.targets, scores.outcomes, strict=True)
    ends = (msgspec.json.encode(keys[subject_identity(target)]) for target, outcome in pairs for _ in outcome)
    lines = zip(encode_lines(scores).splitlines(), ends, strict=True)
    return b"".join([b'%s,"key":%s}\n' % (line[:-1], key) for line, key in lines])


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
        with _writing(path):
            file.flush()
            os.fsync(file.fileno())
            if file.tell():
                draft.replace(target)
    finally:
        with suppress(OSError):
            file.close()
        draft.unlink(missing_ok=True)


@contextmanager
def open_output(path: Path, inputs: Iterable[Path]) -> Iterator[WriteLines]:
    if path.exists() and any(map(path.samefile, inputs)):
        raise BadInput(f"--output {path} is also an input; write the scores elsewhere")
    if (suffix := path.suffix.lower()) not in (".jsonl", ".ndjson", ".csv"):
        raise BadInput(f"--output is {path}; give it a name that ends in .jsonl or .csv")
    with replacing(path) as file:

        def write(lines: bytes) -> None:
            with _writing(path):
                file.write(
                    _as_csv(lines, with_header=not file.tell()) if suffix == ".csv" and lines else lines
                )

        yield write


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failed(f"{path} cannot be written: {error.strerror}") from None


def _as_csv(lines: bytes, with_header: bool) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    if with_header:
        writer.writerow(_COLUMNS)
    for score in decode_scores(lines):
        *values, error = msgspec.structs.astuple(score)
        writer.writerow(map(_cell, (*values, error and error.type, error and error.message)))
    # Excel takes a file with no byte-order mark for a legacy code page.
    return text.getvalue().encode("utf-8-sig" if with_header else "utf-8")


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, dict):
        return msgspec.json.encode(value).decode() if value else None
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    ):
        return "'" + value
    return value
