import os

import pytest

from tests.support.certificates import Certificates
from tests.support.otlp_server import OtlpServer


@pytest.fixture(autouse=True)
def _no_standard_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def server():
    with OtlpServer() as running:
        yield running


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path)
