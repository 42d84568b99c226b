"""Internal topics on three brokers, and on a broker that has ACLs."""

from contextlib import suppress

import pytest
from confluent_kafka import KafkaException

from tests.runtime.every_topic import ROLES, EveryTopic
from tests.support.daemon import Project
from tests.support.kafka import KafkaCluster
from tests.support.provider import Provider

pytestmark = pytest.mark.interop  # Four JVMs take too long for every run.


@pytest.fixture(scope="module", params=["false", "true"], ids=["no-auto-create", "auto-create"])
def cluster(request):
    with KafkaCluster(**{"auto.create.topics.enable": request.param}) as running:
        yield running


@pytest.fixture
def every(tmp_path, cluster, server):
    with Project(tmp_path, cluster) as project, Provider() as provider:
        yield EveryTopic(project, provider, server)
    cluster.start()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("how", ["deleted", "recreated", "deleted while down", "recreated while down"])
def test_the_loss_of_each_topic_is_counted_and_no_fragment_passes_for_whole(every, cluster, how):
    def lose(name):
        admin = cluster._admin()
        admin.delete_topics([name])[name].result(30)
        if "recreated" in how:
            with suppress(KafkaException, TimeoutError):  # The daemon may come first.
                cluster.create_topic(name)

    every.start()
    every.use_every_topic()
    for role in ROLES:
        print(role)
        every.survives_the_loss_of([role], lose, while_down="down" in how)
