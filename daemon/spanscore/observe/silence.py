"""Notices a binding that sees traffic and scores none of it, which is nearly always a config mistake."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

import structlog

from spanscore.observe.tallies import Tallies
from spanscore.tasks.funnel import Funnel, Funnels, Skip
from spanscore.tasks.plan import Binding, LivePlan

_CHECK_SECONDS = 1
_ENOUGH_MATCHES = 20
_ENOUGH_FILTERED = 200

log = structlog.get_logger()


@dataclass
class _Start:
    """A binding's counts when its plan took over."""

    scored: int
    losses: Mapping[str, int]


@dataclass
class Silence:
    plans: LivePlan
    funnels: Funnels
    tallies: Tallies = field(default_factory=Tallies)
    silent: set[Binding] = field(default_factory=set)
    _starts: dict[Binding, _Start] = field(default_factory=dict)

    async def watch(self) -> None:
        try:
            while True:
                self.check()
                await asyncio.sleep(_CHECK_SECONDS)
        finally:
            self.check()

    def check(self) -> None:
        funnels = {binding: self.funnels.of(binding.origin) for binding in self.plans.current.bindings()}
        self._starts = {
            e: self._starts.get(e) or _Start(f.scored + f.handed_on, _losses(f)) for e, f in funnels.items()
        }
        causes = {e: cause for e, f in funnels.items() if (cause := _cause(f, self._starts[e]))}
        for binding in causes.keys() - self.silent:
            log.warning(
                "a task sees traffic but scores none of it; `spanscore preview` shows why",
                task=binding.origin.task,
                evaluator=binding.origin.entry,
                reason=causes[binding],
                detail=funnels[binding].last_missing if causes[binding] == Skip.MISSING_VARIABLE else None,
            )
        self.silent = set(causes) | {e for e in self.silent if e in funnels and not self._has_scored(e)}

    def _has_scored(self, binding: Binding) -> bool:
        funnel = self.funnels.of(binding.origin)
        return funnel.scored + funnel.handed_on > self._starts[binding].scored


def _losses(funnel: Funnel) -> dict[str, int]:
    return {**{str(reason): count for reason, count in funnel.skipped.items()}, "failed": funnel.failed}


def _cause(funnel: Funnel, start: _Start) -> str | None:
    if funnel.scored + funnel.handed_on > start.scored or funnel.pending:
        return None
    lost = {reason: count - start.losses.get(reason, 0) for reason, count in _losses(funnel).items()}
    for intended in (Skip.NOT_SAMPLED, Skip.CONDITION, Skip.OWN_CALL, Skip.DUPLICATE, Skip.UNFINISHED):
        lost.pop(intended, None)
    filtered = lost.pop(Skip.FILTERED, 0)
    if sum(lost.values()) >= _ENOUGH_MATCHES:
        return max(lost, key=lost.__getitem__)
    return str(Skip.FILTERED) if filtered >= _ENOUGH_FILTERED else None
