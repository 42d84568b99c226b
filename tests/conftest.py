"""The brokers that tests share. With TEST_REQUIRE_KAFKA=1, a missing Apache Kafka is a failure."""

import os
from contextlib import ExitStack

import pytest

from tests.support.certificates import Certificates
from tests.support.daemon import Project
from tests.support.kafka import ApacheKafka, EmbeddedKafka
from tests.support.kafka_jars import KafkaUnavailable
from tests.support.otlp_server import OtlpServer

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its threads write past pytest's capture.


@pytest.fixture(scope="session")
def _kafka_or_reason():
    with ExitStack() as stack:
        try:
            found = stack.enter_context(ApacheKafka())
        except KafkaUnavailable as reason:
            if os.environ.get("TEST_REQUIRE_KAFKA") == "1":
                raise
            found = str(reason)
        yield found


@pytest.fixture(scope="session")
def apache_kafka(_kafka_or_reason):
    """A test that stops it must start it again."""
    if isinstance(_kafka_or_reason, str):
        pytest.skip(_kafka_or_reason)
    return _kafka_or_reason


@pytest.fixture(scope="session")
def broker(_kafka_or_reason):
    """Apache Kafka, or the embedded broker where that is missing."""
    if isinstance(_kafka_or_reason, str):
        with EmbeddedKafka() as embedded:
            yield embedded
    else:
        yield _kafka_or_reason


@pytest.fixture
def project(tmp_path, broker):
    with Project(tmp_path, broker) as made:
        yield made


@pytest.fixture
def kafka_project(tmp_path, apache_kafka):
    """For what the embedded broker cannot do."""
    with Project(tmp_path, apache_kafka) as made:
        yield made
    apache_kafka.start()


@pytest.fixture
def server():
    with OtlpServer() as running:
        yield running


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path)
