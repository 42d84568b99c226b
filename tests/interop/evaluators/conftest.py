import os

import pytest

from spanscore.evaluators.environments import CACHE_VARIABLE
from tests.support.evaluation import command


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Set SPANSCORE_CACHE_DIR to keep the packages and models between runs."""
    return os.environ.get(CACHE_VARIABLE) or tmp_path_factory.mktemp("cache")


@pytest.fixture
def spanscore(tmp_path, cache):
    """Runs a command in `tmp_path`, and gives its output if it succeeds."""

    def succeeds(*arguments, **environment):
        done = command(tmp_path, *arguments, **{CACHE_VARIABLE: cache}, **environment)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return succeeds
