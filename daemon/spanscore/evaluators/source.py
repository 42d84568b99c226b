"""A Python evaluator as the config describes it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spanscore_sandbox.builtins import builtin_path


@dataclass(frozen=True)
class PythonSource:
    name: str
    path: Path
    entry: str | None = None
    """The NAME in FILE:NAME."""
    params: dict[str, Any] = field(default_factory=dict)
    convention: str | None = None
    requirements: tuple[str, ...] = ()
    nltk_data: tuple[str, ...] = ()
    config_folder: Path = Path()

    @property
    def data_folder(self) -> Path:
        """Where the path of a `{file: PATH}` param starts."""
        return self.config_folder if self.is_builtin else self.path.parent

    @property
    def is_builtin(self) -> bool:
        return self.path == builtin_path(self.path.stem)
