"""The runner, its group member and its assignment, on an in-memory log and a fake clock."""

import asyncio
import time

import pytest

from spanscore.config.kafka import Kafka
from spanscore.kafka.internal_topics import InternalTopics
from spanscore.kafka.stage import Abandoned, Checkpoint
from spanscore.runtime.member import Source
from spanscore.runtime.runner import Runner
from spanscore.util.errors import Failed
from tests.support.clock import fake_clock
from tests.support.memory_kafka import MemoryKafka


class Sleeper:
    """A stage whose records say how long their work takes. `fault` is raised once."""

    def __init__(self, fault=None):
        self.begun, self.done, self.fault = [], [], fault

    async def assigned(self, checkpoints):
        pass

    def revoked(self):
        pass

    def process(self, batch):
        records = [record for records in batch.records.values() for record in records]
        self.begun += [record.offset for record in records]
        return self._finish(records) if records else None

    def checkpoint(self, partition, position):
        return Checkpoint(position, "")

    async def _finish(self, records):
        await asyncio.sleep(max(float(record.value) for record in records))
        if fault := self.fault:
            self.fault = None
            raise fault
        self.done += [record.offset for record in records]


class Running:
    def __init__(self, cluster, stage=None, *, start="earliest", drain=False, **settings):
        kafka, self.stage, self.stop = (
            Kafka(brokers="unused", **settings),
            stage or Sleeper(),
            asyncio.Event(),
        )
        self.runner = Runner(
            kafka, Source("spans", ("t",), "g", start), self.stage, InternalTopics(kafka, cluster)
        )
        self.task = asyncio.create_task(self.runner.run(self.stop, drain=drain))


@pytest.fixture
async def cluster(monkeypatch):
    fake_clock(monkeypatch)
    yield MemoryKafka(monkeypatch, {"t": 1})
    monkeypatch.undo()


async def send(cluster, *seconds, size=0):
    """Each in a batch of its own."""
    for duration in seconds:
        cluster.append("t", 0, str(duration).encode().ljust(size))
        await asyncio.sleep(1)


async def test_nothing_is_committed_past_a_batch_that_is_unfinished(cluster):
    running = Running(cluster)
    await send(cluster, 0, 20, 0, 0)
    assert (running.stage.done, cluster.committed("g")) == ([0, 2, 3], {0: 1})
    assert running.runner.status.lag == {("t", 0): 3}
    await asyncio.sleep(20)
    assert cluster.committed("g") == {0: 4}


async def test_reading_stops_at_the_buffer_which_is_no_stall(cluster):
    running = Running(cluster, buffer="1MB")
    await send(cluster, *[100] * 5, size=400_000)
    (connection,) = cluster.connections
    await asyncio.sleep(90)
    assert (running.stage.begun, cluster.connections) == ([0, 1, 2], [connection])
    await asyncio.sleep(120)
    assert cluster.committed("g") == {0: 5}


async def test_a_rebalance_commits_what_finishes_in_eight_seconds_and_reads_the_rest_again(cluster):
    running = Running(cluster)
    await send(cluster, 9, 10)
    cluster.connections[0].rebalance()
    await asyncio.sleep(9)
    assert (running.stage.begun, running.stage.done, cluster.committed("g")) == ([0, 1, 1], [0], {0: 1})


async def test_a_stop_gives_up_on_slow_work_within_the_shutdown_timeout(cluster):
    running = Running(cluster, shutdown_timeout="20s")
    await send(cluster, 5, 1000)
    running.stop.set()
    asked_at = time.monotonic()
    await running.task
    assert time.monotonic() - asked_at <= 20
    assert cluster.committed("g") == {0: 1}


async def test_a_member_that_the_group_has_dropped_commits_nothing(cluster):
    running = Running(cluster)
    await send(cluster, 3)
    cluster.connections[0].expire()
    await asyncio.sleep(5)
    assert (running.stage.done, cluster.committed("g")) == ([0], {0: 0})
    assert running.runner.status.failed_commits


@pytest.mark.parametrize("fault", [Abandoned(), asyncio.CancelledError()])
async def test_a_batch_that_ends_unfinished_is_read_again(cluster, fault):
    running = Running(cluster, Sleeper(fault))
    await send(cluster, 0)
    await asyncio.sleep(5)
    assert (running.stage.begun, running.stage.done, cluster.committed("g")) == ([0, 0], [0], {0: 1})


async def test_a_fault_in_a_stage_ends_the_runner_with_nothing_committed(cluster):
    running = Running(cluster, Sleeper(ValueError()))
    await send(cluster, 0)
    with pytest.RaisesGroup(ValueError, flatten_subgroups=True):
        await running.task
    assert cluster.committed("g") == {0: 0}


async def test_a_connection_that_delivers_nothing_for_half_a_minute_is_replaced(cluster):
    running = Running(cluster)
    await asyncio.sleep(100)
    (first,) = cluster.connections
    first.delivers = False
    await send(cluster, 0)
    await asyncio.sleep(27)
    assert cluster.connections == [first]
    await asyncio.sleep(8)
    assert running.stage.done == [0]


async def test_a_lost_broker_shows_at_once_and_reading_goes_on_after_it(cluster):
    running = Running(cluster)
    await send(cluster, 0)
    cluster.is_down = True
    await asyncio.sleep(2)
    assert running.runner.status.not_ready == "no broker answers"
    await asyncio.sleep(60)
    assert "check kafka.brokers" in running.runner.status.not_ready
    cluster.is_down = False
    await send(cluster, 0, 0, 0, 0)
    assert (running.runner.status.not_ready, cluster.committed("g")) == (None, {0: 5})


async def test_a_new_group_commits_its_start_and_reads_an_added_partition_from_the_beginning(cluster):
    cluster.append("t", 0, b"0")
    running = Running(cluster, start="latest")
    await asyncio.sleep(1)
    assert (running.stage.begun, cluster.committed("g")) == ([], {0: 1})
    cluster.partitions["t"] = 2
    cluster.append("t", 1, b"0")
    cluster.connections[0].rebalance()
    await asyncio.sleep(2)
    assert (running.stage.done, cluster.committed("g")) == ([0], {0: 1, 1: 1})


async def test_a_drain_waits_for_the_partitions_of_other_members(cluster):
    cluster.partitions["t"] = 2
    for partition, seconds in enumerate([b"0", b"30"]):
        cluster.append("t", partition, seconds)
    both = [Running(cluster, drain=True) for _ in range(2)]
    await asyncio.wait([running.task for running in both], return_when=asyncio.FIRST_COMPLETED)
    assert cluster.committed("g") == {0: 1, 1: 1}


async def test_a_drain_gives_up_on_a_cluster_that_is_not_there(cluster):
    cluster.is_down = True
    with pytest.RaisesGroup(pytest.RaisesExc(Failed, match="no broker answers")):
        await Running(cluster, drain=True).task
