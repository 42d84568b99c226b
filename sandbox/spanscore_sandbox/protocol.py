"""What the daemon, the templates and the workers say to each other. Never pickle: a reply could run code."""

import struct
from typing import Any

from msgspec import Struct

PACKAGE = "evaluator"
"""The package that an evaluator's own files are imported into."""

FORK = 0
NOT_FORKED = -1
NUMBER = struct.Struct("q")
"""To a template, FORK or the id of a worker to reap. From it, the new worker's id or the exit code."""

READY = b"."
"""The mailbox is the other side's to read."""
SPENT = b"!"
"""As READY, but the last outcome is a failure that leaves the worker unfit for more."""
OUT_OF_MEMORY = 12
"""The exit code of a worker with too little memory left to say so."""

TURN_SECONDS = 0.05
"""A worker starts no further call of a batch after this long."""
MAX_OUTCOME_BYTES = 64 * 1024
MAX_SCORES = 100


class Setup(Struct, frozen=True):
    """All that a template is told. Evaluators with equal setups share one."""

    kernel_jail: bool
    site_packages: str | None
    nltk_data: tuple[str, ...]
    preload: tuple[str, ...]
    readable: tuple[str, ...]


class SourceFile(Struct, frozen=True):
    path: str
    """From the evaluator's folder."""
    text: str


class Program(Struct, frozen=True):
    """All that a worker is told."""

    main: str
    files: dict[str, SourceFile]
    """By module name, inside PACKAGE."""
    libraries: tuple[str, ...]
    """The approved modules that the files import."""
    extra_modules: frozenset[str]
    entry: str | None
    convention: str | None
    params: dict[str, Any]
    capture_prints: bool
    language_policy: bool


class LoadProblem(Struct, frozen=True):
    text: str
    path: str | None = None
    line: int | None = None


class Loaded(Struct, frozen=True):
    parameters: tuple[tuple[str, bool, tuple[str, ...]], ...] = ()
    takes_any: bool = False
    problems: tuple[LoadProblem, ...] = ()


def dropped_metadata(reason: str) -> dict[str, Any]:
    """What stands in for metadata that cannot be sent."""
    return {"dropped": f"the metadata was left out: {reason}"}
