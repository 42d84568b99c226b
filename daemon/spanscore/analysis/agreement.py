"""How far an evaluator's results agree with people's labels."""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from spanscore.analysis.estimates import Z_95, Interval, Sums, WeightedValue


class LabelledCase(NamedTuple):
    unit: Hashable
    """Cases of one session, trace or question are alike, so the intervals count them as one."""
    human: str
    evaluator: str


class LabelAgreement(Struct):
    count: int
    """How many rows people gave this label."""
    precision: float | None
    precision_interval: Interval | None
    recall: float | None
    recall_interval: Interval | None


class Agreement(Struct):
    agreement: float
    agreement_interval: Interval | None
    kappa: float | None
    """Cohen's kappa. None if both sides gave one and the same label throughout."""
    kappa_interval: Interval | None
    labels: dict[str, LabelAgreement]
    confusion: dict[str, dict[str, int]]
    """By people's label, and then by the evaluator's."""


class BestThreshold(Struct):
    threshold: float
    agreement: float
    kappa: float


def agreement_of(cases: Sequence[LabelledCase]) -> Agreement:
    humans, evaluators = Counter(case.human for case in cases), Counter(case.evaluator for case in cases)
    pairs, names = Counter(case[1:] for case in cases), sorted({*humans, *evaluators})
    labels = {}
    for name in names:
        precision = _share_agreeing(case for case in cases if case.evaluator == name)
        recall = _share_agreeing(case for case in cases if case.human == name)
        labels[name] = LabelAgreement(
            humans[name], precision.mean, precision.interval(), recall.mean, recall.interval()
        )
    agreed = sum(pairs[name, name] for name in names) / len(cases)
    interval = _share_agreeing(cases).interval()
    chance = sum(humans[name] * evaluators[name] for name in names) / len(cases) ** 2
    is_defined = chance < 1 and interval is not None
    return Agreement(
        agreed,
        interval,
        _kappa(agreed, chance) if is_defined else None,
        (_kappa(interval[0], chance), _kappa(interval[1], chance)) if interval and is_defined else None,
        labels,
        {human: {evaluator: pairs[human, evaluator] for evaluator in names} for human in names},
    )


def correlation_of(
    scores: Sequence[float], humans: Sequence[float], units: int
) -> tuple[float | None, Interval | None]:
    """Pearson's r, with Fisher's interval. None if either side never varies."""
    if len(set(scores)) < 2 or len(set(humans)) < 2:
        return None, None
    r = max(-1.0, min(1.0, statistics.correlation(scores, humans)))
    if units <= 3 or abs(r) == 1:
        return r, None
    z, margin = math.atanh(r), Z_95 / math.sqrt(units - 3)
    return r, (math.tanh(z - margin), math.tanh(z + margin))


def best_threshold(scores: Sequence[float], are_bad: Sequence[bool], sign: int) -> BestThreshold | None:
    """The threshold with the highest kappa. Agreement would favour flagging nothing where little is bad."""
    count, bad = len(scores), sum(are_bad)
    worst_first = sorted(zip((score * sign for score in scores), are_bad, strict=True))
    flagged = caught = 0
    previous, candidates = None, []
    for score, alike in groupby(worst_first, itemgetter(0)):
        if previous is not None and 0 < bad < count:
            agreed = (count - bad - flagged + 2 * caught) / count
            chance = (bad * flagged + (count - bad) * (count - flagged)) / count**2
            candidates.append(
                BestThreshold(_between(previous, score) * sign + 0.0, agreed, _kappa(agreed, chance))
            )
        verdicts = [is_bad for _, is_bad in alike]
        previous, flagged, caught = score, flagged + len(verdicts), caught + sum(verdicts)
    return max(candidates, key=lambda candidate: candidate.kappa, default=None)


def _between(low: float, high: float) -> float:
    """The middle, with no more digits than it needs."""
    middles = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(2, 18))
    return next((middle for middle in middles if low < middle < high), high)


def _kappa(agreed: float, chance: float) -> float:
    return max(-1.0, (agreed - chance) / (1 - chance))


def _share_agreeing(cases: Iterable[LabelledCase]) -> Sums:
    return Sums.of(WeightedValue(case.unit, 1.0, case.human == case.evaluator) for case in cases)
