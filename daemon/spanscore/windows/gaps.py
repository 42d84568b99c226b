"""Tracks which keys sampling or a loss left out, and until when.

A window that began during such a gap is incomplete, however whole it looks.
"""

from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import Final, TypeAlias

import msgspec

from spanscore.tasks.plan import Task
from spanscore.tasks.sampling import Sampler
from spanscore.windows.records import Gaps

Coverage: TypeAlias = str
"""Which keys are passed on: a JSON object with the highest rate of each seed."""

NOTHING: Final[Coverage] = "{}"
NONE_SAMPLED: Final[Coverage] = '{"":0.0}'
"""No key is passed on, because no task samples any. NOTHING, in contrast, stands for a loss."""
_EVERYTHING: Final[Coverage] = '{"":1.0}'
_MOST_GAPS = 8


def coverage_of(tasks: Iterable[Task]) -> Coverage:
    rates: dict[str, float] = {}
    for task in tasks:
        seed, rate = task.sampler.seed or "", 1.0 if task.reads_unsampled else task.sampler.rate
        rates[seed] = max(rate, rates.get(seed, 0))
    return msgspec.json.encode(rates, order="sorted").decode()


@lru_cache(maxsize=64)
def keeper(coverage: Coverage) -> Callable[[bytes], bool]:
    """The test of whether a key is within the coverage."""
    rates = msgspec.json.decode(coverage, type=dict[str, float])
    if 1 in rates.values():
        return keeps_all
    tests = [Sampler(rate, seed).keeps for seed, rate in rates.items()]
    return tests[0] if len(tests) == 1 else lambda key: any(keeps(key) for keeps in tests)


def keeps_all(_key: bytes) -> bool:
    return True


def widened(gaps: Gaps, more: Gaps) -> Gaps:
    """Both, merged into a new mapping. To bound its size, the oldest gaps are folded into NOTHING."""
    merged = gaps | {coverage: until for coverage, until in more.items() if until > gaps.get(coverage, -1)}
    while len(merged) > _MOST_GAPS:
        oldest = min(merged.keys() - {NOTHING}, key=lambda coverage: (merged[coverage], coverage))
        merged[NOTHING] = max(merged.pop(oldest), merged.get(NOTHING, 0))
    return merged


def onward(of_traces: Gaps) -> Gaps:
    """The gaps in traces as gaps in sessions: a trace that was left out may have been of any session."""
    return {NOTHING: max(of_traces.values())} if of_traces else {}


def may_have_lost(gaps: Gaps, key: bytes, began: int) -> bool:
    return any(began <= until and not keeper(coverage)(key) for coverage, until in gaps.items())


def wanted_traces(tasks: Collection[Task]) -> Coverage:
    """Any trace may turn out to belong to a session that is sampled."""
    return _EVERYTHING if any(task.scope == "session" for task in tasks) else coverage_of(tasks)
