"""`fairshare admin tenants`."""

from typing import Annotated, Any

import typer

from fairshare.cli.connection import Json, connect_admin
from fairshare.cli.options import Yes, confirm
from fairshare.cli.terminal import attributes, show, show_all

commands = typer.Typer(no_args_is_help=True, help="Manage tenants and their plans.")

Name = Annotated[str, typer.Argument(metavar="TENANT")]
Multiplier = Annotated[float | None, typer.Option(help="Scales the tier's weight.")]
Limit = Annotated[str | None, typer.Option(metavar="N", help="A number, or `default`.")]


@commands.command("list")
def list_tenants(json: Json = False) -> None:
    """List tenants."""
    columns = attributes("name", "tier", "multiplier", "max_running", "paused", "running", "queued")
    show_all(connect_admin().list_tenants(), columns, json)


@commands.command("show")
def show_tenant(name: Name, json: Json = False) -> None:
    """Show a tenant."""
    show(connect_admin().get_tenant(name), json)


@commands.command()
def put(
    name: Name,
    tier: Annotated[str, typer.Option(help="Such as free, bronze, silver, gold or diamond.")],
    multiplier: Multiplier = None,
    max_running: Limit = None,
    max_queued: Limit = None,
    max_inflight_cpu_seconds: Limit = None,
    json: Json = False,
) -> None:
    """Create a tenant, or replace its whole plan."""
    plan = _plan(tier, multiplier, max_running, max_queued, max_inflight_cpu_seconds)
    show(connect_admin().put_tenant(name, **plan), json)


@commands.command()
def update(
    name: Name,
    tier: str | None = None,
    multiplier: Multiplier = None,
    max_running: Limit = None,
    max_queued: Limit = None,
    max_inflight_cpu_seconds: Limit = None,
    json: Json = False,
) -> None:
    """Change part of a tenant's plan."""
    plan = _plan(tier, multiplier, max_running, max_queued, max_inflight_cpu_seconds)
    show(connect_admin().update_tenant(name, **plan), json)


@commands.command()
def pause(name: Name, json: Json = False) -> None:
    """Start none of a tenant's jobs. It can still submit."""
    show(connect_admin().update_tenant(name, paused=True), json)


@commands.command()
def resume(name: Name, json: Json = False) -> None:
    """Undo `pause`."""
    show(connect_admin().update_tenant(name, paused=False), json)


@commands.command()
def delete(name: Name, yes: Yes = False) -> None:
    """Erase a tenant with its keys and jobs. Its usage stays."""
    admin = connect_admin()
    confirm(f"Erase the tenant {admin.get_tenant(name).name} and all its jobs for good?", yes)
    admin.delete_tenant(name)


def _plan(
    tier: str | None, multiplier: Multiplier, max_running: Limit, max_queued: Limit, max_inflight: Limit
) -> dict[str, Any]:
    plan = {
        "tier": tier,
        "multiplier": multiplier,
        "max_running": max_running,
        "max_queued": max_queued,
        "max_inflight_cpu_seconds": max_inflight,
    }
    return {
        field: None if field.startswith("max_") and value == "default" else value
        for field, value in plan.items()
        if value is not None
    }
