"""What is wrong with a config: the place, the value and the fix."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from spanscore.util.errors import BadInput

Keys: TypeAlias = tuple[str | int, ...]
"""The path to one value in the config, such as ("tasks", "support", "sample")."""


@dataclass(frozen=True, order=True)
class Problem:
    source: str
    """A file's name, or an environment variable's."""
    line: int
    message: str

    def __str__(self) -> str:
        return ":".join(filter(None, [self.source, str(self.line or "")])) + f": {self.message}"


class BadConfig(BadInput):
    """The user has to change the config, or a file that it names."""

    def __init__(self, problems: Iterable[Problem], missing_files: Collection[Path] = ()) -> None:
        self.missing_files = missing_files
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


def dotted(keys: Keys) -> str:
    text = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    return text.removeprefix(".") or "the config"
