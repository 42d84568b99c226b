"""Tells which changed settings a reload cannot apply."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from spanscore.config.settings import Settings
from spanscore.config.values import Section
from spanscore.subject import Scope
from spanscore.tasks.plan import Plan

_RELOADED = frozenset({"evaluators", "tasks"})


def needing_restart(running: Settings, written: Settings) -> tuple[str, ...]:
    return tuple(key for key in _differences(running, written) if key not in _RELOADED)


def startable(plan: Plan, assembled: Collection[Scope]) -> tuple[Plan, tuple[str, ...]]:
    """The plan without the tasks whose stages are not running, and the keys of those tasks."""
    tasks = tuple(task for task in plan.tasks if task.scope == "span" or task.scope in assembled)
    return replace(plan, tasks=tasks), tuple(f"tasks.{task.name}" for task in plan.tasks if task not in tasks)


def _differences(old: Section, new: Section) -> Iterator[str]:
    for name in type(old).model_fields:
        before, after = getattr(old, name), getattr(new, name)
        if isinstance(before, Section) and isinstance(after, Section):
            yield from (f"{name}.{inner}" for inner in _differences(before, after))
        elif before != after:
            yield name
