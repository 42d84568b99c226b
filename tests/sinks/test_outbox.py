"""On a fake clock. tests/runtime/test_overflow.py has the outbox under a whole daemon."""

import asyncio
import gc

import pytest

from spanscore.config.sinks import Sinks
from spanscore.sinks.contract import Rejected, TryLater
from spanscore.sinks.delivery import Delivery
from spanscore.sinks.langfuse import Langfuse
from tests.support.clock import fake_clock
from tests.support.replicas import MemorySink
from tests.support.scores import passes


@pytest.fixture
async def sending(monkeypatch):
    def delivery_to(sink):
        delivery = Delivery(Sinks(), None)
        delivery._configured = [("sink", sink)]
        return delivery

    fake_clock(monkeypatch)
    yield delivery_to
    monkeypatch.undo()


async def trickle(delivery, seconds):
    async with asyncio.TaskGroup() as group:
        for _ in range(seconds * 5):
            group.create_task(delivery.deliver(passes(1)))
            await asyncio.sleep(0.2)


@pytest.mark.parametrize(("linger", "most"), [(Langfuse.linger, 50), ((2, 60), 9)])
async def test_a_trickle_is_gathered(sending, linger, most):
    sink = MemorySink()
    sink.linger = linger
    async with sending(sink) as delivery:
        await trickle(delivery, 120)
    assert (len(sink.taken), sink.requests <= most) == (600, True)


async def test_an_answer_to_an_earlier_request_is_no_proof_that_the_sink_is_well(sending):
    async def answer(request):
        if sink.requests > 1:
            raise Rejected("HTTP 400")
        await asyncio.sleep(0.001)

    sink = MemorySink(answer)
    sink.concurrency, sink.max_request_size = 2, 400
    async with sending(sink) as delivery:
        call = asyncio.create_task(delivery.deliver(passes(2)))
        await asyncio.sleep(600)
        assert (call.done(), delivery.stats["sink"].rejected) == (False, 0)


async def test_retries_leave_no_garbage_in_cycles(sending):
    async def answer(request):
        raise TryLater("HTTP 503")

    async with sending(sink := MemorySink(answer)) as delivery:
        call = asyncio.create_task(delivery.deliver(passes(100)))
        gc.collect()
        gc.disable()
        try:
            await asyncio.sleep(300)
            assert gc.collect() < sink.requests
        finally:
            gc.enable()
        assert not call.done()
