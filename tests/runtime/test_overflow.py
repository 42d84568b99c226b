"""Slow evaluators and failing sinks beside healthy ones, on an in-memory log and a fake clock."""

import asyncio
import json
import sys
import time

import pytest
from structlog.testing import capture_logs

from spanscore.config.compile import compile_plan
from spanscore.sinks.contract import Crashed, Rejected, TooEarly, TryLater
from spanscore.tasks.evaluator import NOT_STARTED, Evaluated
from spanscore.tasks.funnel import Skip
from spanscore.util.waiting import within
from spanscore_sandbox.results import Result, failed
from tests.support.clock import fake_clock
from tests.support.daemon import answer, merged
from tests.support.memory_kafka import Connection, MemoryKafka
from tests.support.otlp import make_request
from tests.support.plans import InProcess, config_from
from tests.support.replicas import MemorySink, Replica, use_evaluators

CONFIG = {
    "kafka": {"brokers": "unused", "topics": ["t"], "group": "g", "start": "earliest", "buffer": "1MB"},
    "windows": {"trace_quiet": "1s", "trace_idle": "1s", "session_idle": "1s"},
    "evaluators": {name: {"builtin": "length"} for name in ("quick", "slow", "slower")},
    "tasks": {"healthy": {"sample": "100%", "evaluators": ["quick"]}},
}


def parity(output):
    return (Result(int(output) % 2),)


class Slow(InProcess):
    def __init__(self, seconds, function=parity, digest="digest"):
        super().__init__(function, digest)
        self.seconds, self.calls, self._workers = seconds, 0, asyncio.Semaphore(2)

    async def evaluate(self, calls, wait=None):
        return Evaluated(await asyncio.gather(*(self._call(call, wait) for call in calls)), [])

    async def _call(self, arguments, wait):
        if not await within(wait, self._workers.acquire()):
            return NOT_STARTED
        try:
            self.calls += 1
            await asyncio.sleep(self.seconds)
        finally:
            self._workers.release()
        self.seconds_per_call = self.seconds
        return self.function(**arguments)


class World:
    def __init__(self, folder, monkeypatch):
        fake_clock(monkeypatch)
        self.cluster, self.folder = MemoryKafka(monkeypatch, {"t": 2}), folder
        self.evaluators = {"quick": InProcess(parity), "slow": Slow(0.2), "slower": Slow(0.3)}
        self.sinks, self.sent, self.replicas = {"good": MemorySink()}, {}, []
        use_evaluators(monkeypatch, lambda _: dict(self.evaluators))
        self.configure()

    def configure(self, **tasks):
        self.config = config_from(self.folder, json.dumps(merged(CONFIG, {"tasks": tasks})))

    def start(self, **options):
        self.replicas.append(Replica(self.cluster, self.config, self.sinks, **options))
        return self.replicas[-1]

    async def send(self, seconds, per_record=5):
        """Ten records a second, of spans that are numbered."""
        for turn in range(seconds * 10):
            numbers = range(len(self.sent), len(self.sent) + per_record)
            spans = [
                answer(str(n), {"session.id": str(n), "pad": "x" * 2000}, start_ns=time.time_ns())
                for n in numbers
            ]
            self.cluster.append("t", turn % 2, make_request(spans))
            self.sent |= {span.span_id: (n, time.time()) for n, span in zip(numbers, spans, strict=True)}
            await asyncio.sleep(0.1)

    def scored(self, sink="good", task="healthy", name=None):
        """The spans' numbers, with any repeats."""
        taken = self.sinks[sink].taken
        return sorted(
            self.sent[t.span_id][0] for _, o, t, _ in taken if o.task == task and name in (None, o.name)
        )

    @property
    def everything(self):
        return list(range(len(self.sent)))

    def assert_healthy(self):
        """Every span reached the good sink within a second, and the source is committed."""
        delays = [
            at - self.sent[t.span_id][1] for at, o, t, _ in self.sinks["good"].taken if o.task == "healthy"
        ]
        assert (len(delays), max(delays) < 1) == (len(self.sent), True)
        assert sum(self.cluster.committed("g").values()) * 5 == len(self.sent)

    def funnel(self, task="healthy", name="quick"):
        funnel = self.replicas[-1].topology.funnels[task, name]
        counted = funnel.scored + funnel.failed + funnel.skipped.total() + funnel.pending + funnel.handed_on
        assert funnel.seen == counted
        return funnel


