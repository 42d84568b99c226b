"""Runs the embedded broker, the receiver and the daemon as one."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import structlog

from spanscore.commands.dev.feed import Feed, PacedWriter, open_feed
from spanscore.commands.dev.receiver import Receiver
from spanscore.commands.dev.summary import banner, summary
from spanscore.commands.dev.ticker import Screen, Ticker
from spanscore.commands.run import Daemon, open_daemon
from spanscore.config.kafka import Kafka
from spanscore.config.load import Config
from spanscore.config.settings import Address
from spanscore.observe.server import CannotListen, serving
from spanscore.util.errors import BadInput, Failed

_QUICK_DRAIN_SECONDS = 3

log = structlog.get_logger()


@dataclass
class Ingest:
    """The receiver and the broker behind it. Requests wait until the daemon has started."""

    url: str
    feed: Feed
    kafka: Kafka


@asynccontextmanager
async def open_ingest(port: int) -> AsyncIterator[Ingest]:
    async with open_feed() as (feed, kafka), AsyncExitStack() as stack:
        app = Receiver(feed, kafka.max_record_size).app()
        try:
            address = await stack.enter_async_context(serving(app, Address("127.0.0.1", port)))
        except CannotListen as error:
            raise BadInput(f"the OTLP receiver {error}; choose another with --port") from None
        yield Ingest(address.url, feed, kafka)


@dataclass
class DevServer:
    daemon: Daemon
    asked_to_stop: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def scored(self) -> int:
        return sum(funnel.scored for funnel in self.daemon.status.funnels.values())

    def interrupt(self) -> None:
        """The first time drains. The second gives up on what is waiting."""
        if self.asked_to_stop.is_set():
            self.daemon.stop()
        self.asked_to_stop.set()


@asynccontextmanager
async def open_dev_server(
    ingest: Ingest, read: Callable[[], Config], facts: Mapping[str, str], max_calls: int
) -> AsyncIterator[DevServer]:
    """Scores while the block runs. Leaving it scores all that the ingest took, and prints a summary."""
    screen, done = Screen(), asyncio.Event()
    ticker = Ticker(screen)
    started: list[Daemon] = []

    def read_with_keys() -> Config:
        config = read()
        if started:
            _connect_judges(config, started[0])
        return config

    async with open_daemon(read_with_keys, [ticker], max_calls, PacedWriter, capture_prints=True) as daemon:
        started.append(daemon)
        read_with_keys()
        ingest.feed.ready.set()
        server, page = DevServer(daemon), daemon.addresses["page"]
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, server.interrupt)
        ticker.make_room_for(daemon.status.plans.current.bindings())
        addresses = {"Status page": page, "Metrics": daemon.addresses["metrics"]}
        screen.show(banner({**addresses, "Receiver": f"{ingest.url}/v1/traces", **facts}))
        async with asyncio.TaskGroup() as group:
            group.create_task(ticker.run(page, server.asked_to_stop.set, done))
            running = group.create_task(daemon.run())
            yield server
            server.asked_to_stop.set()
            drained = await _drain(ingest.feed, daemon, running)
            await (running if drained else _abandon(running))
            done.set()
        screen.show(summary(daemon.status))
    if not drained:
        raise Failed("stopped before every span was scored")


def _connect_judges(config: Config, daemon: Daemon) -> None:
    """A missing key refuses the start or the reload, instead of ending `dev` at the first call."""
    judges = daemon.topology.judges
    for name, evaluator in config.settings.evaluators.items():
        if judges.max_calls and evaluator.judge and evaluator.judge.provider in judges.providers:
            try:
                judges.connect(evaluator.judge.provider)
            except BadInput as error:
                raise config.refuse(("evaluators", name), str(error)) from None


async def _drain(feed: Feed, daemon: Daemon, running: asyncio.Task[None]) -> bool:
    async def score_the_rest() -> None:
        await feed.drain()
        daemon.drain()
        await asyncio.wait([running])

    async with asyncio.TaskGroup() as group:
        draining = group.create_task(score_the_rest())
        endings: list[asyncio.Task[object]] = [draining, group.create_task(daemon.stopping.wait())]
        ended, _ = await asyncio.wait(endings, timeout=_QUICK_DRAIN_SECONDS, return_when="FIRST_COMPLETED")
        if not ended:
            log.warning("still scoring the spans that were accepted; press Ctrl-C again to give up")
            await asyncio.wait(endings, return_when="FIRST_COMPLETED")
        daemon.stop()
        draining.cancel()
    return daemon.drained


async def _abandon(running: asyncio.Task[None]) -> None:
    running.cancel()
    await asyncio.wait([running])
