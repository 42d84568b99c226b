"""Listens for HTTP, and serves /metrics, /healthz and /readyz, none of which holds span content."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from spanscore.config.settings import Address
from spanscore.observe.metrics import make_registry
from spanscore.observe.status import DaemonStatus
from spanscore.util.errors import BadInput

LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "[::1]"})


class CannotListen(BadInput):
    """The address is taken, or is not this machine's."""


@asynccontextmanager
async def serving(app: web.Application, address: Address) -> AsyncIterator[Address]:
    """Yields the address, with the port that was chosen for port 0."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise CannotListen(f"cannot listen on {address.host}:{address.port} ({cause})") from None
        yield Address(address.host, runner.addresses[0][1])
    finally:
        await runner.cleanup()


def host_name(request: web.Request) -> str:
    """Without the port, which a tunnel may have changed."""
    return re.sub(r":\d+\Z", "", request.headers.get("Host", "")).lower()


def probes_app(status: DaemonStatus) -> web.Application:
    registry = make_registry(status)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    async def healthz(_: web.Request) -> web.Response:
        # A restart mends neither a broker nor a sink, and any fault of our own ends the process.
        return web.json_response(_report(status))

    async def readyz(_: web.Request) -> web.Response:
        return web.json_response(_report(status), status=503 if status.not_ready else 200)

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)])
    return app


def _report(status: DaemonStatus) -> dict[str, object]:
    return {
        "ready": not status.not_ready,
        "reason": status.not_ready,
        "failing_sinks": [name for name, stats in status.sinks.items() if stats.failing],
    }
