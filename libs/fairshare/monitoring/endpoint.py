"""`/metrics`, `/healthz` and `/readyz`, on a port of their own that tenants need never reach.

They are served by the service's own event loop, so a stuck loop fails `/healthz`.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import prometheus_client
from aiohttp import web

from fairshare.listening import bind
from fairshare.monitoring.readiness import is_ready

_COMPONENT = web.AppKey("component", str)
_BUILD = prometheus_client.Gauge("fairshare_build_info", "Always 1.", ["component", "version"])
_READY = prometheus_client.Gauge("fairshare_ready", "1 while /readyz succeeds.", ["component"])


@asynccontextmanager
async def serving(component: str, address: str) -> AsyncIterator[None]:
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    _BUILD.labels(component, version("fairshare")).set(1)
    app = web.Application()
    app[_COMPONENT] = component
    app.add_routes([web.get("/metrics", _metrics), web.get("/healthz", _health), web.get("/readyz", _ready)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, bind(address, "FAIRSHARE_METRICS_LISTEN")).start()
        yield
    finally:
        await runner.cleanup()


async def _metrics(request: web.Request) -> web.Response:
    _READY.labels(request.app[_COMPONENT]).set(await is_ready())
    headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
    return web.Response(body=prometheus_client.generate_latest(), headers=headers)


async def _health(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


async def _ready(_: web.Request) -> web.Response:
    if await is_ready():
        return web.Response(text="ok\n")
    return web.Response(status=503, text="not ready\n")
