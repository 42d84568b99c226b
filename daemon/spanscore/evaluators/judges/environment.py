"""Keeps an SDK from picking up credentials that were meant for another endpoint."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def hidden_from_libraries(*prefixes: str) -> Iterator[None]:
    """Each SDK release reads more variables, so they are hidden by prefix while a client is made."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(prefixes)}
    try:
        yield
    finally:
        os.environ.update(hidden)
