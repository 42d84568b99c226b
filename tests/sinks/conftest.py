import os

import pytest


@pytest.fixture(autouse=True)
def _no_standard_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
