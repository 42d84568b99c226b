"""Tells which changed settings a reload cannot apply."""

from collections.abc import Iterator

from spanscore.config.settings import Settings
from spanscore.config.values import Section

_RELOADED = frozenset({"evaluators", "tasks"})


def needing_restart(running: Settings, written: Settings) -> tuple[str, ...]:
    return tuple(key for key in _differences(running, written) if key not in _RELOADED)


def _differences(old: Section, new: Section) -> Iterator[str]:
    for name in type(old).model_fields:
        before, after = getattr(old, name), getattr(new, name)
        if isinstance(before, Section) and isinstance(after, Section):
            yield from (f"{name}.{inner}" for inner in _differences(before, after))
        elif before != after:
            yield name
