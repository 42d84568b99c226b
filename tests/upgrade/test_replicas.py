"""The release and the current code finish each other's work, under one unchanged config."""

import asyncio
import json
import threading
from collections import Counter

import pytest
from aiokafka.admin import AIOKafkaAdminClient

from tests.support.daemon import COMMAND, Project, spanscore
from tests.support.otlp import START_NS, key_values, make_request
from tests.support.provider import Answer, judge
from tests.support.traces import IDS, TURNS, digest_of, make_trace
from tests.support.wait import wait_until

PARTITIONS = 2
CONCURRENCY = 4
BUDGET = 10
TASKS = {
    "span": {"evaluators": ["length"], "filter": "span_kind = 'AGENT' AND name != 'bulk'"},
    "trace": {"evaluators": ["ids"], "filter": "name != 'bulk'", "scope": "trace"},
    "session": {"evaluators": ["turns"], "filter": "name != 'bulk'", "scope": "session"},
    "judged": {"evaluators": ["judged"], "filter": "name = 'judged'"},
}


class Deployment(Project):
    """A project with a task of every kind, which knows the right score for all that it was sent."""

    def __init__(self, folder, broker, provider):
        super().__init__(folder, broker, PARTITIONS)
        self.provider, self.may_answer = provider, threading.Event()
        self.spans, self.expected = [], set()
        self.may_answer.set()
        provider.default = self._verdict
        self.evaluator("ids", IDS)
        self.evaluator("turns", TURNS)
        tasks = TASKS | {"capped": {"evaluators": ["capped"], "filter": "name = 'capped'"}}
        self.configure(
            providers={"main": provider.settings(concurrency=CONCURRENCY)},
            evaluators={
                "ids": {"python": "ids.py"},
                "turns": {"python": "turns.py"},
                "judged": judge(model="judged", budget={"calls_per_day": 1000, "pace": False}),
                "capped": judge(model="capped", budget={"calls_per_day": BUDGET, "pace": False}),
            },
            tasks={"all": None} | {name: task | {"sample": "100%"} for name, task in tasks.items()},
            windows={"trace_quiet": "1s", "session_idle": "2s"},
        )

    def _verdict(self, call):
        label = "good" if "Certainly" in call.prompt else "bad"
        return Answer({"explanation": "Read it.", "label": label}, held_until=self.may_answer)

    def sessions(self, count, name, turns=1):
        """New sessions whose roots have that name, each as a list of traces. Their scores become expected."""
        return [self._session(f"s{len(self.spans)}", name, turns, is_good=n % 2) for n in range(count)]

    def _session(self, session, name, turns, is_good):
        questions = [f"{session}.{turn}" for turn in range(turns)]
        traces = []
        for turn, question in enumerate(questions):
            reply = f"{'Certainly' if is_good else 'No'}, {question}"
            trace = make_trace(question, reply, session=session, name=name, start_ns=START_NS + turn * 10**7)
            trace[0].attributes.extend(key_values({"session.id": session}))  # An open trace holds it open.
            trace_id = trace[0].trace_id.hex()
            self.expected |= {("span", trace_id, len(reply)), ("trace", trace_id, digest_of(trace))}
            if name == "judged":
                self.expected.add(("judged", trace_id, is_good))
            self.spans += trace
            traces.append(trace)
        self.expected.add(("session", session, " ".join(questions)))
        return traces

    def send_whole(self, sessions):
        self.send([span for traces in sessions for trace in traces for span in trace], per_record=1)

    def send_all_but_last_roots(self, sessions):
        """Returns the roots, without which each session and its last trace stay open."""
        roots = [traces[-1].pop() for traces in sessions]
        self.send_whole(sessions)
        return roots

    def outcomes(self):
        return {_outcome(score) for score in self.scores() if score["task"] in TASKS}

    def calls(self):
        return Counter(call.body["model"] for call in self.provider.calls)

    async def has_snapshot(self, role):
        """Asked through aiokafka, as confluent_kafka appends stray bytes to a commit's metadata."""
        admin = AIOKafkaAdminClient(bootstrap_servers=self.broker.address)
        await admin.start()
        try:
            commits = await admin.list_consumer_group_offsets(f"{self.group}.{role}")
        finally:
            await admin.close()
        return any(
            json.loads(commit.metadata)["base"]["snapshot"] for commit in commits.values() if commit.metadata
        )

    def provoke_snapshots(self):
        """One is written after 16 MB of a partition's input. No task scores these traces."""
        bulk = [make_trace(answer="x" * 900_000, session="bulk", name="bulk", children=1) for _ in range(40)]
        self.send_whole([bulk])
        for role in ("traces", "sessions"):
            wait_until(lambda role=role: asyncio.run(self.has_snapshot(role)), 60)

    def wait_windows_committed(self):
        self.wait_committed()
        for topic in (f"{self.group}.traces", f"{self.group}.sessions"):
            ends = self.broker.end_offsets(topic).items()
            wait_until(lambda t=topic, ends=ends: all(self.broker.committed(t, t)[p] >= e for p, e in ends))


