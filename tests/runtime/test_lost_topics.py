"""tests/chaos/test_topics.py loses each topic alone, and on three brokers."""

from tests.runtime.every_topic import ROLES, EveryTopic
from tests.support.provider import Provider


def test_topics_that_are_deleted_while_it_runs_or_is_down_are_counted_and_made_again(kafka_project, server):
    broker = kafka_project.broker
    with Provider() as provider:
        every = EveryTopic(kafka_project, provider, server)
        every.start()
        every.use_every_topic()
        every.survives_the_loss_of(ROLES, broker.delete_topic)
        every.survives_the_loss_of(ROLES, broker.delete_topic, while_down=True)
