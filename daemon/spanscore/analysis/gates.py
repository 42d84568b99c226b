"""Decides whether a run is good enough to ship."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from spanscore.analysis.results import Summary, named
from spanscore.config.values import parse_percent
from spanscore.util.errors import BadInput
from spanscore.util.wording import choose_from


@dataclass(frozen=True)
class Gates:
    under: Mapping[str, float]
    over: Mapping[str, float]
    max_unscored: int | str
    """A count, or a percentage such as "2%"."""

    def __post_init__(self) -> None:
        self._allowed(0)
        for name, bound in [*self.under.items(), *self.over.items()]:
            if not math.isfinite(bound):
                raise BadInput(f"the gate on {name} is {bound}; write a number such as 0.9")

    def failures(self, summaries: list[Summary]) -> Iterator[str]:
        if not any(summary.count or summary.always for summary in summaries):
            why = next((summary.why_missing for summary in summaries if summary.why_missing), None)
            yield f"nothing was scored: {why}" if why else "nothing was scored; `spanscore preview` shows why"
        for name in {**self.under, **self.over}:
            if not (found := named(name, summaries)):
                yield f"no score is named {name}; {choose_from(name, {s.name for s in summaries})}"
            for summary in found:
                title = summary.full_name if len(found) > 1 else name
                yield from (f"{title}: {miss}" for miss in self._misses(name, summary))

    def _misses(self, name: str, summary: Summary) -> Iterator[str]:
        if (mean := summary.mean) is None:
            yield "there is no numeric score to hold to the gate"
        else:
            if name in self.under and _is_less(mean, self.under[name]):
                yield f"the mean, {_beside(mean, self.under[name])}, is under {self.under[name]:g}"
            if name in self.over and _is_less(self.over[name], mean):
                yield f"the mean, {_beside(mean, self.over[name])}, is over {self.over[name]:g}"
        if summary.unscored > self._allowed(summary.count + summary.always + summary.unscored):
            yield (
                f"{summary.unscored:,} unscored for errors or missing variables, "
                f"and --max-unscored is {self.max_unscored}"
            )

    def _allowed(self, total: int) -> float:
        text = str(self.max_unscored).strip()
        try:
            return int(text) if text.isdecimal() else parse_percent(text) * total + 1e-9
        except ValueError:
            raise BadInput(
                f"--max-unscored is {text}; write a count such as 3, or a share such as 2%"
            ) from None


def _is_less(left: float, right: float) -> bool:
    """Sums of floats drift, and a mean that is exactly the bound passes."""
    return not (left >= right or math.isclose(left, right, rel_tol=1e-11))


def _beside(mean: float, bound: float) -> str:
    """With enough digits to differ from the bound."""
    return next((text for digits in (4, 8) if float(text := f"{mean:.{digits}g}") != bound), repr(mean))
