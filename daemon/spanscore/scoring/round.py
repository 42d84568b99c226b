"""The scoring of one batch: which calls go together, which wait for a `when`, and what is left unsettled."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import compress

from spanscore.tasks.conditions import Condition
from spanscore.tasks.funnel import Funnels, Skip, Skipped
from spanscore.tasks.plan import Entry
from spanscore.tasks.selection import Calls, subject_identity
from spanscore_sandbox.results import Outcome

_SLICE = 1024


class _Earlier:
    """The outcomes of an entry that some `when` reads."""

    def __init__(self) -> None:
        self.by_subject: dict[bytes, Outcome] = {}
        self.complete = asyncio.Event()


class Round:
    def __init__(
        self,
        work: list[Calls],
        evaluate: Callable[[Sequence[Calls]], Awaitable[list[Outcome]]],
        settle: Callable[[Calls, list[Outcome]], Awaitable[None]],
        funnels: Funnels,
    ) -> None:
        self._work, self._evaluate, self._settle, self._funnels = work, evaluate, settle, funnels
        self._group = asyncio.TaskGroup()
        self._unsettled = Counter({calls.entry: len(calls.targets) for calls in work})
        read = {(e.origin.task, name) for e in self._unsettled if e.when for name in e.when.needs}
        self._earlier = {_key(entry): _Earlier() for entry in self._unsettled if _key(entry) in read}

    async def run(self) -> None:
        together: dict[object, list[Calls]] = defaultdict(list)
        for calls in self._work:
            entry = calls.entry
            together[entry if entry.when or entry.origin.judged else entry.evaluator].append(calls)
        try:
            async with self._group:
                for shares in together.values():
                    self._group.create_task(self._score(shares))
            # A task group passes over a cancelled child, and the offset would move.
            if self._unsettled.total():
                raise RuntimeError("an evaluation or a delivery was cancelled from within")
        finally:
            for entry, count in (+self._unsettled).items():
                self._funnels.of(entry.origin).abandon(count)

    async def _score(self, shares: list[Calls]) -> None:
        if when := shares[0].entry.when:
            shares = [await self._passing(shares[0], when)]
        for part in _slices(shares):
            outcomes, start = await self._evaluate(part), 0
            for calls in part:
                own = outcomes[start : (start := start + len(calls.targets))]
                if earlier := self._earlier.get(_key(calls.entry)):
                    earlier.by_subject.update(zip(map(subject_identity, calls.targets), own, strict=True))
                self._group.create_task(self._deliver(calls, own))
        for calls in shares:
            if earlier := self._earlier.get(_key(calls.entry)):
                earlier.complete.set()

    async def _passing(self, calls: Calls, when: Condition) -> Calls:
        entry = calls.entry
        found: dict[str, dict[bytes, Outcome]] = {name: {} for name in when.needs}
        for name in found:
            if earlier := self._earlier.get((entry.origin.task, name)):
                await earlier.complete.wait()
                found[name] = earlier.by_subject
        subjects = map(subject_identity, calls.targets)
        passes = [
            when.holds({name: outcomes.get(s, ()) for name, outcomes in found.items()}) for s in subjects
        ]
        self._funnels.of(entry.origin).settle([Skipped(Skip.CONDITION)] * passes.count(False))
        self._unsettled[entry] = passes.count(True)
        return Calls(entry, list(compress(calls.arguments, passes)), list(compress(calls.targets, passes)))

    async def _deliver(self, calls: Calls, outcomes: list[Outcome]) -> None:
        await self._settle(calls, outcomes)
        self._unsettled[calls.entry] -= len(outcomes)


def _slices(shares: list[Calls]) -> Iterator[list[Calls]]:
    """Large shares are cut and small ones gathered, to about `_SLICE` calls."""
    part: list[Calls] = []
    size = 0
    for calls in shares:
        for start in range(0, len(calls.targets), _SLICE):
            cut = slice(start, start + _SLICE)
            part.append(Calls(calls.entry, calls.arguments[cut], calls.targets[cut]))
            if (size := size + len(part[-1].targets)) >= _SLICE:
                yield part
                part, size = [], 0
    if part:
        yield part


def _key(entry: Entry) -> tuple[str, str]:
    return entry.origin.task, entry.origin.entry
