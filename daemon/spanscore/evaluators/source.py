"""A Python evaluator as the config describes it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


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
