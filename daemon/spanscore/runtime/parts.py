"""What every stage is built from."""

from collections.abc import Sequence
from dataclasses import dataclass

from spanscore.config.load import Config
from spanscore.kafka.internal_topics import InternalTopics
from spanscore.kafka.producer import Writer
from spanscore.kafka.stage import Stage
from spanscore.observe.status import DaemonStatus
from spanscore.runtime.member import Source
from spanscore.runtime.runner import Runner
from spanscore.runtime.scorer import Scorer


@dataclass(frozen=True)
class Parts:
    config: Config
    scorer: Scorer
    vitals: DaemonStatus
    writer: Writer
    topics: InternalTopics

    def runner(self, source: Source, stage: Stage, upstream: Sequence[Runner] = ()) -> Runner:
        """In a drain, it finishes after the `upstream` runners that feed it."""
        runner = Runner(self.config.kafka(), source, stage, self.topics, upstream)
        self.vitals.streams.append(runner.status)
        return runner
