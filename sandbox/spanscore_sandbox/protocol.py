"""What the daemon, the templates and the workers say to each other. Never pickle: a reply could run code."""

import struct
from typing import Any, Literal, TypeAlias

from msgspec import Struct

PACKAGE = "evaluator"
"""The package that an evaluator's own files are imported into."""

FORK = 0
NOT_FORKED = -1
NUMBER = struct.Struct("q")
"""A template's message. It is sent FORK or the pid of a worker to reap, and answers with the new worker's pid
or the exit code. It also sends one unasked, once it has imported its libraries."""

READY = b"."
"""Sent on the doorbell socket: it is the other side's turn to read the mailbox."""
SPENT = b"!"
"""As READY, but the last outcome is a failure that leaves the worker unfit for more."""
OUT_OF_MEMORY = 12
"""The exit code of a worker with too little memory left to say so."""

TURN_SECONDS = 0.05
"""A worker starts no further call of a batch after this long."""
MAX_OUTCOME_BYTES = 64 * 1024
MAX_SCORES = 100


Isolation: TypeAlias = Literal["kernel", "language", "none"]


class Setup(Struct, frozen=True):
    """What a template is started with. Evaluators with equal setups share one."""

    isolation: Isolation
    site_packages: str | None
    nltk_data: tuple[str, ...]
    folders: tuple[str, ...]
    """Those of the evaluator's `folder` and `huggingface` params."""
    preload: tuple[str, ...]
    libraries: tuple[str, ...]
    """The paths of the interpreter's own libraries."""
    env: tuple[str, ...] = ()
    """The names of the environment variables that it is given."""

    @property
    def declared(self) -> tuple[str, ...]:
        """What it may read because the evaluator asks for it."""
        return *filter(None, [self.site_packages]), *self.nltk_data, *self.folders


class SourceFile(Struct, frozen=True):
    path: str
    """Relative to the evaluator's folder. Absolute where no language policy applies."""
    text: str


class Program(Struct, frozen=True):
    """What a worker is started with: one evaluator's code and settings."""

    main: str
    files: dict[str, SourceFile]
    """By module name, inside PACKAGE."""
    libraries: tuple[str, ...]
    """The approved modules that the files import."""
    extra_modules: tuple[str, ...]
    entry: str | None
    convention: str | None
    params: dict[str, Any]
    folder_params: tuple[str, ...]
    is_builtin: bool
    capture_prints: bool
    whole_tracebacks: bool
    language_policy: bool


class LoadProblem(Struct, frozen=True):
    text: str
    path: str | None = None
    line: int | None = None


class Loaded(Struct, frozen=True):
    """A worker's reply to its program."""

    parameters: tuple[tuple[str, bool, tuple[str, ...]], ...] = ()
    takes_any: bool = False
    problems: tuple[LoadProblem, ...] = ()
    revision: int = 0
    """The revision of its calling convention, which counts towards its version."""
    words: tuple[str, ...] = ()
    """Names and labels that a library's metric may give."""


def dropped_metadata(reason: str) -> dict[str, Any]:
    """What stands in for metadata that cannot be sent."""
    return {"dropped": f"the metadata was left out: {reason}"}
