"""Scores live LLM traffic. `evaluate` runs the same evaluators on stored data."""

from importlib import import_module
from typing import TYPE_CHECKING

from spanscore.util.errors import BadInput, Failed

__all__ = ["BadInput", "Evaluation", "Failed", "Score", "Summary", "evaluate", "evaluate_async"]

if TYPE_CHECKING:
    from spanscore.analysis.results import Evaluation, Summary
    from spanscore.analysis.score_lines import Score
    from spanscore.commands.api import evaluate, evaluate_async
else:

    def __getattr__(name: str) -> object:
        """The API is imported on first use, so that every command starts quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'spanscore' has no attribute {name!r}")
        module = "commands.api" if name.islower() else "analysis.results"
        return getattr(import_module(f"spanscore.{module}"), name)
