"""Our own convention: a function, or a class that takes its params once and has `evaluate`."""

from spanscore_sandbox.conventions.binding import bind_plain
from spanscore_sandbox.conventions.params import callable_of
from spanscore_sandbox.conventions.scorer import Convention

PLAIN = Convention(
    "plain", lambda entry, params: bind_plain(*callable_of(entry, params, "evaluate", "__call__"))
)
