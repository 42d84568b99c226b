"""The `windows` section: when a trace or a session counts as over, and how much may be held until then."""

from typing import Annotated

from msgspec import Struct
from pydantic import Field

from spanscore.config.tasks import FilterText
from spanscore.config.values import Duration, Section, Size
from spanscore.spans.subject import Scope


class Rules(Struct, frozen=True):
    """The settings as one assembler applies them. Times are in milliseconds.

    `max_memory` and `max_disk` are one partition's share.
    """

    quiet: int
    idle: int
    max_age: int
    resumes: bool
    """An item that comes after its window closed opens another, instead of being late."""
    max_items: int
    max_size: int
    max_memory: int
    max_disk: int


class Windows(Section):
    root: FilterText | None = None
    """Spans that count as their trace's root even if their parent never comes."""
    trace_quiet: Duration = 10.0
    """How long a whole trace waits for further spans, and a span for its log records."""
    trace_idle: Duration = 300.0
    """The same for a trace that has no model call yet, or whose top span's parent may never come."""
    trace_max_age: Duration = 7200.0
    """How long a trace waits for its root, before it is closed as incomplete."""
    session_idle: Duration = 1800.0
    """How long a session waits for its next turn."""
    session_max_age: Duration = 43200.0
    """A longer session is scored in parts of this length."""
    max_spans: Annotated[int, Field(ge=1)] = 20_000
    """A trace with more spans, or a session with more turns, is refused and counted."""
    max_size: Size = 64 * 2**20
    """A larger trace or session is refused and counted."""
    max_memory: Size = 256 * 2**20
    """For the index of all open traces, and again for sessions. Beyond it, the oldest close as incomplete."""
    max_disk: Size = 4 * 2**30
    """The same, for their content, which is kept in a temporary file."""

    def rules(self, scope: Scope, partitions: int = 1) -> Rules:
        """Each partition has an equal share of the limits, so that one replica can take them all over."""
        if resumes := scope == "session":
            seconds = self.session_idle, self.session_idle, self.session_max_age
        else:
            seconds = self.trace_quiet, max(self.trace_idle, self.trace_quiet), self.trace_max_age
        quiet, idle, max_age = (round(duration * 1000) for duration in seconds)
        max_items = self.max_spans * (2 if resumes else 1)  # A turn is announced before it comes.
        shares = self.max_memory // partitions, self.max_disk // partitions
        return Rules(quiet, idle, max_age, resumes, max_items, self.max_size, *shares)
