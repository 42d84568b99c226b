"""Answers "why was this not scored?" through the daemon's own code. It runs no evaluator."""

from spanscore.commands.preview.explain import explain_payloads
from spanscore.commands.preview.previewer import preview_payloads

__all__ = ["explain_payloads", "preview_payloads"]
