"""Runs the real command line in its own process, as a user would."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

from prometheus_client.parser import text_string_to_metric_families

from tests.support.kafka_topics import unique_name
from tests.support.otlp import make_request, make_span
from tests.support.wait import wait_until

COMMAND = [sys.executable, "-m", "spanscore"]
LENGTH = "def evaluate(output):\n    return {'score': len(output), 'label': 'measured'}\n"


def spanscore(*arguments, cwd=None, env=None, timeout=120, command=COMMAND):
    command = [*command, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=timeout
    )


def answer(text="hello", attributes=None, **span_fields):
    attributes = {"openinference.span.kind": "AGENT", "output.value": text} | (attributes or {})
    return make_span(attributes, **span_fields)


def merged(base, changes):
    """`changes` laid over `base`, section by section. None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if nested else value
    return {key: value for key, value in result.items() if value is not None}


class Project:
    """A folder with a config that scores every span of a new topic into a file, and the daemons run on it."""

    def __init__(self, folder: Path, broker, partitions=4):
        self.folder, self.broker = folder, broker
        self.topic, self.group = broker.create_topic(partitions=partitions), unique_name("group")
        self.path = folder / "spanscore.yaml"
        self.daemons = []
        self.evaluator("length", LENGTH)
        kafka = {"brokers": broker.address, "topics": [self.topic], "group": self.group, "start": "earliest"}
        self.config = {
            "kafka": kafka | {"session_timeout": "6s"},
            "sinks": {"file": {"path": "scores-${REPLICA:-0}.jsonl"}},
            "server": {"listen": "127.0.0.1:0"},
            "page": {"port": 0},
            "evaluators": {"length": {"python": "length.py"}},
            "tasks": {"all": {"sample": "100%", "evaluators": ["length"]}},
        }
        self.configure()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for daemon in self.daemons:
            daemon.kill()
            print(daemon.log_text()[-6000:])

    def configure(self, **sections):
        self.config = merged(self.config, sections)
        self.path.write_text(json.dumps(self.config, indent=1))

    def evaluator(self, name, source):
        (self.folder / f"{name}.py").write_text(dedent(source))

    def send(self, spans, per_record=10, **options):
        """Returns the spans' ids."""
        spans = [answer() for _ in range(spans)] if isinstance(spans, int) else list(spans)
        records = [make_request(spans[at : at + per_record]) for at in range(0, len(spans), per_record)]
        self.broker.produce(self.topic, records, **options)
        return {span.span_id.hex() for span in spans}

    def start(self, *arguments, env=None, ready=True, command=COMMAND):
        replica = len(self.daemons)
        env = {"REPLICA": str(replica)} | (env or {})
        self.daemons.append(
            Daemon(["run", "-c", self.path, *arguments], self.folder / f"log-{replica}", env, command)
        )
        if ready:
            self.daemons[-1].wait_ready()
        return self.daemons[-1]

    def drain(self, env=None, command=COMMAND):
        daemon = self.start("--drain", env=env, ready=False, command=command)
        assert daemon.process.wait(120) == 0, daemon.log_text()
        return daemon

    def scores(self):
        texts = (path.read_text() for path in sorted(self.folder.glob("scores-*.jsonl")))
        return [json.loads(line) for text in texts for line in text.split("\n")[:-1]]

    def scored_ids(self, **matching):
        return {score["span_id"] for score in self.scores() if matching.items() <= score.items()}

    def wait_scored(self, span_ids, timeout=60, **matching):
        wait_until(lambda: self.scored_ids(**matching) >= span_ids, timeout)

    def committed(self):
        return self.broker.committed(self.group, self.topic)

    def wait_committed(self, timeout=60):
        wait_until(lambda: self.committed() == self.broker.end_offsets(self.topic), timeout)


class Daemon:
    def __init__(self, arguments, log: Path, env=None, command=COMMAND):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [*command, *map(str, arguments)], stderr=output, env=os.environ | (env or {})
            )

    def log_text(self):
        return self._log.read_text()

    def logs(self, containing=""):
        lines = [json.loads(line) for line in self.log_text().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if containing in line["event"]]

    def url(self, name):
        """Of `metrics` or the `page`."""

        def started():
            assert self.process.poll() is None, self.log_text()
            return self.logs("started")

        return wait_until(started, 60)[0][name]

    def get(self, path):
        try:
            with urllib.request.urlopen(
                self.url("metrics").removesuffix("/metrics") + path, timeout=30
            ) as got:
                return got.status, got.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def wait_ready(self, timeout=60):
        wait_until(lambda: self.get("/readyz")[0] == 200, timeout)

    def samples(self):
        return [
            s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples
        ]

    def metric(self, metric, samples=None, **labels):
        """The sum of the series that have these labels."""
        named = [s for s in samples or self.samples() if s.name == f"spanscore_{metric}"]
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    def assert_funnels_add_up(self):
        samples = self.samples()
        parts = ("scored_total", "failed_total", "skipped_total", "pending", "handed_on_total")
        bindings = [sample for sample in samples if sample.name == "spanscore_seen_total"]
        assert bindings
        for seen in bindings:
            assert seen.value == sum(self.metric(part, samples, **seen.labels) for part in parts), seen

    def stop(self, timeout=60):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(timeout)

    def kill(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        self.process.wait()
