"""The plan in force, and which earlier ones still have work under way."""

from collections import Counter
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from spanscore.tasks.plan import Plan


class LivePlan:
    def __init__(self, plan: Plan) -> None:
        self.current = plan
        self._users: Counter[Plan] = Counter()

    def in_use(self, plan: Plan) -> bool:
        return plan in self._users

    def under_current(self, work: Coroutine[Any, Any, None]) -> Coroutine[Any, Any, None]:
        """Keeps today's plan and its evaluators alive for as long as the work runs."""

        async def held(plan: Plan) -> None:
            with self.holding(plan):
                await work

        return held(self.current)

    @contextmanager
    def holding(self, plan: Plan) -> Iterator[None]:
        self._users[plan] += 1
        try:
            yield
        finally:
            self._users -= Counter([plan])
