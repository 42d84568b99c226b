"""Scores a past range of the topics into the configured sinks."""

import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeAlias

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from spanscore.analysis.results import Evaluation
from spanscore.analysis.summaries import Summaries
from spanscore.commands.backfill.bookmark import Bookmark, read_bookmark
from spanscore.commands.backfill.estimate import Estimate, estimate_range, title_of
from spanscore.commands.backfill.windows import PastWindows
from spanscore.commands.choice import Choice
from spanscore.commands.pipeline import Listener, Pipeline, Results, has_sinks, open_sinks
from spanscore.commands.replay import Replay, shallow_decode_records
from spanscore.config.load import Config
from spanscore.sources.period import Period, parse_period
from spanscore.sources.topics import TopicRanges, length_of, open_topics
from spanscore.tasks.funnel import Skip
from spanscore.tasks.plan import Plan
from spanscore.tasks.selection import Calls

_CUTS_SHOWN = 4

_Step: TypeAlias = tuple[list[Calls], Bookmark, float]
"""Some work, the bookmark once it is delivered, and the share that is then read."""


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
        self._request = request
        self._history = topics
        self._listener = listener
        self._replay = Replay(plan)
        self._tallies = Summaries(plan)
        self._digest = _digest(config, plan, request)
        self._state = request.state or config.document.path.with_name(
            f".spanscore-backfill-{self._digest}.json"
        )

    async def run(self) -> Evaluation:
        resumed = self._resume()
        bookmark = resumed or await self._begin()
        async with open_sinks(self._config.settings, self._listener) as deliver:
            if not has_sinks(self._config.settings):
                self._listener.noted("the config has no sink, so the scores are only summed up")
            bookmark.save(self._state)
            async with Pipeline(self._replay.funnels, self._listener, deliver) as pipeline:
                await self._score(bookmark, pipeline)
        if self._out_of_calls():
            self._listener.noted(
                "stopped at --max-calls; with a higher one the same command goes on, "
                "and judges the unfinished batch again"
            )
        else:
            self._state.unlink(missing_ok=True)
        if lost := self._history.lost_records:
            self._listener.noted(f"retention deleted {lost:,} records of the range before they were read")
        summaries = list(self._tallies.summaries(self._replay.funnels))
        has_scores = any(s.count or s.always for s in summaries) or bool(
            resumed and any(resumed.taken.values())
        )
        return Evaluation(
            summaries=summaries,
            spans=self._replay.spans,
            rows=0,
            passed_over=dict(self._replay.passed_over),
            failures=[] if has_scores else [f"nothing was scored from {bookmark.period}"],
        )

    async def estimate(self) -> Estimate:
        bookmark = await self._begin()
        self._replay.gather_windows(self._config.settings.windows)
        estimate = await estimate_range(self._history, bookmark, self._replay, self._select)
        return replace(
            estimate, evaluations={n: self._within_limit(c, 0) for n, c in estimate.evaluations.items()}
        )

    def _resume(self) -> Bookmark | None:
        if bookmark := read_bookmark(self._state, self._digest):
            self._listener.noted(
                f"resuming {bookmark.period}, with {length_of(bookmark.left):,} of {bookmark.records:,} "
                f"records left; the summary covers only those. To start again, delete {self._state}"
            )
        return bookmark

    async def _begin(self) -> Bookmark:
        period = self._request.period
        ranges, cuts = await self._history.since(period.since)
        if cuts:
            more = f", and {len(cuts) - _CUTS_SHOWN} more" if len(cuts) > _CUTS_SHOWN else ""
            shown = ", ".join(list(cuts.values())[:_CUTS_SHOWN])
            self._listener.noted(f"retention has cut the range short: {shown}{more}")
        return Bookmark(self._digest, period, length_of(ranges), ranges)

    async def _score(self, bookmark: Bookmark, pipeline: Pipeline) -> None:
        plan, taken = self._replay.plan, Counter(bookmark.taken)
        of_spans = [binding for binding in plan.bindings() if binding.origin.scope == "span"]
        of_windows = [binding for binding in plan.bindings() if binding.origin.scope != "span"]
        for bindings, steps in [(of_spans, self._span_steps), (of_windows, self._window_steps)]:
            async with aclosing(steps(bookmark)) as each:
                while bindings and (step := await anext(each, None)):
                    work, reached, share = step
                    work = [calls for calls in work if self._trim(calls, taken).targets]
                    reached = replace(reached, taken=dict(taken))
                    await pipeline.add(work, partial(self._record, reached, share, self._replay.spans))
                    if self._out_of_calls():
                        return
                    if all(taken[title_of(binding)] == self._request.limit for binding in bindings):
                        self._listener.noted(f"stopped at --limit {self._request.limit}")
                        break

    async def _span_steps(self, bookmark: Bookmark) -> AsyncGenerator[_Step, None]:
        async with aclosing(self._history.read(bookmark.left)) as batches:
            async for records, left in batches:
                work = self._select(bookmark.period.payloads_of(records))
                yield work, replace(bookmark, left=left), 1 - length_of(left) / bookmark.records

    async def _window_steps(self, bookmark: Bookmark) -> AsyncGenerator[_Step, None]:
        """A resumed run reads all again to find the same windows, and passes over those that are done."""
        replay = self._replay
        past = PastWindows(self._config, replay.plan, bookmark.period, bookmark.closed_before)
        with closing(past.windows):
            async with aclosing(past.closings(self._history)) as selections:
                async for selection in selections:
                    if not replay.plan.in_scope("span"):
                        replay.spans, replay.passed_over = past.spans, past.passed_over
                    reached = replace(bookmark, left=[], closed_before=dict(past.reached))
                    yield selection.finish(replay.funnels), reached, past.share_read
        for scope, count in past.still_open().items():
            if count and replay.plan.in_scope(scope):
                self._listener.noted(f"{scope}s that are still open, and so are not scored: {count:,}")

    def _out_of_calls(self) -> bool:
        return any(funnel.skipped[Skip.MAX_CALLS] for funnel in self._replay.funnels.values())

    def _select(self, payloads: list[bytes]) -> list[Calls]:
        replay, max_size = self._replay, self._config.kafka().max_record_size
        return replay.select_spans(shallow_decode_records(payloads, replay.passed_over, max_size))

    def _trim(self, calls: Calls, taken: Counter[str]) -> Calls:
        count = self._within_limit(len(calls.targets), taken[title_of(calls.binding)])
        taken[title_of(calls.binding)] += count
        del calls.targets[count:], calls.arguments[count:]
        return calls

    def _within_limit(self, count: int, taken: int) -> int:
        return count if self._request.limit is None else min(count, self._request.limit - taken)

    def _record(self, reached: Bookmark, share: float, spans: int, results: Results) -> None:
        self._tallies.add(results)
        if not self._out_of_calls():
            reached.save(self._state)
        self._listener.progressed(share, spans)


@asynccontextmanager
async def open_backfill(
    choice: Choice, request: BackfillRequest, listener: Listener, *, delivers: bool
) -> AsyncIterator[Backfill]:
    config = choice.read_config(needs=("kafka", "sinks") if delivers else ("kafka",))
    kafka = config.kafka()
    async with choice.open_plan(config) as plan, open_topics(kafka) as topics:
        yield Backfill(config, plan, request, topics, listener)


def _digest(config: Config, plan: Plan, request: BackfillRequest) -> str:
    """Changes with whatever would make the part already done differ from the rest."""
    settings, kafka = config.settings, config.kafka()
    asked = [request.since, request.until, request.limit, kafka.brokers, kafka.topics]
    tasks = {name: task.model_dump_json() for name, task in settings.tasks.items()}
    sections = [settings.sinks.model_dump_json(), settings.windows.model_dump_json()]
    versions = [binding.origin.version for binding in plan.bindings()]
    return xxh3_64_hexdigest(msgspec.json.encode([asked, tasks, versions, sections]))
