"""Answers "why was this not scored?" through the live code path. Pure: it runs no evaluator."""

from spanscore.commands.preview.previewer import preview_payloads
from spanscore.commands.preview.report import EntryReport, Hint, Match, Report, Skipped, TaskReport

__all__ = ["EntryReport", "Hint", "Match", "Report", "Skipped", "TaskReport", "preview_payloads"]
