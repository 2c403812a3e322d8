"""The client keeps step with the API, and stays clear of the server's code."""

import inspect
import re
import subprocess
import sys
from contextlib import suppress

import httpx
import msgspec
import pytest

from fairshare.client import Admin, ApiError, AsyncAdmin, AsyncClient, Client, admin_models, models

SCHEMAS = {
    "Job": models.Job,
    "NewJob": models.NewJob,
    "Attempt": models.Attempt,
    "Batch": models.Batch,
    "Explanation": models.Explanation,
    "UsageRow": models.UsageRow,
    "JobTypeOffer": models.JobTypeOffer,
    "NewWebhook": models.NewWebhook,
    "Failure": models.DeliveryFailure,
    "TenantInfo": admin_models.Tenant,
    "KeyInfo": admin_models.Key,
    "NamedJobType": admin_models.JobType,
    "Worker": admin_models.Worker,
    "WorkerSlot": admin_models.Slot,
    "Overview": admin_models.Overview,
    "TypeFault": admin_models.TypeFault,
    "GroupOverview": admin_models.GroupOverview,
    "TenantOverview": admin_models.TenantOverview,
}


@pytest.fixture
def openapi(empty_system):
    api = empty_system.add_api()
    empty_system.wait_until_ready()
    return httpx.get(f"{api.url}/openapi.json", trust_env=False).json()


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def routes_called():
    """By every method, given `1` for each argument that it needs."""
    called = set()

    def record(request):
        called.add(f"{request.method} {re.sub(r'/1(?=/|$)', '/{}', request.url.path)}")
        return httpx.Response(500)

    for kind in (Client, Admin):
        client = kind("http://127.0.0.1", "key", http=httpx.Client(transport=httpx.MockTransport(record)))
        for name in public(kind) - {"admin", "close"}:
            method = getattr(client, name)
            needed = [
                parameter
                for parameter in inspect.signature(method).parameters.values()
                if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
            ]
            with suppress(ApiError):
                if inspect.isgenerator(result := method(*["1"] * len(needed))):
                    next(result)
    return called


def test_every_route_has_a_method_and_every_field_an_attribute(openapi):
    assert routes_called() == {
        f"{method.upper()} {re.sub(r'{.*?}', '{}', path)}"
        for path, methods in openapi["paths"].items()
        for method in methods
        if path.startswith("/v1/")
    }
    for name, model in SCHEMAS.items():
        fields = {field.encode_name for field in msgspec.structs.fields(model)}
        assert fields == set(openapi["components"]["schemas"][name]["properties"]), name


@pytest.mark.parametrize(("blocking", "asynchronous"), [(Client, AsyncClient), (Admin, AsyncAdmin)])
def test_both_kinds_of_client_have_the_same_methods(blocking, asynchronous):
    assert public(blocking) == public(asynchronous)


def test_importing_the_client_loads_no_server_side_library():
    code = "import sys, fairshare.client as c; c.Client('http://127.0.0.1', 'key'); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert "httpx" in modules
    assert not modules & {
        *("aiodocker", "aiohttp", "alembic", "asyncpg", "cryptography", "fastapi", "grpc", "opentelemetry"),
        *("prometheus_client", "pydantic", "sqlalchemy", "starlette", "structlog", "uvicorn", "uvloop"),
        *("fairshare.store", "fairshare.protocol", "fairshare.config", "fairshare_api"),
    }
