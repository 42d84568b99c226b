"""Arranges the daemon's counts by task and binding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from spanscore.analysis.causes import why_no_score
from spanscore.observe.page.health import notices
from spanscore.observe.page.scores import Pooled, ScoreFigures
from spanscore.observe.stats import SeriesStats
from spanscore.observe.status import DaemonStatus
from spanscore.tasks.funnel import Skip
from spanscore.tasks.plan import Binding, Task

_UNWANTED = (Skip.NOT_SAMPLED, Skip.FILTERED)


@dataclass(frozen=True)
class Part:
    name: str
    count: int
    tone: str
    """The CSS class that gives its colour."""


class BindingFigures:
    """One binding's figures on the page, since a reload last changed it or its task."""

    def __init__(self, status: DaemonStatus, binding: Binding) -> None:
        self.binding, self.name = binding, binding.origin.name
        self.revision = status.tallies.revision(binding)
        self.funnel = self.revision.funnel
        self.is_silent = binding in status.silence.silent
        self.notices = list(notices(status, binding, self.funnel))
        self._status = status

    @cached_property
    def scores(self) -> list[ScoreFigures]:
        by_name: dict[str, dict[str, dict[str, SeriesStats]]] = defaultdict(lambda: defaultdict(dict))
        for series, stats in self.revision.series.items():
            by_name[series.name][series.sample][series.group] = stats
        binding = self.binding
        return [
            ScoreFigures(
                name,
                binding,
                Pooled(binding, list(of["sampled"].values())),
                Pooled(binding, list(of["always"].values())),
                {group: Pooled(binding, [stats]) for group, stats in of["sampled"].items() if group},
            )
            for name, of in by_name.items()
        ]

    @property
    def queued(self) -> int:
        """The calls that wait in a queue. 0 once all queues are empty, as other replicas may score them."""
        funnel = self.funnel
        waiting = funnel.arrived - funnel.scored - funnel.failed - funnel.skipped.total() - funnel.pending
        return max(0, waiting) if any(any(q.status.lag.values()) for q in self._status.queues) else 0

    @property
    def parts(self) -> list[Part]:
        """What became of the subjects that the task selected."""
        funnel = self.funnel
        return [
            Part("scored", funnel.scored, "good"),
            Part("failed", funnel.failed, "bad"),
            *(
                Part(why.replace("_", " "), funnel.skipped[why], "warn")
                for why in Skip
                if why not in _UNWANTED
            ),
            Part("pending", funnel.pending, "accent"),
            Part("queued", self.queued, "muted"),
        ]

    @property
    def partly_failed(self) -> int:
        return self.revision.calls["partly_failed"]

    @property
    def is_broken(self) -> bool:
        """It has seen enough traffic to give a score, and has given none."""
        return not self.scores and bool(
            self.is_silent
            or self.funnel.failed
            or self.funnel.skipped[Skip.NOT_APPLICABLE]
            or self._lacks_sessions
        )

    def why_no_score(self, error: str | None = None) -> str | None:
        """None while it has a score, or may be about to get one."""
        funnel = self.funnel
        is_waiting = funnel.pending or self.queued or not funnel.skipped.total()
        if self.scores or (is_waiting and not self.is_broken):
            return None
        return why_no_score(funnel, self.binding.origin.scope, error)

    @property
    def _lacks_sessions(self) -> bool:
        if self.binding.origin.scope != "session" or not self._status.windows:
            return False
        session_ids = self._status.windows[0].session_ids
        return bool(session_ids["missing"] and not session_ids["found"])


@dataclass
class TaskFigures:
    task: Task
    bindings: list[BindingFigures]

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def parts(self) -> list[Part]:
        """What became of the subjects that the task saw, by the funnel of the binding that saw the most."""
        funnel = max(self.bindings, key=lambda each: (not each.binding.each, each.funnel.arrived)).funnel
        not_sampled, filtered = (funnel.skipped[reason] for reason in _UNWANTED)
        return [
            Part("not sampled", not_sampled, "faint"),
            Part("filtered", filtered, "muted"),
            Part("selected", funnel.arrived - not_sampled - filtered, "accent"),
        ]


def task_figures(status: DaemonStatus) -> list[TaskFigures]:
    return [
        TaskFigures(task, [BindingFigures(status, binding) for binding in task.bindings])
        for task in status.plans.current.tasks
    ]


def worst_first(tasks: Sequence[TaskFigures], most: int) -> list[tuple[BindingFigures, ScoreFigures | None]]:
    """The summary's rows: broken bindings, then up to `most` scores of each, then those with none yet."""
    bindings = [binding for task in tasks for binding in task.bindings]
    scored = [(binding, score) for binding in bindings for score in binding.scores[:most]]
    return [
        *((binding, None) for binding in bindings if binding.is_broken),
        *sorted(scored, key=lambda row: row[1].badness, reverse=True),
        *((binding, None) for binding in bindings if not binding.scores and not binding.is_broken),
    ]
