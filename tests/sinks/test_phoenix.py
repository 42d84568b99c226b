"""Against a stand-in that answers as Phoenix does. tests/interop has the real one."""

import asyncio
import json
import time

import pytest

from spanscore.sinks.status import SinkStats
from spanscore.tasks.scores import Scores
from spanscore_sandbox.results import Result
from tests.support.otlp_server import Reply
from tests.support.scores import PASSED, delivering, origin, passes, target
from tests.support.wait import eventually

AN_HOUR_NS = 3600 * 10**9


class StandIn:
    def __init__(self):
        self.missing, self.stored = set(), []

    def __call__(self, request):
        scope = request.path.removeprefix("/v1/").removesuffix("_annotations?sync=true")
        items = json.loads(request.body)["data"]
        if missing := self.missing & {item[f"{scope}_id"] for item in items}:
            text = f"{scope.title()}s with IDs {', '.join(missing)} do not exist."
            return Reply(404, text.encode(), "text/plain")
        self.stored += [item[f"{scope}_id"] for item in items]
        return Reply(200, b'{"data": []}', "application/json")


@pytest.fixture
def phoenix(server):
    server.default = StandIn()
    return server.default


def to_phoenix(server, **settings):
    return delivering(phoenix={"endpoint": server.http_url, **settings})


def scores_for(*targets, scope="span"):
    return Scores(origin(scope), list(targets), [(PASSED,)] * len(targets))


async def test_a_score_waits_for_its_span_while_others_pass(server, phoenix):
    late, punctual = target(), target()
    phoenix.missing = {late.span_id.hex()}
    async with to_phoenix(server, api_key="secret") as delivery:
        waiting = asyncio.create_task(delivery.deliver(scores_for(late, punctual)))
        await delivery.deliver(passes(3))
        await eventually(lambda: delivery.stats["phoenix"] == SinkStats(delivered=4, pending=1))
        assert not waiting.done()
        phoenix.missing = set()
        await waiting

    assert (len(phoenix.stored), phoenix.stored[-1]) == (5, late.span_id.hex())
    assert server.requests[0].headers["authorization"] == "Bearer secret"


@pytest.mark.parametrize(("ends_in", "patience"), [(-AN_HOUR_NS, "10m"), (0, "300ms"), (AN_HOUR_NS, "300ms")])
async def test_a_score_whose_span_never_comes_is_counted(server, phoenix, ends_in, patience):
    lost = target(end_ns=time.time_ns() + ends_in)
    phoenix.missing = {lost.span_id.hex()}
    async with to_phoenix(server, wait_for_span=patience) as delivery:
        await delivery.deliver(scores_for(lost, target()))

    assert delivery.stats["phoenix"] == SinkStats(delivered=1, orphaned=1)


async def test_the_wait_starts_again_after_an_outage(server, phoenix):
    old = target(end_ns=time.time_ns() - AN_HOUR_NS)
    server.script(Reply(503), Reply(404, f"Spans with IDs {old.span_id.hex()} do not exist.".encode()))
    async with to_phoenix(server) as delivery:
        await delivery.deliver(scores_for(old))

    assert phoenix.stored == [old.span_id.hex()]


async def test_a_session_id_with_a_comma_is_not_taken_for_two(server, phoenix):
    phoenix.missing = {"a, b"}
    sessions = [target(session_id=name, end_ns=1) for name in ("a", "a, b", "b")]
    async with to_phoenix(server) as delivery:
        await delivery.deliver(scores_for(*sessions, scope="session"))

    assert phoenix.stored == ["a", "b"]
    assert delivery.stats["phoenix"] == SinkStats(delivered=2, orphaned=1)


async def test_a_404_about_the_path_loses_nothing(server, phoenix):
    server.script(Reply(404, b"Not Found", "text/plain"))
    async with to_phoenix(server) as delivery:
        await delivery.deliver(scores_for(target(end_ns=1)))

    assert delivery.stats["phoenix"] == SinkStats(delivered=1, retries=1)


async def test_no_nul_reaches_a_database_that_would_refuse_it_for_ever(server, phoenix):
    result = Result(1.0, "a\0\0", metadata={"quoted": "\\\0", "escape": r"\u0000"})
    async with to_phoenix(server) as delivery:
        await delivery.deliver(Scores(origin(), [target()], [(result,)]))

    [item] = json.loads(server.requests[0].body)["data"]
    assert item["result"]["label"] == "a\ufffd\ufffd"
    assert (item["metadata"]["quoted"], item["metadata"]["escape"]) == ("\\\ufffd", r"\u0000")
