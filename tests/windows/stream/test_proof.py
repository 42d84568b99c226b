"""20,000 traces through three replicas that crash, join, leave and freeze."""

import random
import signal
import threading
import time

from confluent_kafka import Producer

from tests.support.daemon import Project
from tests.support.otlp import START_NS, make_request
from tests.support.traces import expected_labels, labels_by_trace, make_trace, with_window_tasks
from tests.support.wait import wait_until

TRACES, PER_TICK, TICK_SECONDS = 20_000, 100, 0.1
SESSIONS = 500


def send_slowly(project, traces):
    """Over 20 s. Each span has its own partition and its own delay, and a root may come before a child."""
    rng, ticks = random.Random(1), [[] for _ in range(TRACES // PER_TICK + 8)]
    for number, (*children, root) in enumerate(traces):
        tick = number // PER_TICK
        for span in children:
            ticks[tick + rng.randrange(4)].append(span)
        ticks[tick + rng.randrange(8)].append(root)
    producer = Producer({"bootstrap.servers": project.broker.address, "log_level": 0})
    for spans in ticks:
        rng.shuffle(spans)
        for partition in range(6):
            producer.produce(project.topic, make_request(spans[partition::6] or spans), partition=partition)
        assert producer.flush(30) == 0
        time.sleep(TICK_SECONDS)


def sessions_of(project):
    return {(s["id"], s["explanation"]) for s in project.scores() if s["scope"] == "session"}


def disturb(project, first, second, third):
    def has_scored(daemon):
        wait_until(lambda: daemon.metric("scored_total", task="trace"), 60)

    has_scored(first)
    first.kill()
    joined = project.start()
    has_scored(joined)
    rebalances = joined.metric("rebalances_total", stage="traces")
    second.process.send_signal(signal.SIGSTOP)  # The session timeout is longer than the quiet period.
    wait_until(lambda: joined.metric("rebalances_total", stage="traces") > rebalances, 60)
    second.process.send_signal(signal.SIGCONT)
    assert third.stop() == 0
    joined.kill()
    return [second, project.start(ready=False)]


def test_no_trace_is_lost_or_scored_on_a_fragment_and_a_backlog_gives_the_same(tmp_path, apache_kafka):
    traces = [
        make_trace(f"q{n}", session=f"s{n % SESSIONS}", start_ns=START_NS + n * 10**6) for n in range(TRACES)
    ]
    with Project(tmp_path, apache_kafka, partitions=6) as project:
        with_window_tasks(project, "trace", "session", trace_quiet="3s", session_idle="5s")
        project.configure(kafka={"session_timeout": "4s"})
        replicas = [project.start(ready=False) for _ in range(3)]
        for replica in replicas:
            replica.wait_ready()
        sender = threading.Thread(target=send_slowly, args=(project, traces))
        sender.start()
        try:
            survivors = disturb(project, *replicas)
        finally:
            sender.join()

        def turns():
            time.sleep(0.5)  # Reading every score is costly.
            return sorted(word for _, said in sessions_of(project) for word in said.split())

        wait_until(lambda: len(turns()) >= TRACES, 90)
        for survivor in survivors:
            survivor.assert_funnels_add_up()
            assert survivor.stop() == 0
        assert labels_by_trace(project) == expected_labels(traces)
        assert turns() == sorted(f"q{n}" for n in range(TRACES))

        live = {score["id"] for score in project.scores()}, sessions_of(project)
        for path in tmp_path.glob("scores-*.jsonl"):
            path.unlink()
        project.configure(kafka={"group": f"{project.group}-backlog"})
        project.drain()
        assert labels_by_trace(project) == expected_labels(traces)
        assert ({score["id"] for score in project.scores()}, sessions_of(project)) == live
