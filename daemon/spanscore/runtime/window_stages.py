"""The stages that assemble traces and sessions. Each exists only if a task needs it."""

from collections.abc import Sequence
from functools import partial
from typing import Self

from spanscore.kafka.ranges import RangeReader
from spanscore.runtime.member import Source
from spanscore.runtime.parts import Parts
from spanscore.runtime.runner import Runner
from spanscore.spans.subject import Scope
from spanscore.tasks.plan import assembled_for
from spanscore.windows.stream.metrics import RoutedSpans, WindowStatus, window_metrics
from spanscore.windows.stream.partitions import SNAPSHOT_SECONDS, PartitionStates
from spanscore.windows.stream.repartition import RepartitionTopic
from spanscore.windows.stream.router import Router
from spanscore.windows.stream.snapshots import Snapshots
from spanscore.windows.stream.stage import WindowStage

_LEAST_RETENTION_SECONDS = 4 * SNAPSHOT_SECONDS


class WindowStages:
    def __init__(self, parts: Parts) -> None:
        self.router: Router | None = None
        self.stages: list[tuple[RepartitionTopic, WindowStage]] = []
        self._parts = parts
        self._shards: list[PartitionStates] = []
        if scopes := assembled_for(parts.vitals.plans.current.tasks):
            self._build(scopes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for shards in self._shards:
            shards.close()

    def runners(self, spans: Runner) -> list[Runner]:
        """The runner of the span stage, and those that follow it."""
        runners = [spans]
        if self.router:
            spans.duties.append(self.router.aligner.run)
        for (link, stage), shards in zip(self.stages, self._shards, strict=True):
            source = Source.internal(f"{shards.status.scope}s", link.topic)
            runners.append(self._parts.runner(source, stage, runners[-1:]))
            runners[-1].before_draining = link.close_windows
            runners[-1].duties.append(stage.aligner.run)
        return runners

    def _build(self, scopes: Sequence[Scope]) -> None:
        parts, routed = self._parts, RoutedSpans()
        range_reader = RangeReader(parts.config.kafka())
        snapshots = Snapshots(self._link("window-state"), range_reader)
        links = [self._link(f"{scope}s") for scope in scopes]
        self.router = Router(links[0], range_reader, routed, parts.config.settings.windows.rules("trace"))
        for scope, link, onward in zip(scopes, links, [*links[1:], None], strict=True):
            self._shards.append(shards := PartitionStates(range_reader, snapshots, WindowStatus(scope)))
            stage = WindowStage(
                parts.config.settings.windows, parts.vitals.plans, parts.scorer, shards, link, onward
            )
            self.stages.append((link, stage))
        parts.vitals.collectors.append(partial(window_metrics, routed, [s.status for s in self._shards]))

    def _link(self, role: str) -> RepartitionTopic:
        topics = self._parts.topics
        return RepartitionTopic(
            topics.need(role, least_retention=_LEAST_RETENTION_SECONDS), self._parts.writer, topics
        )
