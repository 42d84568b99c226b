"""The job queue and the job stage in the real topology, on an in-memory Kafka and a fake clock."""

import asyncio
import json
import random
import time
from collections import Counter

import pytest

from spanscore.judges.evaluator import load_judge
from spanscore.judges.metrics import judge_metrics
from tests.judges.teaching import cases, student_file, teacher
from tests.support.daemon import answer
from tests.support.memory_kafka import MemoryKafka
from tests.support.otlp import make_request
from tests.support.plans import config_from
from tests.support.provider import GOOD, Answer, error, judge
from tests.support.replicas import Replica, use_evaluators


class Deployment:
    def __init__(self, folder, monkeypatch, provider):
        self.folder, self.monkeypatch, self.provider = folder, monkeypatch, provider
        self.cluster = MemoryKafka(monkeypatch, {"t": 2})
        self.scores, self.sink_is_up, self.replicas = [], asyncio.Event(), []
        self.sink_is_up.set()
        self._random = random.Random(1)

    def start(self, through=None, sample="100%", **settings):
        written = {
            "kafka": {"brokers": "unused", "topics": ["t"], "start": "earliest"},
            "providers": {"main": self.provider.settings(**{"concurrency": 4} | (through or {}))},
            "evaluators": {"j": judge(**settings)},
            "tasks": {"all": {"sample": sample, "evaluators": ["j"]}},
        }
        config = config_from(self.folder, json.dumps(written))
        judged = config.settings.evaluators["j"].judge
        use_evaluators(self.monkeypatch, lambda executor: {"j": load_judge("j", judged, {}, executor)})
        self.replicas.append(Replica(self.cluster, config, self._deliver))
        return self.replicas[-1]

    def send(self, texts):
        ids = [self._random.randbytes(24) for _ in texts]
        spans = [answer(text, trace_id=id[:16], span_id=id[16:]) for text, id in zip(texts, ids, strict=True)]
        self.cluster.append("t", self._random.randrange(2), make_request(spans))
        return spans

    async def until(self, condition):
        async with asyncio.timeout(2000):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.5)

    def skipped(self, replica, reason):
        return replica.topology.funnels["all", "j"].skipped[reason] if replica.topology else 0

    async def _deliver(self, scores):
        await self.sink_is_up.wait()
        self.scores += [
            (target, outcome[0]) for target, outcome in zip(scores.targets, scores.outcomes, strict=True)
        ]


@pytest.fixture
async def deployment(tmp_path, monkeypatch, simulated_provider):
    simulated_provider.default = Answer(GOOD.verdict, seconds=1)
    yield (made := Deployment(tmp_path, monkeypatch, simulated_provider))
    for replica in made.replicas:
        if not replica.task.done():
            await replica.crash()


async def test_verdicts_that_were_paid_for_and_not_delivered_are_not_paid_for_again(deployment):
    deployment.sink_is_up.clear()
    first = deployment.start()
    deployment.send(["a"] * 20)
    await deployment.until(lambda: len(deployment.provider.calls) == 20 and not deployment.provider.in_flight)
    await first.crash()
    deployment.sink_is_up.set()
    deployment.start()
    await deployment.until(lambda: len(deployment.scores) == 20)
    assert (len(deployment.provider.calls), {result.score for _, result in deployment.scores}) == (20, {1})


async def test_a_rebalance_pays_for_no_call_twice_and_replicas_share_the_concurrency(deployment):
    deployment.start()
    deployment.send(["a"] * 100)
    await deployment.until(lambda: deployment.scores)
    second = deployment.start()
    await deployment.until(lambda: len({target.identity for target, _ in deployment.scores}) == 100)
    assert (len(deployment.provider.calls), deployment.provider.most_in_flight) == (100, 4)
    assert second.topology.judges.counts["j"].calls["answered"] > 20


async def test_a_repeated_span_is_a_duplicate_even_after_a_restart(deployment):
    first, spans = deployment.start(), deployment.send(["a"] * 10)
    await deployment.until(lambda: len(deployment.scores) == 10)
    await first.stop()
    deployment.cluster.append("t", 0, make_request(spans))
    second = deployment.start()
    await deployment.until(lambda: deployment.skipped(second, "duplicate") == 10)
    assert len(deployment.provider.calls) == len(deployment.scores) == 10


