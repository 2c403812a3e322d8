"""Puts the application together."""

from importlib.metadata import version

from fastapi import FastAPI

from fairshare_api import openapi, problems
from fairshare_api.events import logs, streams, webhooks
from fairshare_api.gate import Gate
from fairshare_api.routes import bulk, health, job_types, jobs, keys, submit, tenants, workers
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
    logs.router,
    streams.router,
    webhooks.router,
    webhooks.admin_router,
]


def create_app(state: ApiState) -> Gate:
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
    return Gate(app, state, submit.SHORTCUTS)
