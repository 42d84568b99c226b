"""Scores live LLM traffic. `evaluate` runs the same evaluators on stored data."""

from importlib import import_module
from typing import TYPE_CHECKING

from spanscore.errors import BadInput, Failed

__all__ = ["BadInput", "Evaluation", "Failed", "Score", "Summary", "evaluate", "evaluate_async"]

if TYPE_CHECKING:
    from spanscore.offline.api import evaluate, evaluate_async
    from spanscore.offline.results import Evaluation, Score, Summary
else:

    def __getattr__(name: str) -> object:
        """The API is imported on first use, so that every command starts quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'spanscore' has no attribute {name!r}")
        return getattr(import_module(f"spanscore.offline.{'api' if name.islower() else 'results'}"), name)
