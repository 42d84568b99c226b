"""All that can be seen of a running daemon. It is only read: by the metrics, the probes and the page."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from prometheus_client.core import Metric

from spanscore.observe.silence import Silence
from spanscore.observe.tallies import Tallies
from spanscore.runtime.status import Intake, Reloads, StreamStatus
from spanscore.sinks.delivery import SinkStats
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.plan import LivePlan


@dataclass(frozen=True)
class DaemonStatus:
    """Each part belongs to whatever counts it."""

    plans: LivePlan
    funnels: Funnels
    tallies: Tallies
    silence: Silence
    sinks: Mapping[str, SinkStats] = field(default_factory=dict)
    intake: Intake = field(default_factory=Intake)
    reloads: Reloads = field(default_factory=Reloads)
    streams: Sequence[StreamStatus] = ()
    collectors: Sequence[Callable[[], Iterable[Metric]]] = ()
    """The metrics of the parts that only some configs have."""
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def not_ready(self) -> str | None:
        """Why a span sent now would not be read."""
        if self.stopping.is_set():
            return "shutting down"
        return next(filter(None, (stream.not_ready for stream in self.streams)), None)
