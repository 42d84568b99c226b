"""Reads people's labels in an evaluator's terms: as one of its choices, as a score, or as good or bad."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from unicodedata import normalize

from spanscore.spans.subject import Value
from spanscore.tasks.quality import Quality

_IS_BAD = dict.fromkeys(("fail", "failed", "bad", "wrong", "incorrect"), True) | dict.fromkeys(
    ("pass", "passed", "good", "ok", "right", "correct"), False
)
_IS_TRUE = dict.fromkeys(("true", "yes", "y"), True) | dict.fromkeys(("false", "no", "n"), False)
_DECIMAL_COMMA = re.compile(r"-?\d+,\d\d?")


def label_in(cell: Value) -> str | None:
    """A label without its case, spaces around it or a full stop. None for an empty cell."""
    if isinstance(cell, float):
        return _number_text(cell) if math.isfinite(cell) else None
    text = "" if cell is None else " ".join(normalize("NFKC", str(cell)).split()).casefold().removesuffix(".")
    return _number_text(number) if (number := number_in(text)) is not None else text or None


def _number_text(number: float) -> str:
    """A fraction loses its rounding noise. A whole number, which may be a category's code, loses nothing."""
    return f"{number:.16g}" if number.is_integer() else f"{number:g}"


def number_in(text: str) -> float | None:
    try:
        number = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


@dataclass(frozen=True)
class LabelReader:
    """Gives meaning to people's labels, once `label_in` has normalised them."""

    quality: Quality
    scale: tuple[float, float] = (0.0, 1.0)
    choices: Mapping[str, float] = field(default_factory=dict)
    """The evaluator's labels, with their scores."""
    bad_labels: Collection[str] = ()
    """If there are any, every other label is good."""

    def choice(self, label: str) -> str | None:
        """The choice with that name or, failing that, the only one with that score."""
        named = [choice for choice in self.choices if label_in(choice) == label]
        found = named or [choice for choice, score in self.choices.items() if score == number_in(label)]
        return found[0] if len(found) == 1 else None

    def score(self, label: str) -> float | None:
        """The score that a label stands for. Good and bad, and yes and no, are the ends of the scale."""
        if self.bad_labels:
            return self._end(is_bad=label in self.bad_labels)
        if (choice := self.choice(label)) is not None:
            return self.choices[choice]
        if label in _IS_BAD:
            return self._end(is_bad=_IS_BAD[label])
        return self.ends[_IS_TRUE[label]] if label in _IS_TRUE else number_in(label)

    def is_bad(self, label: str) -> bool:
        if self.bad_labels:
            return label in self.bad_labels
        if (choice := self.choice(label)) is None and label in _IS_BAD:
            return _IS_BAD[label]
        return self.quality.is_bad(self.score(label), choice)

    def is_plain(self, label: str) -> bool:
        """Whether it can mean only one thing. `yes` and `correct` may answer another question."""
        return label in ("pass", "fail") or self.choice(label) is not None or number_in(label) is not None

    def unknown(self, labels: Iterable[str]) -> list[str]:
        return [label for label in labels if self.score(label) is None]

    @property
    def ends(self) -> tuple[float, float]:
        scores = self.choices.values()
        return (min(scores), max(scores)) if scores else self.scale

    def _end(self, *, is_bad: bool) -> float:
        return self.ends[is_bad == (self.quality.better == "lower")]
