"""Our own convention: a function, or a class that takes its params once and has `evaluate`."""

import inspect
from typing import Any

from spanscore_sandbox.conventions.binding import bind_plain, method_of
from spanscore_sandbox.conventions.scorer import Arguments, Convention, Scorer


def _bind(entry: Any, params: Arguments) -> Scorer:
    if isinstance(entry, type) or not inspect.isroutine(inspect.unwrap(entry)):
        return bind_plain(*method_of(entry, params, "evaluate", "__call__"))
    return bind_plain(entry, params)


PLAIN = Convention("plain", _bind)