@pytest.fixture
async def world(tmp_path, monkeypatch):
    made = World(tmp_path, monkeypatch)
    yield made
    for replica in made.replicas:
        if not replica.task.done():
            await replica.crash()
    monkeypatch.undo()


def failing(error, when=lambda request: True):
    async def answer(request):
        await asyncio.sleep(0.01)
        if when(request):
            raise error

    return answer


async def test_while_all_is_well_no_topic_is_made(world):
    world.start()
    await world.send(5)
    await asyncio.sleep(2)
    world.assert_healthy()
    assert list(world.cluster.partitions) == ["t"]


@pytest.mark.parametrize("scope", ["span", "trace", "session"])
async def test_a_slow_evaluator_holds_up_nothing_and_catches_up(world, scope):
    world.configure(lagging={"scope": scope, "sample": "100%", "evaluators": ["slow"]})
    replica = world.start()
    await world.send(30)
    await asyncio.sleep(2)
    world.assert_healthy()
    (queue,) = [q for q in replica.topology.queues.queues if q.name == "overflow.evaluator.slow"]
    assert len(world.scored(task="lagging")) < 400
    assert 15 < queue.status.lag_seconds < 32
    await asyncio.sleep(200)
    assert world.scored(task="lagging") == world.everything
    assert world.funnel("lagging", "slow").scored == world.evaluators["slow"].calls == 1500
    assert (queue.runner, queue.status.lag_seconds) == (None, 0)

    written = queue.topic.written_at
    world.evaluators["slow"].seconds = world.evaluators["slow"].seconds_per_call = 0.01
    await world.send(3)
    await asyncio.sleep(10)
    assert (world.scored(task="lagging"), queue.topic.written_at) == (world.everything, written)


async def test_a_crash_repeats_about_a_seconds_scores_and_a_drain_empties_the_queues(world):
    world.configure(lagging={"sample": "100%", "evaluators": ["slow"]})
    world.sinks["dead"] = MemorySink(failing(TryLater("HTTP 503")))
    replica = world.start()
    await world.send(20)
    await replica.crash()
    world.sinks["dead"].answer = None
    await world.start(drain=True).task
    for sink in ("good", "dead"):
        for task, per_second in [("healthy", 50), ("lagging", 10)]:
            assert sorted(set(scored := world.scored(sink, task))) == world.everything
            assert len(scored) - len(world.sent) <= 1.5 * per_second


async def test_another_replica_takes_up_the_queue_of_one_that_has_gone(world):
    world.sinks["dead"] = MemorySink(failing(TryLater("HTTP 503")))
    first = world.start()
    await world.send(5)
    await asyncio.sleep(2)
    await first.crash()
    world.sinks["dead"].answer = None
    world.start()
    await asyncio.sleep(10)
    assert world.scored("dead") == world.everything


async def test_when_works_across_two_queues(world):
    world.evaluators["slower"].function = lambda output: (Result(int(output) % 3),)
    evaluators = [
        "slow",
        "slower",
        {"use": "quick", "name": "both", "when": "slow.score = 1 AND slower.score = 0"},
        {"use": "quick", "name": "third", "when": "both.score = 1"},
        "quick",
    ]
    world.configure(chained={"sample": "100%", "evaluators": evaluators})
    world.start()
    await world.send(6)
    await asyncio.sleep(1)
    assert world.scored(task="chained", name="quick") == world.everything
    await asyncio.sleep(90)
    for name in ("both", "third"):
        assert world.scored(task="chained", name=name) == [n for n in world.everything if n % 6 == 3]
        assert world.funnel("chained", name).skipped[Skip.CONDITION] == 250
    assert {"g.overflow.evaluator.slow", "g.overflow.evaluator.slower"} <= world.cluster.partitions.keys()


