"""A healthy task and sink beside a slow evaluator or a failing sink, and what overflow costs."""

import argparse
import json
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from benchmarks import traffic
from benchmarks.measure import consume, peak_megabytes
from benchmarks.pace import send_steadily
from benchmarks.rig import POLICY, Job, new_project
from tests.support.daemon import COMMAND, answer
from tests.support.kafka import ApacheKafka
from tests.support.otlp import make_request
from tests.support.otlp_server import OtlpServer, Reply
from tests.support.wait import wait_until

_SPANS_A_SECOND, _SPANS_IN_A_RECORD = 500, 25
_QUICK = "def evaluate(output):\n    return len(output)\n"
_SLEEPS = "import time\ndef evaluate(output):\n    time.sleep(0.2)\n    return 1\n"
_SPINS = """import time
def evaluate(output):
    until = time.process_time() + 0.2
    while time.process_time() < until:
        sum(range(1000))
    return 1
"""
_HANGS = "def evaluate(output):\n    while int(output) % 500 == 499:\n        pass\n    return 1\n"
_SHORT_WINDOWS = {"trace_quiet": "1s", "trace_idle": "1s", "session_idle": "1s"}


def _slowly(_request):
    threading.Timer(3, (answered := threading.Event()).set).start()
    return Reply(held_until=answered)


def _without_some_spans(request):
    """As Phoenix answers while one span in eight has yet to reach it."""
    missing = [item["span_id"] for item in json.loads(request.body)["data"] if item["span_id"] < "2"]
    return Reply(404, f"Spans with IDs {', '.join(missing)} do not exist".encode()) if missing else Reply()


@dataclass(frozen=True)
class Trouble:
    """What runs beside a quick evaluator of every span, and a webhook that takes every score."""

    evaluators: list[str] = field(default_factory=list)
    task: dict = field(default_factory=lambda: {"sample": "10%"})
    sink: str | None = None
    reply: object = None
    span_bytes: int = 4000


TROUBLES = {
    "none": Trouble([_QUICK], sink="otlp", reply=Reply()),
    **{
        f"{name}-{scope}": Trouble([source], {"scope": scope, "sample": "10%"})
        for name, source in [("sleeping", _SLEEPS), ("spinning", _SPINS)]
        for scope in ("span", "trace", "session")
    },
    "hanging": Trouble([_HANGS], {"sample": "100%"}),
    "20-sleeping": Trouble([_SLEEPS] * 20),
    "20-spinning": Trouble([_SPINS] * 20),
    "dead-sink": Trouble(sink="otlp", reply=Reply(503)),
    "silent-sink": Trouble(sink="otlp", reply=Reply(held_until=threading.Event())),
    "slow-sink": Trouble(sink="otlp", reply=_slowly),
    "rejecting-sink": Trouble(sink="otlp", reply=Reply(400)),
    "phoenix": Trouble(sink="phoenix", reply=_without_some_spans),
    "tiny-spans": Trouble([_QUICK] * 20, {"sample": "100%"}, "otlp", Reply(503), span_bytes=0),
}