def _outcome(score):
    if score["task"] == "session":
        return "session", score["session_id"], score["explanation"]
    return score["task"], score["trace_id"], score["label" if score["task"] == "trace" else "score"]


@pytest.fixture
def deployment(tmp_path, released, apache_kafka, provider):
    with Deployment(tmp_path, apache_kafka, provider) as made:
        yield made


def leave_work(deployment, daemon):
    """Stops `daemon` with open windows, queued jobs and a part-spent budget. Returns the spans still due."""
    judged = deployment.sessions(6, "judged")
    deployment.send_whole(judged + deployment.sessions(BUDGET - 4, "capped"))
    due = deployment.send_all_but_last_roots(deployment.sessions(16, "in a snapshot", turns=2))
    deployment.provoke_snapshots()
    wait_until(lambda: len(deployment.scored_ids(task="capped")) == BUDGET - 4)
    wait_until(lambda: {o for o in deployment.expected if o[0] == "judged"} <= deployment.outcomes())

    deployment.may_answer.clear()
    deployment.send_whole(deployment.sessions(CONCURRENCY + 8, "judged"))
    due += deployment.send_all_but_last_roots(deployment.sessions(8, "after the snapshot", turns=2))
    wait_until(lambda: deployment.provider.in_flight == CONCURRENCY)
    deployment.wait_windows_committed()
    daemon.process.terminate()
    wait_until(lambda: daemon.get("/readyz")[0] == 503)
    deployment.may_answer.set()
    assert daemon.process.wait(60) == 0

    unfinished = Counter(task for task, *_ in deployment.expected - deployment.outcomes())
    assert unfinished["judged"] == 8
    assert min(unfinished["trace"], unfinished["session"]) >= len(due)
    return due + [traces[0][-1] for traces in judged]  # Sent twice, and not to be paid for twice.


def finish_work(deployment, due, command):
    deployment.send(due, per_record=1)
    deployment.send_whole(deployment.sessions(BUDGET, "capped"))
    deployment.drain(command=command)

    assert deployment.outcomes() == deployment.expected
    assert deployment.calls() == {
        "judged": sum(o[0] == "judged" for o in deployment.expected),
        "capped": BUDGET,
    }
    assert len(deployment.scored_ids(task="capped")) == BUDGET


def assert_ids_are_the_releases(deployment, released):
    (deployment.folder / "spans.pb").write_bytes(make_request(deployment.spans))
    tasks = [f"--task={name}" for name in TASKS]
    done = spanscore("eval", "spans.pb", "--format=jsonl", *tasks, cwd=deployment.folder, command=released)
    assert done.returncode == 0, done.stderr
    assert {(score["id"], _outcome(score)) for score in deployment.scores() if score["task"] in TASKS} == {
        (score["id"], _outcome(score)) for score in map(json.loads, done.stdout.splitlines())
    }


def test_the_current_code_finishes_what_the_release_left(deployment, released):
    due = leave_work(deployment, deployment.start(command=released))
    finish_work(deployment, due, COMMAND)
    assert_ids_are_the_releases(deployment, released)


def test_both_share_a_group_and_the_release_finishes_what_the_current_code_left(deployment, released):
    old, new = deployment.start(command=released), deployment.start()

    def has_half_of_each_stage():
        stages = Counter(s.labels["stage"] for s in old.samples() if s.name == "spanscore_lag_records")
        return list(stages.values()) == [PARTITIONS // 2] * 4

    wait_until(has_half_of_each_stage, 60)
    deployment.send_whole(deployment.sessions(24, "judged"))
    wait_until(lambda: deployment.outcomes() >= deployment.expected, 60)
    for replica in (0, 1):
        lines = (deployment.folder / f"scores-{replica}.jsonl").read_text().splitlines()
        assert {json.loads(line)["task"] for line in lines} == TASKS.keys()
    assert old.process.poll() is None
    assert old.stop() == 0

    finish_work(deployment, leave_work(deployment, new), released)
    assert_ids_are_the_releases(deployment, released)
