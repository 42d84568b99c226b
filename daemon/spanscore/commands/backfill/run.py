"""Scores a past range of the topics into the configured sinks."""

import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import astuple, replace

from spanscore.analysis.gates import nothing_scored
from spanscore.analysis.results import Evaluation
from spanscore.analysis.summaries import Summaries
from spanscore.commands.backfill.bookmark import Bookmark, StoredPeriod, StoredRange, digest_of, read_bookmark
from spanscore.commands.backfill.estimate import WorkEstimate, estimate_work
from spanscore.commands.backfill.reading import RangeReplay
from spanscore.commands.options import PlanOptions
from spanscore.commands.pipeline import Listener, Pipeline, Results, has_sinks, open_sinks
from spanscore.commands.replay import Replay
from spanscore.config.load import Config
from spanscore.sources.period import Period, parse_period
from spanscore.sources.topics import OffsetRange, TopicRanges, length_of, open_topics, topics_for
from spanscore.tasks.funnel import Skip
from spanscore.tasks.plan import Plan
from spanscore.tasks.selection import Calls
from spanscore.windows.stored import StoredWindows

_CUTS_SHOWN = 4


@dataclass
class BackfillRequest:
    since: str
    until: str | None = None
    limit: int | None = None
    """The most evaluations for each binding."""
    state: Path | None = None
    period: Period = field(init=False)

    def __post_init__(self) -> None:
        self.period = parse_period(self.since, self.until, time.time())


class Backfill:
    def __init__(
        self, config: Config, plan: Plan, request: BackfillRequest, topics: TopicRanges, listener: Listener
    ) -> None:
        self._config = config
        self._plan = plan
        self._request = request
        self._topics = topics
        self._listener = listener
        self._summaries = Summaries(plan)
        self._digest = digest_of(config, plan, [request.since, request.until, request.limit])
        self._state = request.state or config.document.path.with_name(
            f".spanscore-backfill-{self._digest}.json"
        )

    async def run(self) -> Evaluation:
        bookmark = await self._resume_or_begin()
        period, left = Period(*astuple(bookmark.period)), [OffsetRange(*astuple(r)) for r in bookmark.left]
        reading = RangeReplay(self._config, self._plan, period, left, bookmark.closed_before)
        with closing(self._summaries), closing(await reading.start(self._topics)) as replay:
            await self._score(bookmark, reading, replay)
            summaries, failures = list(self._summaries.summaries(replay.funnels)), []
        for loss in self._topics.losses():
            self._listener.noted(loss)
        if _is_out_of_calls(replay):
            failures.append(
                "stopped at --max-calls; with a higher one the same command goes on, "
                "and judges the unfinished batch again"
            )
        else:
            self._state.unlink(missing_ok=True)
            if (nothing := nothing_scored(summaries)) and not any(bookmark.taken.values()):
                failures.append(
                    nothing if replay.spans else f"nothing was scored: there is no span from {period}"
                )
        return Evaluation(
            summaries=summaries,
            spans=replay.spans,
            rows=0,
            passed_over=dict(replay.passed_over),
            failures=failures,
        )

    async def estimate(self) -> WorkEstimate:
        config, period, ranges = self._config, self._request.period, await self._find_ranges()
        with closing(Replay(self._plan, StoredWindows(self._plan, config.settings.windows.rules))) as replay:
            estimate = await estimate_work(self._topics, period, ranges, replay, config.kafka())
        return replace(
            estimate, evaluations={n: self._within_limit(c, 0) for n, c in estimate.evaluations.items()}
        )

    async def _resume_or_begin(self) -> Bookmark:
        if bookmark := read_bookmark(self._state, self._digest):
            left = sum(each.end - each.start for each in bookmark.left)
            self._listener.noted(
                f"resuming {Period(*astuple(bookmark.period))}, with {left:,} of {bookmark.records:,} "
                f"records left; the summary covers only those. To start again, delete {self._state}"
            )
            return bookmark
        period, ranges = StoredPeriod(*astuple(self._request.period)), await self._find_ranges()
        return Bookmark(self._digest, period, length_of(ranges), _stored(ranges))

    async def _find_ranges(self) -> list[OffsetRange]:
        ranges, cuts = await self._topics.since(self._request.period.since)
        if cuts:
            more = f", and {len(cuts) - _CUTS_SHOWN} more" if len(cuts) > _CUTS_SHOWN else ""
            shown = ", ".join(list(cuts.values())[:_CUTS_SHOWN])
            self._listener.noted(f"retention has cut the range short: {shown}{more}")
        return ranges

    async def _score(self, bookmark: Bookmark, reading: RangeReplay, replay: Replay) -> None:
        taken, limit = Counter(bookmark.taken), self._request.limit
        async with (
            open_sinks(self._config.settings, self._listener) as deliver,
            Pipeline(replay.funnels, self._listener, deliver) as pipeline,
            aclosing(reading.work(self._topics)) as batches,
        ):
            if not has_sinks(self._config.settings):
                self._listener.noted("the config has no sink, so the scores are only summed up")
            bookmark.save(self._state)
            async for work in batches:
                work = [calls for calls in work if self._trim(calls, taken).targets]
                done = {"taken": dict(taken), "closed_before": dict(reading.closed_before)}
                reached = replace(bookmark, left=_stored(reading.left), **done)
                await pipeline.add(work, partial(self._record, replay, reached, reading.share_read))
                if _is_out_of_calls(replay):
                    return
                if all(taken[binding.origin.title] == limit for binding in self._plan.bindings()):
                    self._listener.noted(f"stopped at --limit {limit}")
                    return
        for scope, count in reading.still_open().items():
            if count and self._plan.in_scope(scope):
                self._listener.noted(f"{scope}s that are still open, and so are not scored: {count:,}")

    def _trim(self, calls: Calls, taken: Counter[str]) -> Calls:
        count = self._within_limit(len(calls.targets), taken[calls.binding.origin.title])
        taken[calls.binding.origin.title] += count
        del calls.targets[count:], calls.arguments[count:]
        return calls

    def _within_limit(self, count: int, taken: int) -> int:
        return count if self._request.limit is None else min(count, self._request.limit - taken)

    def _record(self, replay: Replay, reached: Bookmark, share: float, results: Results) -> None:
        self._summaries.add(results)
        if not _is_out_of_calls(replay):
            reached.save(self._state)
        self._listener.progressed(share, replay.spans)


def _is_out_of_calls(replay: Replay) -> bool:
    return any(funnel.skipped[Skip.MAX_CALLS] for funnel in replay.funnels.values())


def _stored(ranges: list[OffsetRange]) -> list[StoredRange]:
    return [StoredRange(each.topic, each.partition, each.start, each.end) for each in ranges]


@asynccontextmanager
async def open_backfill(
    options: PlanOptions, request: BackfillRequest, listener: Listener, *, delivers: bool
) -> AsyncIterator[Backfill]:
    config = options.read_config(needs=("kafka", "sinks") if delivers else ("kafka",))
    kafka = config.kafka()
    async with options.open_plan(config) as plan, open_topics(kafka, topics_for(plan, kafka)) as topics:
        yield Backfill(config, plan, request, topics, listener)
