"""The real topology and its runners on a MemoryKafka, with evaluators that run in this process."""

import asyncio

from spanscore.config.compile import compile_plan
from spanscore.runtime import topology
from spanscore.util.waiting import all_of


class Replica:
    def __init__(self, cluster, config, deliver, *, drain=False):
        self.stopping, self.topology = asyncio.Event(), None
        self.task = asyncio.create_task(self._run(cluster, config, deliver, drain))

    async def _run(self, cluster, config, deliver, drain):
        async with topology.open_topology(config, None, cluster, deliver, ()) as self.topology:
            await all_of(runner.run(self.stopping, drain=drain) for runner in self.topology.runners)

    async def stop(self):
        self.stopping.set()
        await self.task

    async def crash(self):
        self.task.cancel()
        await asyncio.wait([self.task])
        assert self.task.cancelled(), self.task.exception()


def use_evaluators(monkeypatch, evaluators):
    """`evaluators` is given the judges' executor, and returns them by name."""

    async def load_plan(config, _sandbox, executor):
        return compile_plan(config, evaluators(executor))

    monkeypatch.setattr(topology, "load_plan", load_plan)