class Trial:
    def __init__(self, project, trouble: Trouble, healthy: OtlpServer, ailing: OtlpServer):
        self.project, self.trouble, self.healthy, self.ailing = project, trouble, healthy, ailing
        self.names = [f"e{number}" for number in range(len(trouble.evaluators))]
        self.sent_at = {}
        for name, source in zip(self.names, trouble.evaluators, strict=True):
            project.evaluator(name, source)
        ailing.default = trouble.reply
        project.configure(
            kafka={"session_timeout": None},
            windows=_SHORT_WINDOWS,
            evaluators={name: {"python": f"{name}.py"} for name in self.names},
            tasks={"other": trouble.task | {"evaluators": self.names}} if self.names else {},
            sinks={"file": None, "webhook": {"url": healthy.http_url, "when": "task != ''"}}
            | ({trouble.sink: {"endpoint": ailing.http_url}} if trouble.sink else {}),
        )

    def send(self, seconds: float) -> None:
        padding = {"input.value": "x" * self.trouble.span_bytes}
        numbers = range(int(seconds * _SPANS_A_SECOND))
        spans = [answer(str(n), padding | {"session.id": str(n)}, start_ns=time.time_ns()) for n in numbers]
        groups = [spans[at : at + _SPANS_IN_A_RECORD] for at in numbers[::_SPANS_IN_A_RECORD]]
        records, per_second = list(map(make_request, groups)), _SPANS_A_SECOND / _SPANS_IN_A_RECORD
        times = send_steadily(self.project.broker, self.project.topic, records, per_second)
        self.sent_at = {s.span_id.hex(): at for group, at in zip(groups, times, strict=True) for s in group}

    def mend(self) -> None:
        self.ailing.default = Reply()
        for name in self.names:
            self.project.evaluator(name, _QUICK)

    def arrivals(self) -> list[tuple[tuple[str, str], float]]:
        """At the healthy sink: each score's name and span, and when it came."""
        return [
            ((line["name"], line["span_id"]), request.received_at)
            for request in self.healthy.accepted
            for line in json.loads(request.body)["scores"]
        ]

    def delay(self, before: float) -> float:
        """The healthy task's 99th percentile, of the spans that were sent before that time."""
        first = dict(reversed(self.arrivals()))
        delays = [first["length", span] - at for span, at in self.sent_at.items() if at < before]
        return statistics.quantiles(delays, n=100)[98]

    def repeats(self) -> str:
        """Checks first that nothing is lost."""
        counts = Counter(score for score, _ in self.arrivals())
        sample = float(self.trouble.task["sample"].rstrip("%")) / 100
        by_name = Counter(name for name, _ in counts)
        assert by_name.pop("length") == len(self.sent_at), "the healthy task lost scores"
        assert set(by_name) == set(self.names), "an evaluator scored nothing"
        assert all(abs(n / len(self.sent_at) / sample - 1) <= (sample < 1) / 5 for n in by_name.values())
        healthy = sum(count - 1 for (name, _), count in counts.items() if name == "length")
        words = f"repeated {healthy} healthy scores and {counts.total() - len(counts) - healthy} others"
        if not self.trouble.sink:
            return words
        taken = Counter(span.span_id for span in self.ailing.spans)
        if self.trouble.sink == "phoenix":
            items = (item for request in self.ailing.accepted for item in json.loads(request.body)["data"])
            taken = Counter(item["identifier"] for item in items)
        assert len(taken) == len(counts), f"the ailing sink has {len(taken)} of {len(counts)} scores"
        return f"{words}, and {taken.total() - len(taken)} to the ailing sink"


@contextmanager
def _trial(kafka, trouble: Trouble):
    with new_project(kafka) as project, OtlpServer() as healthy, OtlpServer() as ailing:
        yield Trial(project, trouble, healthy, ailing)


def _is_idle(daemon) -> bool:
    samples = daemon.samples()
    waiting = ("lag_records", "pending", "sink_pending", "windows_open")
    return not any(daemon.metric(name, samples) for name in waiting)


