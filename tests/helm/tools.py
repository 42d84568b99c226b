"""The outside programs that these tests drive. With TEST_REQUIRE_TOOLS=1, a missing one is a failure."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


def unavailable(reason):
    (pytest.fail if os.environ.get("TEST_REQUIRE_TOOLS") == "1" else pytest.skip)(reason)


def tool(name):
    return shutil.which(name) or unavailable(f"{name} is not on PATH")


def run(name, *arguments, **options):
    return subprocess.run([tool(name), *map(str, arguments)], capture_output=True, text=True, **options)


def output_of(name, *arguments, **options):
    done = run(name, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
