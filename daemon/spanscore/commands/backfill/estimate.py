"""How much work a backfill would be."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from spanscore.commands.backfill.bookmark import Bookmark
from spanscore.commands.replay import Replay
from spanscore.sources.period import Period
from spanscore.sources.topics import OffsetRange, TopicRanges, length_of
from spanscore.tasks.plan import Binding

_SAMPLED_RECORDS = 2000
_SLICES = 5


class Estimate(Struct, frozen=True):
    period: Period
    records: int
    spans: int
    evaluations: dict[str, int]
    """By task and binding."""
    is_exact: bool


async def estimate_range(
    topics: TopicRanges, whole: Bookmark, replay: Replay, select: Callable[[list[bytes]], object]
) -> Estimate:
    """Selects from slices that are spread over the range, or from all of it if it is small."""
    samples, records = _samples_of(whole.left), 0
    for ranges in samples:
        async for batch, _ in topics.read(ranges):
            payloads = whole.period.payloads_of(batch)
            records += len(payloads)
            select(payloads)
    windows = sum(1 for _ in replay.select_windows())  # Those at the edges are cut, so this is never exact.
    scale = whole.records / (sum(map(length_of, samples)) or 1)
    evaluations = {
        title_of(e): round(replay.funnels.of(e.origin).pending * scale) for e in replay.plan.bindings()
    }
    return Estimate(
        whole.period,
        round(records * scale),
        round(replay.spans * scale),
        evaluations,
        scale <= 1 and not windows,
    )


def title_of(binding: Binding) -> str:
    return f"{binding.origin.task}/{binding.origin.entry}"


def _samples_of(ranges: list[OffsetRange]) -> list[list[OffsetRange]]:
    share = _SAMPLED_RECORDS / (length_of(ranges) or 1)
    if share >= 1:
        return [ranges]
    return [[_slice(offset_range, index, share) for offset_range in ranges] for index in range(_SLICES)]


def _slice(offset_range: OffsetRange, index: int, share: float) -> OffsetRange:
    part = (offset_range.end - offset_range.start) / _SLICES
    start = offset_range.start + int(part * index)
    return replace(offset_range, start=start, end=start + min(int(part), max(1, int(part * share))))