async def test_jobs_wait_for_a_provider_no_longer_than_max_wait(deployment):
    deployment.provider.default, began = error(429, "No", type="insufficient_quota"), time.monotonic()
    deployment.start({"max_wait": "2m"})
    deployment.send(["a"] * 10)
    await deployment.until(lambda: len(deployment.scores) == 10)
    assert 120 <= time.monotonic() - began < 130
    assert all("no credit" in result.error.message for _, result in deployment.scores)
    assert len(deployment.provider.calls) < 20


async def test_a_long_retry_after_delays_its_own_job_and_no_other(deployment):
    deployment.provider.script(error(429, "Later", headers={"Retry-After": "90"}))
    deployment.start()
    deployment.send(["a"] * 10)
    await deployment.until(lambda: len(deployment.scores) == 10)
    first, *others, last = (call.at for call in deployment.provider.calls)
    assert (max(others) - first < 5, last - first) == (True, pytest.approx(90, abs=0.1))


@pytest.mark.parametrize("outage", [0, 60])
async def test_a_short_budget_keeps_the_lowest_draws_and_states_each_probability(deployment, outage):
    began, answered = time.monotonic(), Answer(GOOD.verdict, seconds=0.1)
    deployment.provider.default = lambda call: Answer(status=503) if call.at < began + outage else answered
    replicas = [deployment.start(sample="50%", budget={"calls_per_day": 4000}) for _ in range(2)]
    await asyncio.sleep(5)
    for _ in range(30):
        deployment.send(["a"] * 100)
        await asyncio.sleep(1)

    def settled():
        reasons = ("budget", "not_sampled")
        return len(deployment.scores) + sum(deployment.skipped(r, why) for r in replicas for why in reasons)

    await deployment.until(lambda: settled() == 3000)
    targets = [target for target, result in deployment.scores if result.score == 1]
    assert len(targets) == len(deployment.scores) <= 400
    assert all(0 < target.draw < target.sample_rate <= 0.5 for target in targets)
    assert Counter(target.sample_rate == 0.5 for target in targets)[True] > 150
    assert sum(1 / target.sample_rate for target in targets) == pytest.approx(3000, rel=0.25)
    assert replicas[0].topology.judges.lease("j").kept_share < 0.1


async def test_a_students_answers_need_no_job_and_a_thinned_audit_leaves_one_standing(deployment):
    (deployment.folder / "j.student").write_bytes(student_file())
    deployment.provider.default = teacher
    replica = deployment.start(student="j.student", audit="20%", budget={"calls_per_day": 1000})
    deployment.send([text for text, _ in cases(1500, seed=3)])
    await deployment.until(lambda: len(deployment.scores) + deployment.skipped(replica, "budget") == 1500)
    by_student = [t for t, result in deployment.scores if result.metadata == {"answered_by": "student"}]
    audits = [
        (t, result.metadata["audit_rate"])
        for t, result in deployment.scores
        if "audit_rate" in result.metadata
    ]
    assert {target.sample_rate for target in by_student} | {target.sample_rate for target, _ in audits} == {1}
    assert (max(rate for _, rate in audits), min(rate for _, rate in audits) < 0.1) == (0.2, True)
    assert len(deployment.provider.calls) <= 100 < 1100 < len(by_student)
    assert sum(len(log) for (topic, _), log in deployment.cluster.logs.items() if ".jobs." in topic) < 600


async def test_a_student_that_has_drifted_stays_stopped_after_a_restart(deployment):
    (deployment.folder / "j.student").write_bytes(student_file())
    deployment.provider.default = Answer({"label": "bad"})
    first = deployment.start(student="j.student")
    deployment.send(["sure gladly certainly"] * 200)
    await deployment.until(lambda: len(deployment.scores) == 200)
    await first.stop()
    second = deployment.start(student="j.student")
    deployment.send(["sure gladly certainly"] * 20)
    await deployment.until(lambda: len(deployment.scores) == 220)
    assert {(r.label, *r.metadata.items()) for _, r in deployment.scores[200:]} == {
        ("bad", ("answered_by", "model"))
    }
    metrics = {
        m.name: m.samples for m in judge_metrics(second.topology.judges, second.topology.plans.current)
    }
    assert [
        sample.value for sample in metrics["spanscore_student_stopped"] + metrics["spanscore_student_audits"]
    ] == [1, 0, 20]
