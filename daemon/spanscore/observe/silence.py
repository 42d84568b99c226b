"""Notices a binding that sees traffic and scores none of it, which is nearly always a config mistake."""

import asyncio
from dataclasses import dataclass, field

import structlog

from spanscore.observe.tallies import Tallies
from spanscore.tasks.funnel import Funnel, Skip
from spanscore.tasks.plan import Binding, LivePlan

_CHECK_SECONDS = 1
_ENOUGH_MATCHES = 20
_ENOUGH_FILTERED = 200
_INTENDED = (Skip.NOT_SAMPLED, Skip.CONDITION, Skip.OWN_CALL, Skip.DUPLICATE, Skip.UNFINISHED)

log = structlog.get_logger()


@dataclass
class Silence:
    plans: LivePlan
    tallies: Tallies
    silent: set[Binding] = field(default_factory=set)

    async def watch(self) -> None:
        try:
            while True:
                self.check()
                await asyncio.sleep(_CHECK_SECONDS)
        finally:
            self.check()

    def check(self) -> None:
        self.silent = set(filter(self._is_silent, self.plans.current.bindings()))

    def _is_silent(self, binding: Binding) -> bool:
        if self.tallies.has_scored(binding) or (funnel := self.tallies.revision(binding).funnel).handed_on:
            return False
        if binding in self.silent:
            return True
        if cause := _cause(funnel):
            log.warning(
                "a task sees traffic but scores none of it; the status page says why",
                task=binding.origin.task,
                evaluator=binding.origin.name,
                reason=cause,
                detail=funnel.last_missing if cause == Skip.MISSING_VARIABLE else None,
            )
        return cause is not None


def _cause(funnel: Funnel) -> str | None:
    if funnel.pending:
        return None
    lost = {str(reason): count for reason, count in funnel.skipped.items() if reason not in _INTENDED}
    lost["failed"], filtered = funnel.failed, lost.pop(Skip.FILTERED, 0)
    if sum(lost.values()) >= _ENOUGH_MATCHES:
        return max(lost, key=lost.__getitem__)
    return str(Skip.FILTERED) if filtered >= _ENOUGH_FILTERED else None
