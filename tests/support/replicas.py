"""The real topology and its runners on a MemoryKafka, with evaluators and sinks in this process."""

import asyncio
import time

from spanscore.config.compile import compile_plan
from spanscore.runtime import topology
from spanscore.sinks import delivery
from spanscore.sinks.contract import Sink
from spanscore.sinks.lines import encode_lines


class MemorySink(Sink):
    """`answer` is awaited for each request, and may raise what a sink would."""

    max_request_size = 2**20

    def __init__(self, answer=None):
        self.encoding, self.answer = encode_lines, answer
        self.requests, self.taken = 0, []
        """The time, origin, target and outcome of each call."""

    async def send(self, request):
        self.requests += 1
        await (self.answer(request) if self.answer else asyncio.sleep(0.002))
        for scores in (part.scores for part in request):
            pairs = zip(scores.targets, scores.outcomes, strict=True)
            self.taken += [(time.time(), scores.origin, *pair) for pair in pairs]
        return 0


class Replica:
    """`sinks` is a mapping of MemorySinks, or one function that is awaited with all Scores."""

    def __init__(self, cluster, config, sinks, *, drain=False):
        if callable(deliver := sinks):
            sinks = {
                "memory": MemorySink(lambda request: asyncio.gather(*(deliver(p.scores) for p in request)))
            }
        self.stopping, self.topology = asyncio.Event(), None
        self.delivery = delivery.Delivery(config.settings.sinks, None)
        self.delivery._configured = sinks.items()
        self.task = asyncio.create_task(self._run(cluster, config, drain))

    async def _run(self, cluster, config, drain):
        async with (
            self.delivery,
            topology.open_topology(config, None, cluster, self.delivery, ()) as self.topology,
        ):
            await self.topology.run(self.stopping, drain=drain)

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
