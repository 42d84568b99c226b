"""Calls a built-in in this process, as the worker does."""

from importlib import import_module

from spanscore_sandbox.conventions import bind_evaluator


def builtin(name, **params):
    scorer = bind_evaluator(import_module(f"spanscore_sandbox.builtins.{name}"), None, None, params)
    return lambda **variables: scorer.call(variables)
