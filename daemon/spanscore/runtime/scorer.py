"""Evaluates calls and delivers their scores, with a bound on each."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Protocol, TypeAlias

import msgspec

from spanscore.tasks.conditions import Condition
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.funnel import Funnels, Skip, Skipped
from spanscore.tasks.plan import Binding
from spanscore.tasks.scores import Scores
from spanscore.tasks.selection import Calls, subject_identity
from spanscore.util.waiting import Load
from spanscore_sandbox.results import Outcome

_SLICE = 1024


class _Earlier:
    """The outcomes of a binding that some `when` reads."""

    def __init__(self) -> None:
        self.by_subject: dict[bytes, Outcome] = {}
        self.complete = asyncio.Event()


class BatchExecution:
    def __init__(
        self,
        work: list[Calls],
        evaluate: Callable[[Sequence[Calls]], Awaitable[list[Outcome]]],
        settle: Callable[[Calls, list[Outcome]], Awaitable[None]],
        funnels: Funnels,
    ) -> None:
        self._work, self._evaluate, self._settle, self._funnels = work, evaluate, settle, funnels
        self._group = asyncio.TaskGroup()
        self._unsettled = Counter({calls.binding: len(calls.targets) for calls in work})
        read = {(e.origin.task, name) for e in self._unsettled if e.when for name in e.when.needs}
        self._earlier = {_key(binding): _Earlier() for binding in self._unsettled if _key(binding) in read}

    async def run(self) -> None:
        together: dict[object, list[Calls]] = defaultdict(list)
        for calls in self._work:
            binding = calls.binding
            together[binding if binding.when or binding.origin.judged else binding.evaluator].append(calls)
        try:
            async with self._group:
                for shares in together.values():
                    self._group.create_task(self._score(shares))
            # A task group passes over a cancelled child, and the offset would move.
            if self._unsettled.total():
                raise RuntimeError("an evaluation or a delivery was cancelled from within")
        finally:
            for binding, count in (+self._unsettled).items():
                self._funnels.of(binding.origin).abandon(count)

    async def _score(self, shares: list[Calls]) -> None:
        if when := shares[0].binding.when:
            shares = [await self._passing(shares[0], when)]
        for part in _slices(shares):
            outcomes, start = await self._evaluate(part), 0
            for calls in part:
                own = outcomes[start : (start := start + len(calls.targets))]
                if earlier := self._earlier.get(_key(calls.binding)):
                    earlier.by_subject.update(zip(map(subject_identity, calls.targets), own, strict=True))
                self._group.create_task(self._deliver(calls, own))
        for calls in shares:
            if earlier := self._earlier.get(_key(calls.binding)):
                earlier.complete.set()

    async def _passing(self, calls: Calls, when: Condition) -> Calls:
        binding = calls.binding
        found: dict[str, dict[bytes, Outcome]] = {name: {} for name in when.needs}
        for name in found:
            if earlier := self._earlier.get((binding.origin.task, name)):
                await earlier.complete.wait()
                found[name] = earlier.by_subject
        subjects = map(subject_identity, calls.targets)
        passes = [
            when.holds({name: outcomes.get(s, ()) for name, outcomes in found.items()}) for s in subjects
        ]
        self._funnels.of(binding.origin).settle([Skipped(Skip.CONDITION)] * passes.count(False))
        self._unsettled[binding] = passes.count(True)
        return Calls(binding, list(compress(calls.arguments, passes)), list(compress(calls.targets, passes)))

    async def _deliver(self, calls: Calls, outcomes: list[Outcome]) -> None:
        await self._settle(calls, outcomes)
        self._unsettled[calls.binding] -= len(outcomes)


def _slices(shares: list[Calls]) -> Iterator[list[Calls]]:
    """Large shares are cut and small ones gathered, to about `_SLICE` calls."""
    part: list[Calls] = []
    size = 0
    for calls in shares:
        for start in range(0, len(calls.targets), _SLICE):
            cut = slice(start, start + _SLICE)
            part.append(Calls(calls.binding, calls.arguments[cut], calls.targets[cut]))
            if (size := size + len(part[-1].targets)) >= _SLICE:
                yield part
                part, size = [], 0
    if part:
        yield part


def _key(binding: Binding) -> tuple[str, str]:
    return binding.origin.task, binding.origin.entry


Deliver: TypeAlias = Callable[[Scores], Awaitable[None]]
Enqueue: TypeAlias = Callable[[Calls], Awaitable[list[Outcome]]]
"""Queues calls for another stage. Those that it took have the outcome HANDED_ON."""

_CALLS_AT_ONCE = 2048
"""For each evaluator."""
_UNDELIVERED_BYTES = 8 * 2**20
"""Results can be far larger than the spans that they came from, so the stages' buffers do not bound them."""


class Watcher(Protocol):
    def evaluated(self, evaluator: str, evaluated: Evaluated, /) -> None: ...

    def delivered(self, calls: Calls, outcomes: list[Outcome], /) -> None:
        """The outcomes stand side by side with the calls. An empty one has no score."""


@dataclass
class Scorer:
    deliver: Deliver
    funnels: Funnels
    watchers: Sequence[Watcher] = ()
    queue_judges: Enqueue | None = None
    """Where judges' calls go, if they are not to be made here."""
    _evaluating: dict[str, Load] = field(default_factory=lambda: defaultdict(lambda: Load(_CALLS_AT_ONCE)))
    _undelivered: Load = field(default_factory=lambda: Load(_UNDELIVERED_BYTES))

    async def score(self, work: Iterable[Calls]) -> None:
        """Returns once every score is acknowledged. No evaluator's scores wait for another's."""
        await BatchExecution(list(work), self._evaluate, self.settle, self.funnels).run()

    async def settle(self, calls: Calls, outcomes: list[Outcome]) -> None:
        """Delivers the outcomes of pending calls, and then counts them."""
        if scores := calls.scores(outcomes):
            with self._undelivered.holding(len(msgspec.json.encode(scores.outcomes))):
                await self.deliver(scores)
        self.funnels.of(calls.binding.origin).settle(outcomes)
        for watcher in self.watchers:
            watcher.delivered(calls, outcomes)

    def evaluated(self, evaluator: str, evaluated: Evaluated) -> None:
        for watcher in self.watchers:
            watcher.evaluated(evaluator, evaluated)

    async def _evaluate(self, shares: Sequence[Calls]) -> list[Outcome]:
        """The outcomes of calls that all have one evaluator, end to end."""
        binding = shares[0].binding
        if binding.origin.judged and self.queue_judges:
            return await self.queue_judges(shares[0])
        arguments = list(chain.from_iterable(calls.arguments for calls in shares))
        evaluating = self._evaluating[binding.origin.evaluator]
        await evaluating.room()
        with evaluating.holding(len(arguments)):
            await asyncio.sleep(0)  # Results that have just come count only once their delivery starts.
            await self._undelivered.room()
            evaluated = await binding.evaluator.evaluate(arguments)
        self.evaluated(binding.origin.evaluator, evaluated)
        return evaluated.outcomes
