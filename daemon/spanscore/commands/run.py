"""The daemon: puts the parts together, and takes them down in order."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

import structlog
from aiohttp import web

from spanscore.config.kafka import Kafka
from spanscore.config.load import Config
from spanscore.config.settings import Address
from spanscore.evaluators.loading import load_plan
from spanscore.evaluators.sandbox import Sandbox
from spanscore.judges.executor import JudgeExecutor
from spanscore.kafka.producer import Writer
from spanscore.observe.page import StatusPage
from spanscore.observe.server import CannotListen, probes_app, serving
from spanscore.observe.status import DaemonStatus
from spanscore.runtime.reload import Reloader, stamps_of
from spanscore.runtime.runner import Runner
from spanscore.runtime.scorer import Scorer, Watcher
from spanscore.runtime.topology import open_topology
from spanscore.sinks.delivery import Delivery
from spanscore.tasks.plan import LivePlan
from spanscore.util.logs import configure_logs
from spanscore.util.tuning import tune_for_throughput

log = structlog.get_logger()


@dataclass
class Daemon:
    status: DaemonStatus
    addresses: dict[str, str]
    """The URLs of `metrics` and of the `page`."""
    runners: Sequence[Runner]
    reloader: Reloader
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def drained(self) -> bool:
        return all(runner.drained for runner in self.runners)

    async def run(self, *, drain: bool = False) -> None:
        async with asyncio.TaskGroup() as group:
            duties = [group.create_task(self.reloader.run()), group.create_task(self.status.silence.watch())]
            await asyncio.wait([group.create_task(r.run(self.stopping, drain=drain)) for r in self.runners])
            for duty in duties:
                duty.cancel()

    def drain(self) -> None:
        """Makes `run` return once all that is in the topics is scored, open traces and sessions included."""
        for runner in self.runners:
            runner.draining.set()

    def stop(self) -> None:
        if not self.stopping.is_set():
            log.info("stopping: finishing what is in flight")
        self.status.stopping = True
        self.stopping.set()


@asynccontextmanager
async def open_daemon(
    read: Callable[[], Config],
    watchers: Sequence[Watcher] = (),
    max_calls: int | None = None,
    writer: Callable[[Kafka], Writer] = Writer,
) -> AsyncIterator[Daemon]:
    """`read` gives the config, now and at each reload. Raises BadInput for all that stops a start."""
    config = read()
    settings, kafka, stamps = config.settings, config.kafka(), stamps_of(config)
    configure_logs(settings.log.level, settings.log.format)
    async with AsyncExitStack() as stack:
        sandbox = await stack.enter_async_context(Sandbox(settings.sandbox))
        judging = await stack.enter_async_context(JudgeExecutor(settings.providers, max_calls))
        plans = LivePlan(await load_plan(config, sandbox, judging))
        delivery = await stack.enter_async_context(Delivery(settings.sinks, kafka))
        status = DaemonStatus(plans, delivery.stats, judging)
        page = StatusPage(status, settings.page, settings.windows)
        scorer = Scorer(delivery.deliver, status.funnels, [status.tallies, page, *watchers])
        runners = await stack.enter_async_context(open_topology(config, scorer, status, writer(kafka)))
        probes = await _serve(probes_app(status), settings.server.listen, ("server", "listen"), config, stack)
        shown = await _serve(
            page.app(), Address("127.0.0.1", settings.page.port), ("page", "port"), config, stack
        )
        reloader = Reloader(
            config, stamps, read, partial(load_plan, sandbox=sandbox, judging=judging), plans, status.reloads
        )
        daemon = Daemon(status, {"metrics": f"{probes.url}/metrics", "page": shown.url}, runners, reloader)
        _handle_signals(daemon)
        tune_for_throughput()
        log.info("started", tasks=list(settings.tasks), sinks=list(delivery.stats), **daemon.addresses)
        yield daemon


async def _serve(
    app: web.Application, address: Address, keys: tuple[str, str], config: Config, stack: AsyncExitStack
) -> Address:
    """A port that the user chose must be had. A default one may be another replica's."""
    setting = ".".join(keys)
    try:
        return await stack.enter_async_context(serving(app, address))
    except CannotListen as error:
        if keys in config.document.places:
            raise config.refuse(keys, f"{setting}: {error}; choose another") from None
        log.warning("the default port is taken, so a free one is used", setting=setting, port=address.port)
    return await stack.enter_async_context(serving(app, address._replace(port=0)))


def _handle_signals(daemon: Daemon) -> None:
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, daemon.stop)
    loop.add_signal_handler(signal.SIGINT, daemon.stop)
    loop.add_signal_handler(signal.SIGHUP, daemon.reloader.ask)
