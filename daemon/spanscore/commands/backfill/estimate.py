"""How much work a backfill would be."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from spanscore.commands.backfill.bookmark import Bookmark
from spanscore.commands.replay import Replay
from spanscore.sources.period import Period
from spanscore.sources.topics import History, Stretch, length_of
from spanscore.tasks.plan import Entry

_SAMPLED_RECORDS = 2000
_SLICES = 5


class Estimate(Struct, frozen=True):
    period: Period
    records: int
    spans: int
    evaluations: dict[str, int]
    """By task and entry."""
    is_exact: bool


async def estimate_range(
    history: History, whole: Bookmark, replay: Replay, select: Callable[[list[bytes]], object]
) -> Estimate:
    """Selects from slices that are spread over the range, or from all of it if it is small."""
    samples, records = _samples_of(whole.left), 0
    for stretches in samples:
        async for batch, _ in history.read(stretches):
            payloads = whole.period.payloads_of(batch)
            records += len(payloads)
            select(payloads)
    windows = sum(1 for _ in replay.select_windows())  # Those at the edges are cut, so this is never exact.
    scale = whole.records / (sum(map(length_of, samples)) or 1)
    evaluations = {
        title_of(e): round(replay.funnels.of(e.origin).pending * scale) for e in replay.plan.entries()
    }
    return Estimate(
        whole.period,
        round(records * scale),
        round(replay.spans * scale),
        evaluations,
        scale <= 1 and not windows,
    )


def title_of(entry: Entry) -> str:
    return f"{entry.origin.task}/{entry.origin.entry}"


def _samples_of(stretches: list[Stretch]) -> list[list[Stretch]]:
    share = _SAMPLED_RECORDS / (length_of(stretches) or 1)
    if share >= 1:
        return [stretches]
    return [[_slice(stretch, index, share) for stretch in stretches] for index in range(_SLICES)]


def _slice(stretch: Stretch, index: int, share: float) -> Stretch:
    part = (stretch.end - stretch.start) / _SLICES
    start = stretch.start + int(part * index)
    return replace(stretch, start=start, end=start + min(int(part), max(1, int(part * share))))
