"""The last release, installed from this repository's history and kept in the user's cache folder."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

COMMIT = "5617f5c"
"""Version 0.1.0."""

_REPOSITORY = Path(__file__).parents[2]
_SUITS_RELEASE = "import os, sys; os.memfd_create; assert sys.version_info >= (3, 11)"


class ReleaseUnavailable(Exception):
    """The git history, or a Python that the release runs on, is missing."""


def released_command():
    """The release's `spanscore`, as the start of a command line."""
    if not _succeeds("git", "-C", _REPOSITORY, "cat-file", "-e", f"{COMMIT}^{{commit}}"):
        raise ReleaseUnavailable(f"this checkout has no git history back to {COMMIT}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spanscore"
    folder = cache / f"release-{COMMIT}"
    python, installed = folder / "bin" / "python", folder / "installed"
    cache.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test workers install once.
        if not (python.exists() and installed.exists()):
            _install(folder)
            installed.touch()
    return [str(python), "-I", "-m", "spanscore"]


def _install(folder):
    # The release does not run on conda-forge's Python, which the tests themselves may be using.
    pythons = (each for each in (sys.executable, "python3") if _succeeds(each, "-c", _SUITS_RELEASE))
    if not (python := next(pythons, None)):
        raise ReleaseUnavailable("the release needs Python 3.11 or later with os.memfd_create")
    shutil.rmtree(folder, ignore_errors=True)
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--python", shutil.which(python), folder], check=True)
    with tempfile.TemporaryDirectory() as source:
        archive = subprocess.check_output(["git", "-C", _REPOSITORY, "archive", COMMIT])
        subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
        install = ["pip", "install", "--python", folder, "--constraint", "constraints.txt", "."]
        subprocess.run([*uv, *install], cwd=source, check=True)


def _succeeds(program, *arguments):
    return shutil.which(program) and not subprocess.run([program, *arguments], capture_output=True).returncode