@pytest.mark.parametrize(
    ("mended", "skip"),
    [(parity, None), (lambda output, input=None: (), Skip.MISSING_VARIABLE), (None, Skip.REMOVED)],
)
async def test_a_backlog_is_scored_by_the_mended_evaluator_under_its_own_version(world, mended, skip):
    world.configure(lagging={"sample": "100%", "evaluators": ["slow"]})
    replica = world.start()
    await world.send(10)
    plans = replica.topology.plans
    if not mended:
        world.configure()
    plans.current = compile_plan(
        world.config, world.evaluators | {"slow": InProcess(mended or parity, "new")}
    )
    await asyncio.sleep(10)
    funnel, taken = world.funnel("lagging", "slow"), world.sinks["good"].taken
    if skip:
        assert (funnel.scored + funnel.skipped[skip], funnel.skipped[skip] > 300) == (500, True)
    else:
        assert world.scored(task="lagging") == world.everything
        origins = [origin for _, origin, *_ in taken if origin.task == "lagging"]
        assert 300 < origins.count(plans.current.by_name["lagging", "slow"].origin) < 500


@pytest.mark.parametrize("error", [TryLater("HTTP 503"), Rejected("HTTP 400"), Crashed("HTTP 500")])
async def test_a_sink_that_takes_nothing_is_failing_loses_nothing_and_is_asked_sparingly(world, error):
    bad = world.sinks["bad"] = MemorySink(failing(error))
    replica = world.start()
    await world.send(60)
    await asyncio.sleep(2)
    world.assert_healthy()
    stats = replica.delivery.stats["bad"]
    assert (stats.trouble, stats.rejected, world.funnel().scored) == (str(error), 0, 0)
    assert bad.requests < world.sinks["good"].requests / 4
    bad.answer = None
    await asyncio.sleep(10)
    assert (world.scored("bad"), world.funnel().scored, stats.failing) == (world.everything, 3000, False)


def holds(world, numbers):
    return lambda request: any(world.sent[t.span_id][0] in numbers for p in request for t in p.scores.targets)


async def test_a_score_that_always_draws_a_500_is_kept_and_stops_no_other(world):
    picky = world.sinks["picky"] = MemorySink(failing(Crashed("HTTP 500"), holds(world, {7, 400})))
    replica = world.start()
    await world.send(40)
    await asyncio.sleep(30)
    world.assert_healthy()
    assert world.scored("picky") == [n for n in world.everything if n not in (7, 400)]
    assert max(at - world.sent[target.span_id][1] for at, _, target, _ in picky.taken) < 3
    await replica.crash()
    picky.answer = None
    await world.start(drain=True).task
    assert world.scored("picky") == world.everything


@pytest.mark.parametrize("bad", [{7}, {249}, set(range(100, 250)), set(range(0, 250, 2))])
async def test_only_the_scores_that_a_sink_rejects_are_passed_over_and_they_do_not_count_as_scored(
    world, bad
):
    world.sinks["picky"] = MemorySink(failing(Rejected("HTTP 400"), holds(world, bad)))
    replica = world.start()
    await world.send(5)
    replica.topology.drain()
    await replica.task
    assert set(world.scored("picky")) == set(world.everything) - bad
    funnel = world.funnel()
    assert (funnel.scored, funnel.skipped[Skip.REJECTED]) == (250 - len(bad), len(bad))


async def test_scores_that_wait_for_their_spans_hold_up_nothing(world):
    arrives = time.time() + 100
    early = TooEarly(lambda _, target: world.sent[target.span_id][0] % 10 == 0, patience=120)
    is_early = holds(world, set(range(0, 1000, 10)))
    world.sinks["phoenix"] = MemorySink(
        failing(early, lambda request: time.time() < arrives and is_early(request))
    )
    world.start()
    await world.send(20)
    await asyncio.sleep(2)
    world.assert_healthy()
    assert len(world.scored("phoenix")) == 900
    await asyncio.sleep(100)
    assert (world.scored("phoenix"), world.funnel().scored) == (world.everything, 1000)


async def test_where_topics_cannot_be_made_start_up_says_so_and_reading_waits(world):
    world.cluster.makes_topics = False
    world.sinks["dead"] = MemorySink(failing(TryLater("HTTP 503")))
    with capture_logs() as logs:
        world.start()
        await asyncio.sleep(1)
    (warning,) = [log for log in logs if "overflow topics cannot be made" in log["event"]]
    assert "g.overflow.sink.dead" in warning["topics"]
    await world.send(70, per_record=1)
    assert (len(world.scored()) < 500, sum(world.cluster.committed("g").values())) == (True, 0)
    world.sinks["dead"].answer = None
    await asyncio.sleep(10)
    assert world.scored("dead") == world.scored() == world.everything


