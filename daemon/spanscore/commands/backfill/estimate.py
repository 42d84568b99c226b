"""Estimates how much work a backfill would be, for --dry-run."""

from msgspec import Struct
from msgspec.structs import replace

from spanscore.commands.replay import Replay
from spanscore.config.kafka import Kafka
from spanscore.sources.period import Period
from spanscore.sources.topics import OffsetRange, TopicRanges, batch_of, length_of
from spanscore.tasks.funnel import Skip

_SAMPLED_RECORDS = 2000
_SLICES = 5


class WorkEstimate(Struct, frozen=True):
    period: Period
    records: int
    spans: int
    evaluations: dict[str, int]
    """By task and evaluator."""
    is_exact: bool


async def estimate_work(
    topics: TopicRanges, period: Period, ranges: list[OffsetRange], replay: Replay, kafka: Kafka
) -> WorkEstimate:
    """Replays slices that are spread over the range, or all of it if it is small."""
    samples, records = _samples_of(ranges), 0
    for sample in samples:
        async for batch, _ in topics.read(sample):
            in_range = [record for record in batch if record.timestamp in period]
            records += len(in_range)
            replay.add(batch_of(in_range, kafka, replay.passed_over))
    windows = sum(1 for _ in replay.finish())  # Those at the edges are cut, so this is never exact.
    scale = length_of(ranges) / (sum(map(length_of, samples)) or 1)
    evaluations = {}
    for task in replay.plan.tasks:
        for binding in task.bindings:
            funnel = replay.funnels.of(binding.origin)
            # A slice of the spans need not meet the slice of the logs that has their content.
            unmet = funnel.skipped[Skip.MISSING_VARIABLE] if scale > 1 and task.awaits_logs else 0
            evaluations[binding.origin.title] = round((funnel.pending + unmet) * scale)
    is_exact = scale <= 1 and not windows
    return WorkEstimate(period, round(records * scale), round(replay.spans * scale), evaluations, is_exact)


def _samples_of(ranges: list[OffsetRange]) -> list[list[OffsetRange]]:
    share = _SAMPLED_RECORDS / (length_of(ranges) or 1)
    if share >= 1:
        return [ranges]
    return [[_slice(offset_range, index, share) for offset_range in ranges] for index in range(_SLICES)]


def _slice(offset_range: OffsetRange, index: int, share: float) -> OffsetRange:
    part = (offset_range.end - offset_range.start) / _SLICES
    start = offset_range.start + int(part * index)
    return replace(offset_range, start=start, end=start + min(int(part), max(1, int(part * share))))
