import pytest

from tests.helm.tools import unavailable
from tests.support.provider import Provider
from tests.upgrade.released import ReleaseUnavailable, released_command


@pytest.fixture(scope="session")
def released():
    try:
        return released_command()
    except ReleaseUnavailable as reason:
        unavailable(str(reason))


@pytest.fixture
def provider():
    with Provider() as running:
        yield running
