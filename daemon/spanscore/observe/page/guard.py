"""Keeps other sites from reading the page through the user's browser."""

import re

from aiohttp import web
from aiohttp.typedefs import Handler

LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "[::1]"})

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def host_name(request: web.Request) -> str:
    """Without the port, which a tunnel may have changed."""
    return re.sub(r":\d+\Z", "", request.headers.get("Host", "")).lower()


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    # A site can point its own name at 127.0.0.1, but the browser still sends that name.
    if host_name(request) not in LOOPBACK_NAMES:
        raise web.HTTPForbidden(text="Open this page as localhost or 127.0.0.1.\n", headers=_HEADERS)
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response