async def test_two_deployments_in_one_group_notice_each_other(world):
    replicas = [world.start(), world.start()]
    await asyncio.sleep(10)
    assert [replica.topology.spans.intake.has_strangers for replica in replicas] == [False, False]
    await replicas.pop().stop()
    world.configure(other={"sample": "100%", "evaluators": ["quick"]})
    replicas.append(world.start())
    await asyncio.sleep(10)
    assert [replica.topology.spans.intake.has_strangers for replica in replicas] == [True, True]
    await replicas.pop().stop()
    await asyncio.sleep(10)
    assert not replicas[0].topology.spans.intake.has_strangers


def taking(seconds):
    return lambda _request: asyncio.sleep(seconds)


@pytest.mark.parametrize("seconds", [1.5, 4, 25])
async def test_a_request_that_takes_long_holds_no_offset_and_repeats_no_score(world, seconds):
    world.sinks["slow"] = MemorySink(taking(seconds))
    world.start()
    await world.send(1)
    await asyncio.sleep(2.2)
    world.assert_healthy()
    await asyncio.sleep(4 * seconds + 5)
    assert (world.scored("slow"), world.funnel().scored) == (world.everything, 50)


async def test_a_lone_sink_that_is_merely_busy_leaves_its_backlog_in_the_source(world):
    sink = world.sinks["good"] = MemorySink(taking(0.5))
    sink.max_request_size = 4000
    world.start()
    await world.send(5)
    await asyncio.sleep(30)
    assert (world.scored(), list(world.cluster.partitions)) == (world.everything, ["t"])


async def test_a_digest_that_is_far_off_holds_no_offset(world):
    slack = world.sinks["slack"] = MemorySink()
    slack.is_digest, slack.linger = True, (2, 60)
    replica = world.start()
    await world.send(100, per_record=1)
    await asyncio.sleep(1)
    assert sum(world.cluster.committed("g").values()) == 1000
    await replica.stop()
    await world.start(drain=True).task
    assert world.scored("slack") == world.everything


@pytest.mark.parametrize("is_silent", [False, True])
async def test_sigterm_repeats_nothing_that_was_delivered_beside_scores_that_wait(world, is_silent):
    early = TooEarly(lambda _, target: world.sent[target.span_id][0] % 10 == 0, patience=120)
    sink = world.sinks["phoenix"] = MemorySink(failing(TryLater("HTTP 503")))
    replica = world.start()
    await world.send(5)
    sink.answer = taking(100) if is_silent else failing(early, holds(world, set(range(0, 250, 10))))
    await asyncio.sleep(6)
    assert len(world.scored("phoenix")) == (0 if is_silent else 225)
    began = time.monotonic()
    await replica.stop()
    assert time.monotonic() - began < (7 if is_silent else 1)
    sink.answer = None
    await world.start(drain=True).task
    assert world.scored("phoenix") == world.everything


async def test_scores_that_their_queue_refuses_count_as_scored_once_they_are_delivered(world):
    sink = world.sinks["dead"] = MemorySink(failing(TryLater("HTTP 503")))
    world.start()
    await asyncio.sleep(1)
    world.cluster.makes_topics = False
    await world.send(3)
    sink.answer = None
    await asyncio.sleep(10)
    assert (world.scored("dead"), world.funnel().scored) == (world.everything, 150)


async def test_reading_goes_on_once_somebody_makes_the_topic(world):
    world.cluster.makes_topics = False
    world.sinks["dead"] = MemorySink(failing(TryLater("HTTP 503")))
    world.start()
    await world.send(70, per_record=1)
    assert len(world.scored()) < 700
    await world.cluster.grow("g.overflow.sink.dead", 2)
    await asyncio.sleep(40)
    assert (world.scored(), sum(world.cluster.committed("g").values())) == (world.everything, 700)


async def test_what_a_replica_queues_after_the_others_have_looked_is_found(world):
    sink = world.sinks["dead"] = MemorySink(failing(TryLater("HTTP 503")))
    replica = world.start()
    await world.send(1)
    await asyncio.sleep(2)
    await replica.crash()
    sink.answer, logs = None, world.cluster.logs
    late = {place: logs.pop(place) for place in list(logs) if place.topic != "t"}
    world.start()
    await asyncio.sleep(5)
    logs |= late
    await asyncio.sleep(65)
    assert world.scored("dead") == world.everything


