"""The read-only fleet page, and the metrics beside it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from edgetta_cloud.dashboard.metrics import exposition
from edgetta_cloud.hosting.backend import Backend
from edgetta_shared.errors import EdgettaError
from edgetta_shared.protocol.transport import is_loopback, split_address

DEFAULT_PORT = 50080

_FILES = {
    "/": ("index.html", "text/html"),
    "/fleet.js": ("fleet.js", "text/javascript"),
    "/fleet.css": ("fleet.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def showing(backend: Backend, address: str | None) -> AsyncIterator[str]:
    """Yields the page's URL. Without an address: loopback, on the usual port or any free one."""
    host, port = split_address(address) if address else ("127.0.0.1", DEFAULT_PORT)
    runner = web.AppRunner(_app(backend, is_loopback(host)), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            if address:
                raise EdgettaError(
                    f"cannot serve the page on {address}: {error.strerror}"
                ) from error
            await web.TCPSite(runner, host, 0).start()
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


def _app(backend: Backend, on_loopback: bool) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Another site could point its own name at loopback, and read the page through a browser.
        if on_loopback and not is_loopback(request.url.host or ""):
            raise web.HTTPForbidden(text="open this page as localhost or 127.0.0.1")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def static(request: web.Request) -> web.Response:
        name, kind = _FILES[request.path]
        text = (files("edgetta_cloud.dashboard") / "page" / name).read_text("utf-8")
        return web.Response(text=text, content_type=kind)

    async def status(request: web.Request) -> web.Response:
        try:
            found = await backend.status(request.query.get("group"))
        except EdgettaError as error:
            raise web.HTTPNotFound(text=str(error)) from error
        return web.Response(body=msgspec.json.encode(found), content_type="application/json")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=exposition(await backend.status()), content_type="text/plain")

    app = web.Application(middlewares=[guard])
    app.add_routes([web.get(path, static) for path in _FILES])
    app.add_routes([web.get("/status.json", status), web.get("/metrics", metrics)])
    return app
