"""The client that a command uses, from the environment."""

import os
from typing import Annotated

import typer

from fairshare.client import Admin, Client
from fairshare.errors import SetupError

# Whoever has mistyped the address should soon hear so. Whoever waits for a job can outwait a restart.
RETRY_SECONDS = 5
PATIENT_RETRY_SECONDS = 300

AS_OPERATOR = "operator"
"""The context's object under `fairshare admin`, where the commands for jobs reach across tenants."""

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TenantName = Annotated[
    str | None,
    typer.Option("--tenant", metavar="NAME", help="Act for this tenant, with an app key or the admin token."),
]


def connect_tenant(tenant: str | None) -> Client:
    if tenant is None:
        tenant = os.environ.get("FAIRSHARE_TENANT") or None
    # `fairshare dev` sets both, and its key is one tenant's, which cannot act for another.
    key = _key("FAIRSHARE_ADMIN_TOKEN", "FAIRSHARE_API_KEY") if tenant else _key("FAIRSHARE_API_KEY")
    return Client(key=key, tenant=tenant, retry_seconds=_retry_seconds(RETRY_SECONDS))


def connect_admin() -> Admin:
    key = _key("FAIRSHARE_ADMIN_TOKEN", "FAIRSHARE_API_KEY")
    return Admin(key=key, retry_seconds=_retry_seconds(RETRY_SECONDS))


def connect(context: typer.Context, tenant: str | None) -> Client | Admin:
    return connect_admin() if context.obj == AS_OPERATOR and tenant is None else connect_tenant(tenant)


def patient_seconds() -> float:
    return _retry_seconds(PATIENT_RETRY_SECONDS)


def _retry_seconds(default: int) -> int:
    text = os.environ.get("FAIRSHARE_RETRY_SECONDS") or str(default)
    if not text.isdecimal():
        raise SetupError("FAIRSHARE_RETRY_SECONDS must be a whole number")
    return int(text)


def _key(*variables: str) -> str:
    for variable in variables:
        if key := os.environ.get(variable):
            return key
    if os.environ.get("FAIRSHARE_ADMIN_TOKEN"):
        raise SetupError("set FAIRSHARE_API_KEY, or name a tenant with --tenant to use the admin token")
    raise SetupError(f"set {' or '.join(variables)}; for `fairshare dev`, see .fairshare/env")
