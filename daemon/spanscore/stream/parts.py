"""What every stage is built from."""

from collections.abc import Sequence
from dataclasses import dataclass

from spanscore.config.load import Config
from spanscore.kafka.writer import Writer
from spanscore.observe.vitals import Vitals
from spanscore.scoring import Scorer
from spanscore.stream.runner import Runner
from spanscore.stream.source import Source
from spanscore.stream.stage import Stage
from spanscore.stream.topics import InternalTopics


@dataclass(frozen=True)
class Parts:
    config: Config
    scorer: Scorer
    vitals: Vitals
    writer: Writer
    topics: InternalTopics

    def runner(self, source: Source, stage: Stage, upstream: Sequence[Runner] = ()) -> Runner:
        """In a drain, it finishes after the `upstream` runners that feed it."""
        runner = Runner(self.config.kafka(), source, stage, self.topics, upstream)
        self.vitals.streams.append(runner.status)
        return runner
