"""Answers "why was this not scored?" through the live code path. Pure: it runs no evaluator."""

from spanscore.commands.preview.previewer import preview_payloads
from spanscore.commands.preview.report import BindingReport, Hint, Match, Report, SkipReport, TaskReport

__all__ = ["BindingReport", "Hint", "Match", "Report", "SkipReport", "TaskReport", "preview_payloads"]
