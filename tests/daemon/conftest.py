import pytest

from tests.support.daemon import Project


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
