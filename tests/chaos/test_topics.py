"""Internal topics on three brokers."""

import time
from contextlib import suppress

import pytest
from confluent_kafka import KafkaException

from tests.runtime.every_topic import ROLES, EveryTopic
from tests.support.daemon import Project
from tests.support.kafka import KafkaCluster
from tests.support.provider import Provider
from tests.support.traces import expected_labels, labels_by_trace, make_trace, with_window_tasks
from tests.support.wait import wait_until

pytestmark = [pytest.mark.interop, pytest.mark.timeout(900)]  # Four JVMs take too long for every run.


@pytest.fixture(scope="module")
def cluster():
    """A topic that it makes by itself has one partition and one replica."""
    with KafkaCluster(**{"auto.create.topics.enable": "true"}) as running:
        yield running


@pytest.fixture
def project(tmp_path, cluster):
    with Project(tmp_path, cluster) as made:
        yield made
    cluster.start()


@pytest.fixture
def every(project, server):
    with Provider() as provider:
        yield EveryTopic(project, provider, server)


def replicas(cluster, topic):
    return {len(partition.replicas) for partition in cluster.partitions(topic).values()}


@pytest.mark.parametrize(("of_source", "setting", "expected"), [(2, None, 2), (1, 3, 3)])
def test_they_take_after_the_source_or_the_setting(every, project, cluster, of_source, setting, expected):
    project.topic = cluster.create_topic(replication_factor=of_source)
    project.configure(kafka={"topics": [project.topic], "replication_factor": setting})
    every.start()
    every.use_every_topic()
    assert [replicas(cluster, every.name(role)) for role in ROLES] == [{expected}] * len(ROLES)
    assert not every.daemon.metric("internal_topic_lacks_replicas")


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_lost_broker_stops_nothing_and_loses_no_trace(every, project, cluster, fault):
    project.configure(windows={"trace_quiet": "10s"})
    every.start()
    traces = [make_trace(start_ns=time.time_ns()) for _ in range(200)]
    project.send([trace[0] for trace in traces])
    wait_until(lambda: every.daemon.metric("windows_open", scope="trace") == len(traces))
    getattr(cluster.leader("__consumer_offsets"), fault)()
    project.send([span for trace in traces for span in trace[1:]])
    every.use_every_topic()  # The overflow topics are made only now.
    every.daemon.wait_ready()
    wait_until(lambda: labels_by_trace(project).items() >= expected_labels(traces).items())
    assert not every.daemon.metric("internal_topic_losses_total")


@pytest.mark.parametrize("role", ["source", "traces"])
def test_a_topic_with_one_replica_is_told_of_and_readiness_follows_its_broker(project, cluster, role):
    with_window_tasks(project, "trace", trace_quiet="2s")
    name = cluster.create_topic(f"{project.group}.{role}", partitions=3, replication_factor=1)
    project.topic = name if role == "source" else project.topic
    project.configure(kafka={"topics": [project.topic]})
    daemon = project.start()
    told = [log["topic"] for log in daemon.logs("too few replicas")]
    assert (told, daemon.metric("internal_topic_lacks_replicas")) == (
        ([], 0) if role == "source" else ([name], 1)
    )
    coordinator = cluster.leader("__consumer_offsets")
    next(broker for broker in cluster.brokers.values() if broker is not coordinator).kill()
    wait_until(lambda: daemon.get("/readyz")[0] == 503, 60)
    assert project.group in daemon.get("/readyz")[1]  # Those made after the source have one replica too.
    cluster.start()
    daemon.wait_ready()
    project.send(trace := make_trace(start_ns=time.time_ns()))
    wait_until(lambda: labels_by_trace(project) == expected_labels([trace]), 60)


@pytest.mark.parametrize("how", ["deleted", "recreated", "deleted while down", "recreated while down"])
def test_the_loss_of_each_topic_is_counted_and_no_fragment_passes_for_whole(every, cluster, how):
    def lose(name):
        admin = cluster.admin()
        admin.delete_topics([name])[name].result(30)
        if "recreated" in how:
            with suppress(KafkaException):  # The daemon may come first.
                cluster.create_topic(name)

    every.start()
    every.use_every_topic()
    for role in ROLES:
        print(role)
        every.survives_the_loss_of([role], lose, while_down="down" in how)
