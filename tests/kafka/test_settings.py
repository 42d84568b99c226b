import pytest
from pydantic import ValidationError

from spanscore.config.kafka import Kafka


def test_log_topics_are_written_as_topics_are():
    assert Kafka(brokers="k").log_topics == ()
    assert Kafka(brokers="k", log_topics="logs, more").log_topics == ("logs", "more")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"log_topics": ["logs", "otlp_spans"]}, "otlp_spans is also among kafka.topics"),
        ({"log_topics": "logs", "dead_letter_topic": "logs"}, "among kafka.log_topics"),
        ({"log_topics": "a b"}, "a topic's name has only"),
        ({"replication_factor": 0}, "greater than or equal to 1"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Kafka(brokers="k", **settings)