def beside(kafka, trouble: Trouble, ending: str, seconds: float) -> str:
    """After `seconds` the daemon is ended and a drain finishes, or else the trouble is mended as it runs."""
    with _trial(kafka, trouble) as trial, ThreadPoolExecutor() as pool:
        daemon = trial.project.start()
        sending = pool.submit(trial.send, seconds + 2)
        wait_until(lambda: trial.healthy.requests, 30 + seconds)  # The spans are made first.
        time.sleep(seconds)
        lags = (sample.value for sample in daemon.samples() if sample.name.endswith("_lag_seconds"))
        peak, lag = peak_megabytes(daemon.process.pid), max(lags)
        ended_at = time.monotonic()
        if ending == "kill":
            daemon.kill()
        elif ending == "term":
            assert daemon.stop() == 0
        else:
            trial.mend()
            sending.result()
            wait_until(lambda: time.sleep(0.2) or _is_idle(daemon), 600)
            peak = peak_megabytes(daemon.process.pid)
        took = time.monotonic() - ended_at
        if ending == "mend":
            assert daemon.stop() == 0
        sending.result()
        trial.mend()
        trial.project.drain()
        ended = {
            "kill": "kill -9",
            "term": f"SIGTERM took {took:.1f} s",
            "mend": f"caught up in {took:.1f} s",
        }
        delay = trial.delay(before=ended_at - 1)
        return (
            f"99th percentile {delay * 1000:.0f} ms; peak {peak:.0f} MB; lag {lag:.0f} s; "
            f"{ended[ending]}; {trial.repeats()}"
        )


def catching_up(kafka, trouble: Trouble, spans: int) -> str:
    """A backlog goes to the queues, and a later daemon works those off."""
    with _trial(kafka, trouble) as trial:
        project, daemon = trial.project, trial.project.start()
        project.send(spans, per_record=500)
        project.wait_committed(600)
        peak = peak_megabytes(daemon.process.pid)
        assert daemon.stop() == 0
        queues = [log["topic"] for log in daemon.logs("made an internal topic")]
        trial.mend()
        took = consume([*COMMAND, "run", "-c", project.path], kafka, queues[0], queues[0])
        return f"peak {peak:.0f} MB; worked off in {took.wall_seconds:.1f} s, {took.cpu_seconds:.1f} s of CPU"


def cost(kafka, commands: list[list[str]], repeats: int) -> None:
    """Two quick evaluators and two healthy sinks read a backlog. The commands take turns."""
    topic, spans = kafka.create_topic(), 200_000
    kafka.produce(topic, traffic.requests(spans))
    for percent in (100, 10):
        second = {
            "evaluators": {"second": {"python": POLICY}},
            "tasks": {"second": {"sample": f"{percent}%", "evaluators": ["second"]}},
        }
        seconds = [[] for _ in commands]
        for _ in range(repeats):
            for command, taken in zip(commands, seconds, strict=True):
                with new_project(kafka, Job(topic, spans, percent, settings=second)) as project:
                    project.configure(sinks={"kafka": {"topic": kafka.create_topic(partitions=1)}})
                    run = [*command, "run", "-c", project.path]
                    taken.append(consume(run, kafka, topic, project.group).cpu_seconds)
                    made = kafka.topics(project.group)
                    assert not made, f"it overflowed: {made}"
        medians = ", against ".join(f"{statistics.median(taken):.2f}" for taken in seconds)
        print(f"CPU-seconds for {spans:,} spans at {percent}%: {medians}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["beside", "catching-up", "cost"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--troubles", choices=TROUBLES, nargs="+", default=list(TROUBLES))
    parser.add_argument("--endings", choices=["kill", "term", "mend"], nargs="+", default=["kill"])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--against", metavar="PROGRAM", help="another version's spanscore, for the cost")
    options, say = parser.parse_args(), partial(print, flush=True)
    with ApacheKafka(**{"group.initial.rebalance.delay.ms": 3000}) as kafka:
        for name in options.troubles if "beside" in options.only else ():
            for ending in options.endings:
                say(f"{name}: {beside(kafka, TROUBLES[name], ending, options.seconds)}")
        backlogs = {"calls": Trouble([_SLEEPS], {"sample": "100%"}), "scores": TROUBLES["dead-sink"]}
        for name, trouble in backlogs.items() if "catching-up" in options.only else ():
            for spans in (20_000, 200_000):
                say(f"{spans:,} {name}: {catching_up(kafka, trouble, spans)}")
        if "cost" in options.only:
            cost(kafka, [COMMAND, *([[options.against]] if options.against else [])], repeats=3)


if __name__ == "__main__":
    main()
