"""Calls a built-in in this process, as the worker does."""

from importlib import import_module

from spanscore_sandbox.conventions import find_scorer


def builtin(name, **params):
    scorer = find_scorer(import_module(f"spanscore_sandbox.builtins.{name}"), None, None, params)
    return lambda **variables: scorer.call(variables)
