"""Reads a config for a laptop: the embedded broker stands in for the file's cluster."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from spanscore.commands.pipeline import has_sinks
from spanscore.config.document import Document
from spanscore.config.kafka import Kafka
from spanscore.config.load import Config, read_with_overrides, validate
from spanscore.config.sinks import Sinks


def read_for_dev(
    path: Path, embedded: Kafka, *, send: bool, environment: Mapping[str, str] = os.environ
) -> Config:
    """A section that goes unused is not even validated, as it may name production's secrets and files."""
    document = read_with_overrides(path, environment)
    if not send:
        _drop(document, "sinks")
    if not _sends_to_own_cluster(document.data.get("sinks")):
        _drop(document, "kafka")
    config = validate(document)
    config.require_tasks()
    if send and not has_sinks(config.settings):
        raise config.refuse(
            ("sinks",), "--send has nowhere to send; add `sinks: {file: {path: scores.jsonl}}`"
        )
    changes = {"kafka": embedded, "sinks": _sinks_of(config)}
    return replace(config, settings=config.settings.model_copy(update=changes))


def _drop(document: Document, section: str) -> None:
    document.data.pop(section, None)
    document.unset = {keys: name for keys, name in document.unset.items() if keys[0] != section}


def _sends_to_own_cluster(sinks: object) -> bool:
    if not isinstance(sinks, dict) or "kafka" not in sinks:
        return False
    return not (isinstance(sinks["kafka"], dict) and sinks["kafka"].get("cluster"))


def _sinks_of(config: Config) -> Sinks:
    sinks = config.settings.sinks
    if not sinks.kafka or sinks.kafka.cluster:
        return sinks
    return sinks.model_copy(update={"kafka": sinks.kafka.model_copy(update={"cluster": config.kafka()})})
