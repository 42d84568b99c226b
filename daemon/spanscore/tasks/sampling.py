"""Keeps a stable share of traces or sessions, and a minimum for each key."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import structlog
from xxhash import xxh3_64_intdigest

from spanscore.spans.span import TRACE_ID_FIRST
from spanscore.spans.subject import Subject
from spanscore.tasks.paths import Path

_MOST_KEYS = 50_000

log = structlog.get_logger()


@dataclass(slots=True)
class Sampler:
    """Hashes the whole key, so replicas agree, samples nest, and an upstream sampler biases nothing."""

    rate: float
    seed: str | None = None
    _salt: bytes = field(init=False)
    _threshold: int = field(init=False)

    def __post_init__(self) -> None:
        self._salt = f"spanscore:{self.seed or ''}:".encode()
        self._threshold = int(self.rate * 2**64)

    def keeps(self, key: bytes) -> bool:
        return xxh3_64_intdigest(self._salt + key) < self._threshold

    def sift(self, spans: Sequence[bytes]) -> Sequence[bytes]:
        """The encoded spans, less those whose first bytes show that their trace is not kept."""
        salt, threshold, digest = self._salt, self._threshold, xxh3_64_intdigest
        return [
            span
            for span in spans
            if digest(salt + span[2:18]) < threshold or span[:2] != TRACE_ID_FIRST or len(span) < 18
        ]

    def draw(self, key: bytes) -> float:
        """A number in [0, 1), below the rate for the keys that are kept. Any further thinning uses it too."""
        return (xxh3_64_intdigest(self._salt + key) >> 11) / 2**53


@dataclass
class Minimum:
    """`at_least`: the first `count` subjects of each key and interval are scored for certain.

    That does not depend on the subject's draw, so a mean that weighs by the inverse rate stays unbiased.
    """

    path: Path
    count: int
    every_ns: int
    _taken: dict[int, Counter[int]] = field(default_factory=dict, compare=False)
    """For each interval, by the key's hash."""
    _keys: int = field(default=0, compare=False)
    _forgotten_through: int = field(default=-1, compare=False)
    _was_full: bool = field(default=False, compare=False)

    def wanting(self, subject: Subject) -> tuple[int, int] | None:
        """The subject's interval and key, if those are still short of scores."""
        if not isinstance(value := self.path.read(subject), str | int | float):
            return None
        now = time.time_ns()
        interval, key = min(subject.target().end_ns or now, now) // self.every_ns, hash(str(value))
        taken = self._taken[interval][key] if interval in self._taken else 0
        is_short = taken < self.count if taken else self._has_room_in(interval)
        return (interval, key) if is_short else None

    def take(self, interval: int, key: int) -> None:
        taken = self._taken.setdefault(interval, Counter())
        self._keys += key not in taken
        taken[key] += 1

    def _has_room_in(self, interval: int) -> bool:
        """An interval that was forgotten takes no more, or its keys could get their count twice."""
        if self._keys >= _MOST_KEYS and (oldest := min(self._taken)) < interval:
            self._keys -= len(self._taken.pop(oldest))
            self._forgotten_through = oldest
        if self._keys >= _MOST_KEYS and not self._was_full:
            self._was_full = True
            log.warning("at_least has too many keys, so new ones get only the sample", per=self.path.text)
        return self._keys < _MOST_KEYS and interval > self._forgotten_through
