"""All that can be seen of a running daemon, gathered for the metrics, the health checks and the page."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from prometheus_client.core import Metric

from spanscore.judges.executor import JudgeExecutor
from spanscore.observe.silence import Silence
from spanscore.observe.tallies import Tallies
from spanscore.runtime.status import Intake, Reloads, StreamStatus
from spanscore.sinks.delivery import SinkStats
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.plan import LivePlan


@dataclass
class DaemonStatus:
    plans: LivePlan
    sinks: Mapping[str, SinkStats]
    judging: JudgeExecutor = field(default_factory=lambda: JudgeExecutor({}))
    funnels: Funnels = field(default_factory=Funnels)
    tallies: Tallies = field(default_factory=Tallies)
    intake: Intake = field(default_factory=Intake)
    reloads: Reloads = field(default_factory=Reloads)
    streams: list[StreamStatus] = field(default_factory=list)
    collectors: list[Callable[[], Iterable[Metric]]] = field(default_factory=list)
    """The metrics of the stages that only some configs have."""
    stopping: bool = False
    silence: Silence = field(init=False)

    def __post_init__(self) -> None:
        self.silence = Silence(self.plans, self.funnels)

    @property
    def not_ready(self) -> str | None:
        """Why a span sent now would not be read."""
        if self.stopping:
            return "shutting down"
        return next(filter(None, (stream.not_ready for stream in self.streams)), None)
