"""Finds the scores that `report` and `export` ask for: in files, or where the config's sinks put them."""

import os
from collections import Counter
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from spanscore.analysis.score_lines import Score
from spanscore.analysis.statistics import ScoreMeaning
from spanscore.commands.defaults import CONNECTION_SECTIONS, DEFAULT_CONFIG
from spanscore.config.evaluators import EvaluatorSettings
from spanscore.config.kafka import Kafka
from spanscore.config.load import Config, load_config, read_with_overrides, validate
from spanscore.sources.period import Period
from spanscore.sources.scores import read_score_file, score_files_in, scores_in_records
from spanscore.tasks.quality import Quality
from spanscore.util.errors import BadInput, Failed
from spanscore.util.wording import choose_from

_CLOCK_SKEW_MS = 300_000
"""A score is written after its span ends, unless the application's clock is ahead."""


@dataclass
class ScoreSource:
    paths: Sequence[Path]
    config: Path | None = None
    period: Period | None = None
    tasks: Collection[str] = ()
    names: Collection[str] = ()
    """NAME or TASK/NAME."""
    passed_over: Counter[str] = field(default_factory=Counter)
    files: Sequence[Path] = ()
    description: str = ""

    def meanings(self) -> dict[str, ScoreMeaning]:
        """How to read the scores of each evaluator in the config. Empty if there is no config."""
        if not (self.config or DEFAULT_CONFIG.exists()):
            return {}
        evaluators = load_config(
            self.config or DEFAULT_CONFIG, unused=CONNECTION_SECTIONS
        ).settings.evaluators
        return {name: _meaning_of(settings) for name, settings in evaluators.items()}

    def asks_for(self, task: str, name: str) -> bool:
        return not self.names or name in self.names or f"{task}/{name}" in self.names

    async def batches(self) -> AsyncIterator[list[Score]]:
        """With every name, since a failed call is named after its binding and not after its scores.

        Raises if there is no score, or none of a task or a name that was asked for.
        """
        seen: set[tuple[str, str]] = set()
        async for scores in self._all():
            if self.period:
                scores = self._in_period(scores, self.period)
            seen.update({(score.task, score.name) for score in scores})
            if self.tasks:
                scores = [score for score in scores if score.task in self.tasks]
            yield scores
        if not seen:
            raise Failed(
                f"there is no score in {self.description}" + (f" from {self.period}" if self.period else "")
            )
        tasks = {task for task, _ in seen}
        names = {
            each for task, name in seen if task in (self.tasks or tasks) for each in (name, f"{task}/{name}")
        }
        for asked, known, noun in ((self.tasks, tasks, "is of a task"), (self.names, names, "is named")):
            if absent := sorted(set(asked) - known):
                raise BadInput(
                    f"no score in {self.description} {noun} {absent[0]}; {choose_from(absent[0], known)}"
                )

    async def _all(self) -> AsyncIterator[list[Score]]:
        source = self.paths or self._own_sink()
        if not isinstance(source, Kafka):
            self.files = score_files_in(source)
            self.description = str(self.files[0]) if len(self.files) == 1 else f"{len(self.files):,} files"
            for path in self.files:
                for scores in read_score_file(path, self.passed_over):
                    yield scores
            return
        from spanscore.sources.topics import open_topics

        self.description = f"the topic {source.topics[0]}"
        async with open_topics(source) as topics:
            ranges, cuts = await topics.since(
                max(0, self.period.since - _CLOCK_SKEW_MS) if self.period else 0
            )
            if cuts and self.period:
                self.passed_over["partitions whose earlier scores retention has deleted"] = len(cuts)
            async for records, _ in topics.read(ranges):
                yield scores_in_records([record.value for record in records], self.passed_over)
            if loss := next(topics.losses(), None):
                raise Failed(loss)

    def _in_period(self, scores: list[Score], period: Period) -> list[Score]:
        self.passed_over += Counter({"scores with no time": sum(not score.time for score in scores)})
        return [
            s for s in scores if s.time and int(datetime.fromisoformat(s.time).timestamp() * 1000) in period
        ]

    def _own_sink(self) -> Sequence[Path] | Kafka:
        """The file sink if its file is on this machine, and otherwise the Kafka sink."""
        if not (self.config or DEFAULT_CONFIG.exists()):
            raise BadInput("give the files of scores, or a config that has a file sink or a Kafka sink")
        file_config, kafka_config = self._only_sink("file"), None
        file = file_config and file_config.settings.sinks.file
        if not (file and file.path.is_file()):
            kafka_config = self._only_sink("kafka")
        if kafka_config and (sink := kafka_config.settings.sinks.kafka):
            cluster = sink.cluster or kafka_config.kafka()
            return Kafka(brokers=cluster.brokers, topics=(sink.topic,)).model_copy(
                update={"tls": cluster.tls, "sasl": cluster.sasl}
            )
        if not file or (file.path.exists() and not file.path.is_file()):
            raise BadInput("the config has no file sink or Kafka sink to read back; give the files of scores")
        return [file.path]

    def _only_sink(self, name: str) -> Config | None:
        """The config cut down to one sink, since the rest may name secrets that this machine lacks."""
        document = read_with_overrides(self.config or DEFAULT_CONFIG, os.environ)
        sinks = document.data.get("sinks")
        if not isinstance(sinks, dict) or name not in sinks:
            return None
        data = {"evaluators": {}, "sinks": {name: sinks[name]}}
        if name == "kafka" and not (isinstance(sinks[name], dict) and sinks[name].get("cluster")):
            data["kafka"] = document.data.get("kafka") or {}
        unset = {
            keys: variable
            for keys, variable in document.unset.items()
            if keys[:2] == ("sinks", name) or (keys[0] == "kafka" and "kafka" in data)
        }
        return validate(replace(document, data=data, unset=unset))


def _meaning_of(settings: EvaluatorSettings) -> ScoreMeaning:
    bounds, judge = settings.bucket_bounds(), settings.judge
    budget = judge.budget if judge else settings.budget
    return ScoreMeaning(
        Quality.of(settings.better, settings.threshold, bounds),
        (bounds[0], bounds[-1]),
        choices=judge.labels() if judge else None,
        may_run_out=budget is not None and not budget.pace,
    )
