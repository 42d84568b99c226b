"""`spanscore run`: the topology, with the reloader, the metrics and the status page around it."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

import structlog
from aiohttp import web

from spanscore.config.kafka import Kafka
from spanscore.config.load import Config
from spanscore.config.settings import Address
from spanscore.evaluators.loading import load_plan
from spanscore.evaluators.sandbox import Sandbox
from spanscore.kafka.producer import Writer
from spanscore.observe.page import Exemplars, StatusPage
from spanscore.observe.server import CannotListen, probes_app, serving
from spanscore.observe.silence import Silence
from spanscore.observe.status import DaemonStatus
from spanscore.observe.tallies import Tallies
from spanscore.runtime.reload import Reloader, stamps_of
from spanscore.runtime.scorer import Watcher
from spanscore.runtime.topology import Topology, open_topology
from spanscore.sinks.delivery import Delivery
from spanscore.tasks.plan import Plan
from spanscore.util.logs import configure_logs
from spanscore.util.tuning import tune_for_throughput
from spanscore.util.waiting import in_background

log = structlog.get_logger()


@dataclass(frozen=True)
class Daemon:
    status: DaemonStatus
    addresses: dict[str, str]
    """The URLs of `metrics` and of the `page`."""
    topology: Topology
    reloader: Reloader
    silence: Silence
    page: StatusPage
    stopping: asyncio.Event

    @property
    def drained(self) -> bool:
        return self.topology.drained

    async def run(self, *, drain: bool = False) -> None:
        async with in_background(self.reloader.run(), self.silence.watch(), self.page.keep_sampling()):
            await self.topology.run(self.stopping, drain=drain)

    def drain(self) -> None:
        self.topology.drain()

    def stop(self) -> None:
        if not self.stopping.is_set():
            log.info("stopping: finishing what is in flight")
        self.stopping.set()


@asynccontextmanager
async def open_daemon(
    read: Callable[[], Config],
    watchers: Sequence[Watcher] = (),
    max_calls: int | None = None,
    writer: Callable[[Kafka], Writer] = Writer,
    capture_prints: bool = False,
) -> AsyncIterator[Daemon]:
    """`read` gives the config, now and at each reload. Raises BadInput for all that stops a start."""
    config = read()
    settings, kafka, stamps = config.settings, config.kafka(), stamps_of(config)
    configure_logs(settings.log.level, settings.log.format)
    tallies, exemplars, stopping = Tallies(), Exemplars(settings.page.trace_url), asyncio.Event()
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        sandbox, delivery = (
            await enter(Sandbox(settings.sandbox, capture_prints=capture_prints)),
            await enter(Delivery(settings.sinks, kafka, settings.page.trace_url)),
        )
        watchers = [tallies, exemplars, *watchers]
        topology = await enter(
            open_topology(config, sandbox, await enter(writer(kafka)), delivery, watchers, max_calls)
        )
        load = partial(load_plan, sandbox=sandbox, judging=topology.judges)
        follow = partial(tallies.follow, funnels=topology.funnels)
        follow(topology.plans.current)
        reloader = Reloader(config, stamps, read, load, topology.plans, on_swap=follow)
        silence = Silence(topology.plans, tallies=tallies)
        status = _status_of(topology, silence, delivery, reloader, stopping)
        page = StatusPage(status, exemplars, partial(_preview, config))
        probes = await _serve(probes_app(status), settings.server.listen, ("server", "listen"), config, stack)
        shown = await _serve(
            page.app(), Address("127.0.0.1", settings.page.port), ("page", "port"), config, stack
        )
        addresses = {"metrics": f"{probes.url}/metrics", "page": shown.url}
        daemon = Daemon(status, addresses, topology, reloader, silence, page, stopping)
        _handle_signals(daemon)
        tune_for_throughput()
        log.info("started", tasks=list(settings.tasks), sinks=list(delivery.stats), **addresses)
        yield daemon


def _status_of(
    topology: Topology, silence: Silence, delivery: Delivery, reloader: Reloader, stopping: asyncio.Event
) -> DaemonStatus:
    return DaemonStatus(
        topology.plans,
        topology.funnels,
        silence.tallies,
        silence,
        sinks=delivery.stats,
        intake=topology.spans.intake,
        reloads=reloader.status,
        streams=[runner.status for runner in topology.runners],
        queues=topology.queues.queues,
        topics=topology.topics,
        judges=topology.judges,
        router=topology.router,
        windows=topology.windows,
        stopping=stopping,
    )


def _preview(
    config: Config, plan: Plan, payloads: Sequence[bytes], wanted_id: str, logs: Sequence[bytes] = ()
) -> object:
    from spanscore.commands import preview  # Most daemons never have a visitor.

    if wanted_id:
        return preview.explain_payloads(plan, payloads, wanted_id, windows=config.settings.windows, logs=logs)
    return preview.preview_payloads(plan, payloads, windows=config.settings.windows, logs=logs)


async def _serve(
    app: web.Application, address: Address, keys: tuple[str, str], config: Config, stack: AsyncExitStack
) -> Address:
    """Fails if a port that the user chose is taken. If a default one is, it picks a free one."""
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
