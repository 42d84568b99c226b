"""An assembler's state: its open windows, and the items that are ahead of its watermark."""

from typing import TypeAlias

from msgspec import Struct, field

from spanscore.config.windows import Rules
from spanscore.windows.records import IS_LEFT_OUT, IS_LOGS, IS_NO_CALL, IS_ONE_SESSION, IS_TOP, Gaps, Item

# What each costs in memory, as measured.
_WINDOW_BYTES, _MEMBER_BYTES, WAITING_BYTES, KEY_BYTES = 850, 130, 500, 100
_OF_ANY_ITEM = IS_TOP | IS_LEFT_OUT


class OpenWindow(Struct, gc=False):
    """A window that has not closed."""

    first: int
    """When its first item came."""
    last: int
    """When a new item last came. A repeat is not new."""
    began: int
    """The earliest time at which it may have had an item. A gap since then makes it incomplete."""
    due: int
    """When it is next looked at, which is never after its deadline."""
    refs: dict[bytes, int] = {}
    """Each item's place in the store, by its id."""
    size: int = 0
    rooted: bool = False
    awaited: dict[bytes, bool] = {}
    """The parents that have not come, and whether each is remote."""
    awaited_here: int = 0
    """How many of those are not remote."""
    session: bytes = b""
    cut: bool = False
    """It goes on from a window that a limit closed."""
    flags: int = IS_LOGS | IS_NO_CALL | IS_ONE_SESSION
    """It has IS_LOGS and IS_NO_CALL if every item has them, and IS_TOP and IS_LEFT_OUT if any has."""

    @property
    def whole(self) -> bool:
        """Its root has come, or the only parents that it lacks are in other processes."""
        return bool(self.flags & IS_TOP) or (not self.awaited_here and (self.rooted or bool(self.awaited)))

    def admit(self, item: Item, ref: int, size: int, now: int) -> None:
        self.refs[item.id] = ref
        self.size += size
        agrees = not (item.session and self.session) or item.session == self.session
        self.flags &= item.flags | _OF_ANY_ITEM | IS_ONE_SESSION * agrees
        self.flags |= item.flags & _OF_ANY_ITEM
        self.last, self.began = now, min(self.began, item.began)
        if self.awaited.pop(item.id, True) is False:
            self.awaited_here -= 1
        if not self.awaited:
            self.awaited.clear()  # Frees its table.
        if not item.parent:
            self.rooted = True
        elif item.parent not in self.refs and self.awaited.get(item.parent, True):
            self.awaited[item.parent] = item.remote
            self.awaited_here += not item.remote

    def deadline(self, rules: Rules) -> tuple[int, str]:
        """When it closes if nothing more comes, and why."""
        cap = self.first + rules.max_age
        may_grow = self.awaited or self.flags & IS_NO_CALL  # Work can outlive its root.
        at = self.last + (rules.idle if may_grow else rules.quiet)
        if at > cap or not self.whole:
            return cap, "max_age"
        return at, "idle" if may_grow or rules.resumes else "root"


Waiting: TypeAlias = tuple[int, str, int, int, int, Item]
"""Time, source, offset, ref, the body's size, and the item without its body."""


class State(Struct):
    now: int = 0
    """All that lies before this time has happened."""
    watermarks: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Each source's time and offset."""
    sources: dict[str, int] = field(default_factory=dict)
    fanout: int = 0
    gaps: Gaps = field(default_factory=dict)
    blind: bool = False
    """Records before the next one are lost."""
    waiting: list[Waiting] = field(default_factory=list)
    """A heap of the items that are ahead of the watermark."""
    open: dict[bytes, OpenWindow] = field(default_factory=dict)
    closed: set[bytes] = field(default_factory=set)
    """Keys that closed since `closed_since`. Older ones are forgotten a whole set at a time."""
    closed_before: set[bytes] = field(default_factory=set)
    closed_since: int = 0
    next_ref: int = 0
    members: int = 0
    """How many items the open windows have."""
    size: int = 0
    """Of all bodies, waiting or in open windows."""

    @property
    def memory(self) -> int:
        return (
            len(self.open) * _WINDOW_BYTES + self.members * _MEMBER_BYTES + len(self.waiting) * WAITING_BYTES
        )

    def refs(self) -> list[int]:
        in_windows = [ref for window in self.open.values() for ref in window.refs.values()]
        return in_windows + [waiting[3] for waiting in self.waiting]
