"""Puts the application together."""

from functools import cache
from importlib.metadata import version

from fastapi import FastAPI

from fairshare_api import openapi, problems
from fairshare_api.console import serving as console
from fairshare_api.events import logs, streams, webhooks
from fairshare_api.gate import Gate
from fairshare_api.routes import (
    bulk,
    explain,
    health,
    job_types,
    jobs,
    keys,
    overview,
    submit,
    tenants,
    trace,
    usage,
    workers,
)
from fairshare_api.state import ApiState

ROUTERS = [
    health.router,
    submit.router,
    bulk.router,
    jobs.router,
    tenants.router,
    keys.router,
    job_types.router,
    workers.router,
    overview.router,
    explain.router,
    usage.router,
    trace.router,
    logs.router,
    streams.router,
    webhooks.router,
    webhooks.admin_router,
    console.router,
]


def create_app(state: ApiState) -> Gate:
    return Gate(routed_app(), state, submit.SHORTCUTS)


@cache
def routed_app() -> FastAPI:
    """It holds no state; the gate passes that in with each request."""
    app = FastAPI(
        title="Fairshare",
        summary="Runs tenants' jobs in containers, and shares the machines by measured CPU and plan tier.",
        version=version("fairshare"),
        # These two pages would load scripts from another site.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    problems.install(app)
    for router in ROUTERS:
        app.include_router(router)
    openapi.complete(app)
    return app
