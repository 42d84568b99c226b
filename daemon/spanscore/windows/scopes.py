"""Which kinds of window a plan needs."""

from collections.abc import Iterable

from spanscore.subject import Scope
from spanscore.tasks.plan import Task


def assembled_for(tasks: Iterable[Task]) -> tuple[Scope, ...]:
    """In the order of their stages: a session is made of traces."""
    scopes = {task.scope for task in tasks}
    if "session" in scopes:
        return "trace", "session"
    return ("trace",) if "trace" in scopes else ()
