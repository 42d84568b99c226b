"""The `windows` section: when a trace or a session counts as over."""

from spanscore.config.values import Duration, Section


class Windows(Section):
    trace_quiet: Duration = 10.0
    """How long a whole trace waits for further spans."""
    trace_idle: Duration = 300.0
    """How long a trace whose top span has a remote parent waits for that parent."""
    trace_max_age: Duration = 7200.0
    """How long a trace waits for its root, before it is closed as incomplete."""
    session_idle: Duration = 1800.0
    """How long a session waits for its next turn."""
    session_max_age: Duration = 43200.0
    """The longest stretch of a session that is scored as one."""
