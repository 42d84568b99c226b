import pytest

from tests.support.daemon import Project


@pytest.fixture
def project(tmp_path, apache_kafka):
    with Project(tmp_path, apache_kafka) as made:
        yield made