async def test_a_drain_empties_a_queue_of_which_its_broker_has_yet_to_hear(world, monkeypatch):
    world.configure(lagging={"sample": "100%", "evaluators": ["slow"]})
    await world.send(2)
    known, until = Connection.partitions_of, time.monotonic() + 5

    def partitions_of(connection, topics):
        return known(connection, [topic for topic in topics if topic == "t" or time.monotonic() > until])

    monkeypatch.setattr(Connection, "partitions_of", partitions_of)
    replica = world.start(drain=True)
    await asyncio.sleep(6)
    await world.cluster.groups["g.overflow.evaluator.slow"].rebalance()
    await replica.task
    assert world.scored(task="lagging") == world.everything


async def test_a_when_that_reads_a_slow_evaluator_does_not_hold_up_the_quick_one_that_it_also_reads(world):
    world.evaluators["quick"].seconds_per_call = 1e-5
    both = {"use": "quick", "name": "both", "when": "slow.score = 1 AND quick.score = 1"}
    world.configure(chained={"sample": "100%", "evaluators": ["slow", "quick", both]})
    world.start()
    await world.send(6)
    await asyncio.sleep(1)
    assert world.scored(task="chained", name="quick") == world.everything
    await asyncio.sleep(40)
    assert world.scored(task="chained", name="both") == world.everything[1::2]


async def test_a_backlog_of_single_calls_goes_to_a_mended_evaluator_in_batches(world):
    world.configure(lagging={"sample": "100%", "evaluators": ["slow"]})
    replica = world.start()
    await world.send(20)
    await replica.stop()
    mended, sizes = InProcess(parity), []
    evaluate, mended.seconds_per_call = mended.evaluate, 1e-5
    mended.evaluate = lambda calls, wait: sizes.append(len(calls)) or evaluate(calls, wait)
    world.evaluators["slow"] = mended
    await world.start(drain=True).task
    assert (sum(sizes) > 700, len(sizes) < 10) == (True, True)


async def test_a_call_that_no_record_can_hold_waits_in_memory_alone(world):
    limit = sys.getrecursionlimit()
    values = ["1" * 30, '"\\ud800"', *("[" * depth + "]" * depth for depth in range(limit - 60, limit, 2))]
    world.evaluators["slow"] = Slow(2, lambda output, odd=None: parity(output))
    world.evaluators["slow"].seconds_per_call = 2
    binding = {"use": "slow", "variables": {"odd": "attributes.odd.value"}}
    world.configure(lagging={"sample": "100%", "evaluators": [binding]})
    spans = [answer(str(n), {"odd": f'{{"value": {value}}}'}) for n, value in enumerate(values)]
    world.sent = {span.span_id: (n, 0) for n, span in enumerate(spans)}
    world.cluster.append("t", 0, make_request(spans))
    await world.start(drain=True).task
    assert len(world.scored(task="lagging")) + world.funnel("lagging", "slow").skipped.total() == len(values)
    assert world.scored(task="lagging")[0] == 0


async def test_errors_count_at_once_and_once_while_their_sink_is_down(world):
    world.evaluators["quick"].function = lambda output: parity(output) if int(output) % 5 else failed("x", "")
    sink = world.sinks["dead"] = MemorySink(failing(TryLater("HTTP 503")))
    world.start()
    await world.send(5)
    await asyncio.sleep(2)
    assert (world.funnel().scored, world.funnel().failed) == (0, 50)
    sink.answer = None
    await asyncio.sleep(10)
    assert (world.funnel().scored, world.funnel().failed) == (200, 50)


async def test_a_sink_that_gathers_does_not_set_the_pace_of_reading(world):
    """Its scores hold their own spans' bytes of the buffer, and not their batches'."""
    world.configure(healthy={"sample": "1%"})
    world.sinks["good"].linger = (2.5, 2.5)
    await world.send(8, per_record=50)
    world.start()
    await asyncio.sleep(6)
    assert (sum(world.cluster.committed("g").values()), len(world.scored()) > 10) == (80, True)
