"""A judge's student: logistic regression on hashed words and pairs of words, kept in a JSON file."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeAlias
from zlib import crc32

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from spanscore.judges.question import Question
from spanscore.tasks.evaluator import CannotLoad

FORMAT = 1
_MOST_WEIGHTS = 2**17
"""The file then takes 175 KB, which even `kubectl apply` lets into a ConfigMap."""
_MAX_FILE_SIZE = 2**20
_OPENING_WORDS = 20
"""These also count as features of their own, since how a text begins says the most."""
_MIX = np.uint64(0x9E3779B97F4A7C15)
_WORD_BYTES = bytes(c if chr(c).isalnum() or c == ord("'") or c > 127 else 32 for c in range(256)).lower()
_NOT_ASCII_PUNCTUATION = re.compile(r"[^\w\x00-\x7f]")
_UNSPACED_LETTER = re.compile("([\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff])")

_Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
_Moderate: TypeAlias = Annotated[float, Meta(ge=-1e6, le=1e6)]


class StudentFile(Struct, frozen=True):
    """Format 1. A change to it, or to `features`, needs a new format."""

    format: int
    model: str
    template: str
    """A digest of the judge's template, with its params filled in."""
    choices: dict[str, float]
    labels: Annotated[tuple[str, ...], Meta(min_length=2)]
    """The choices that it was trained on. The first has no bias and no weights."""
    confidence: _Share
    """It answers where a label's probability is above this."""
    agreement: _Share
    """How often those answers agreed with the teacher, on rows that it did not train on."""
    bias: tuple[_Moderate, ...]
    scale: _Moderate
    weights: bytes
    """Signed bytes, to be multiplied by `scale`: for each bucket, one for each label after the first."""


def template_digest(question: Question) -> str:
    return xxh3_64_hexdigest(msgspec.json.encode([question.wording, question.variables]))


def bucket_bits(labels: int) -> int:
    return max(1, _MOST_WEIGHTS // (labels - 1)).bit_length() - 1


def features(text: str, variable: int, bits: int) -> NDArray[np.intp]:
    """The buckets of a text's words and pairs of words, each once. Each variable has hashes of its own."""
    if not text.isascii():
        text = _NOT_ASCII_PUNCTUATION.sub(" ", text.replace("\u2019", "'").lower())
        text = _UNSPACED_LETTER.sub(r" \1 ", text)
    split = text.encode(errors="replace").translate(_WORD_BYTES).split()
    words = np.fromiter(map(crc32, split), np.uint64, len(split)) + np.uint64(variable + 1 << 32)
    pairs = words[:-1] * _MIX + words[1:]
    hashes = np.concatenate((words, pairs, ~words[:_OPENING_WORDS], ~pairs[:_OPENING_WORDS]))
    buckets = (hashes * _MIX >> np.uint64(64 - bits)).astype(np.intp)
    buckets.sort()
    return np.concatenate((buckets[:1], buckets[1:][buckets[1:] != buckets[:-1]]))


class Student:
    def __init__(self, path: Path, file: StudentFile, variables: Sequence[str]) -> None:
        self.path, self.agreement, self.choices = path, file.agreement, file.choices
        self.digest = xxh3_64_hexdigest(msgspec.json.encode(file))
        self._file, self._variables = file, list(dict.fromkeys(variables))
        self._bits = bucket_bits(len(file.labels))
        self._weights = np.frombuffer(file.weights, np.int8).reshape(-1, len(file.bias)).astype(np.float32)

    def confident_label(self, texts: Mapping[str, str]) -> str | None:
        file, logits, has_words = self._file, list(self._file.bias), False
        for variable, name in enumerate(self._variables):
            if len(buckets := features(texts[name], variable, self._bits)):
                scale, has_words = file.scale / math.sqrt(len(buckets)), True
                sums = self._weights.take(buckets, axis=0).sum(axis=0).tolist()
                logits = [logit + scale * total for logit, total in zip(logits, sums, strict=True)]
        highest = max(logits := [0.0, *logits])
        probability = 1 / sum([math.exp(logit - highest) for logit in logits])
        return file.labels[logits.index(highest)] if has_words and probability > file.confidence else None


def load_student(path: Path, question: Question) -> Student:
    """Raises CannotLoad unless the file is whole, and was trained for this very question."""
    try:
        file = _read(path)
    except OSError as error:
        fix = "make it with `spanscore distill`"
        raise CannotLoad(f"the student {path} cannot be read ({error.strerror}); {fix}") from None
    except (ValueError, RecursionError) as error:
        raise CannotLoad(f"{path} is not a student that `spanscore distill` wrote: {error}") from None
    differs = {
        "another template": file.template != template_digest(question),
        "other choices": file.choices != question.choices,
        f"another model, {file.model:.100}": file.model != question.model,
    }
    if others := " and ".join(what for what, is_other in differs.items() if is_other):
        raise CannotLoad(f"the student {path.name} was trained for {others}; run `spanscore distill` again")
    return Student(path, file, question.variables)


class _FormatOnly(Struct):
    format: int


def _read(path: Path) -> StudentFile:
    with path.open("rb") as opened:
        if len(content := opened.read(_MAX_FILE_SIZE + 1)) > _MAX_FILE_SIZE:
            raise ValueError("it is larger than 1MB")
    text = content.decode("utf-8-sig")
    if (found := msgspec.json.decode(text, type=_FormatOnly).format) != FORMAT:
        raise ValueError(f"it has format {found}, and this version reads format {FORMAT}")
    file = msgspec.json.decode(text, type=StudentFile)
    if len(set(file.labels) & file.choices.keys()) != len(file.labels):
        raise ValueError("its labels are not among its choices")
    columns = len(file.labels) - 1
    if len(file.bias) != columns or len(file.weights) != columns << bucket_bits(len(file.labels)):
        raise ValueError("its weights do not fit its labels")
    return file
