"""All that can be seen of a running daemon. It is only read: by the metrics, the probes and the page."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from spanscore.judges.evaluator import Judge
from spanscore.judges.executor import JudgeExecutor
from spanscore.kafka.internal_topics import InternalTopics
from spanscore.observe.silence import Silence
from spanscore.observe.tallies import Tallies
from spanscore.runtime.overflow.readers import Queue
from spanscore.runtime.status import Intake, Reloads, StreamStatus
from spanscore.sinks.status import SinkStats
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.plan import LivePlan, Task, assembled_for
from spanscore.windows.stream.router import Router
from spanscore.windows.stream.stage import WindowStage


@dataclass(frozen=True)
class DaemonStatus:
    """Each part is written by the component that owns it."""

    plans: LivePlan
    funnels: Funnels
    tallies: Tallies
    silence: Silence
    sinks: Mapping[str, SinkStats] = field(default_factory=dict)
    intake: Intake = field(default_factory=Intake)
    reloads: Reloads = field(default_factory=Reloads)
    streams: Sequence[StreamStatus] = ()
    queues: Sequence[Queue] = ()
    topics: InternalTopics | None = None
    judges: JudgeExecutor | None = None
    router: Router | None = None
    windows: Sequence[WindowStage] = ()
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def stages(self) -> list[StreamStatus]:
        """The status of each stream, and of each queue that has been used."""
        used = (q.status for q in self.queues if q.topic.partitions or not q.topic.is_optional)
        return [*self.streams, *used]

    @property
    def not_ready(self) -> str | None:
        """Why a span sent now would not be read."""
        if self.stopping.is_set():
            return "shutting down"
        reasons = [*(stage.not_ready for stage in self.stages), self.topics.trouble if self.topics else None]
        return next(filter(None, reasons), None)

    def task_lag(self, task: Task) -> float:
        """The age of the oldest work that waits in any stage that the task uses, in seconds."""
        names = {"spans", *(f"{scope}s" for scope in assembled_for([task]))}
        for binding in task.bindings:
            evaluator = binding.evaluator
            names.add(
                f"judges.{evaluator.config.provider}"
                if isinstance(evaluator, Judge)
                else f"overflow.evaluator.{binding.origin.evaluator}"
            )
        return self.lag_of(names)

    def sink_lag(self, sink: str) -> float:
        """The age of the oldest score that waits for the sink, in seconds."""
        since = self.sinks[sink].waiting_since
        return max(time.time() - since if since else 0, self.lag_of({f"overflow.sink.{sink}"}))

    def lag_of(self, stages: set[str]) -> float:
        return max((stage.lag_seconds for stage in self.stages if stage.stage in stages), default=0)
