"""Overflow on a broker that lets the daemon do only what it is told."""

import pytest
from confluent_kafka.admin import AclBinding

from tests.support.daemon import Project
from tests.support.kafka import PASSWORD, USERNAME, ApacheKafka
from tests.support.otlp_server import Reply
from tests.support.wait import wait_until

pytestmark = pytest.mark.interop  # It needs a broker of its own.


@pytest.fixture(scope="module")
def guarded():
    authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
    with ApacheKafka(**{"authorizer.class.name": authorizer, "super.users": "User:ANONYMOUS"}) as broker:
        yield broker


@pytest.fixture
def project(tmp_path, guarded, server):
    server.default = Reply(503)
    with Project(tmp_path, guarded) as made:
        login = {"mechanism": "PLAIN", "username": USERNAME, "password": PASSWORD}
        made.configure(
            kafka={"brokers": guarded.addresses["SASL_PLAINTEXT"], "sasl": login},
            sinks={"otlp": {"endpoint": server.http_url}},
        )
        allow(made, ("topic", made.topic, "read"), ("group", made.group, "read"), pattern="literal")
        yield made


def allow(project, *rights, pattern="prefixed"):
    bindings = [
        AclBinding(kind, name, pattern, f"User:{USERNAME}", "*", operation, "allow")
        for kind, name, operation in rights
    ]
    admin = project.broker.admin()
    for made in admin.create_acls(bindings).values():
        made.result(30)


def allow_own(project, rights):
    allow(project, *((kind, f"{project.group}.", operation) for kind, operation in map(str.split, rights)))


def delivers_in_the_end(project, server, daemon, sent):
    server.default = Reply()
    wait_until(lambda: daemon.metric("scored_total") == len(sent))
    assert {span.parent_span_id.hex() for span in server.spans} == sent


@pytest.mark.parametrize(
    ("rights", "cause"),
    [
        ([], "kafka-topics.sh --create"),
        (["topic read", "topic write", "group read"], "kafka-topics.sh --create"),
        (["topic create", "topic read", "topic write"], "may not join the consumer group"),
        (["topic create", "topic write", "group read"], "allow it to read and write it"),
        (["topic create", "topic read", "group read"], "allow it to read and write it"),
    ],
)
def test_without_a_queue_that_it_may_use_it_says_so_and_loses_nothing(project, server, rights, cause):
    if rights:
        allow_own(project, rights)
    daemon = project.start()
    sent = project.send(100)
    (warning, *_) = wait_until(lambda: daemon.logs("overflow topics cannot be made"))
    assert cause in warning["cause"]
    wait_until(lambda: daemon.metric("sink_lag_seconds", sink="otlp") > 3)
    assert (project.scored_ids(), any(project.committed().values())) == (sent, False)
    assert daemon.get("/readyz")[0] == 200
    delivers_in_the_end(project, server, daemon, sent)


@pytest.mark.parametrize("is_late", [False, True])
def test_it_uses_a_topic_that_was_made_for_it(project, server, is_late):
    allow_own(project, ["topic read", "topic write", "group read"])
    topic = f"{project.group}.overflow.sink.otlp"
    if not is_late:
        project.broker.create_topic(topic)
    daemon = project.start()
    sent = project.send(100)
    if is_late:
        wait_until(lambda: daemon.logs("overflow topics cannot be made"))
        project.broker.create_topic(topic)
    project.wait_committed()
    delivers_in_the_end(project, server, daemon, sent)
