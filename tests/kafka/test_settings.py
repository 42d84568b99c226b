import pytest
from pydantic import ValidationError

from spanscore.config.kafka import Kafka


def test_log_topics_are_written_as_topics_are():
    assert Kafka(brokers="k").log_topics == ()
    assert Kafka(brokers="k", log_topics="logs, more").log_topics == ("logs", "more")


def test_msk_uses_tls_unless_told_not_to():
    sasl = {"mechanism": "AWS_MSK_IAM", "region": "us-gov-west-1"}

    assert Kafka(brokers="k", sasl=sasl).tls
    assert not Kafka(brokers="k", sasl=sasl, tls=False).tls


def with_extensions(**extensions):
    oauth = {"token_url": "u", "client_id": "i", "client_secret": "s", "extensions": extensions}
    return {"sasl": {"mechanism": "OAUTHBEARER", "oauth": oauth}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"log_topics": ["logs", "otlp_spans"]}, "otlp_spans is also among kafka.topics"),
        ({"log_topics": "logs", "dead_letter_topic": "logs"}, "among kafka.log_topics"),
        ({"log_topics": "a b"}, "a topic's name has only"),
        ({"sasl": {"mechanism": "AWS_MSK_IAM"}}, "takes only a region"),
        ({"sasl": {"mechanism": "AWS_MSK_IAM", "region": "EU West"}}, "write an AWS region"),
        (with_extensions(logical_cluster="a"), "only letters"),
        (with_extensions(auth="a"), "is not auth"),
        (with_extensions(pool="a\1auth=Bearer b"), "printable ASCII"),
        ({"replication_factor": 0}, "greater than or equal to 1"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Kafka(brokers="k", **settings)
