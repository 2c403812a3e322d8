"""`fairshare admin keys` and `app-keys`."""

from typing import Annotated

import typer

from fairshare.cli.admin.tenants import Name
from fairshare.cli.connection import Json, connect_admin
from fairshare.cli.terminal import as_json, attributes, note, show_all
from fairshare.client import NewKey

tenant_commands = typer.Typer(no_args_is_help=True, help="Manage tenants' keys.")
app_commands = typer.Typer(no_args_is_help=True, help="Manage app keys, which act for any tenant.")

KeyId = Annotated[str, typer.Argument(metavar="ID", help="The key's id, from `list`.")]

_COLUMNS = attributes("id", "hint", "created_at", "revoked_at")


@tenant_commands.command("create")
def create_key(tenant: Name, json: Json = False) -> None:
    """Print a new key, which is shown only once."""
    _print_key(connect_admin().create_key(tenant), json)


@tenant_commands.command("list")
def list_keys(tenant: Name, json: Json = False) -> None:
    """List a tenant's keys."""
    show_all(connect_admin().list_keys(tenant), _COLUMNS, json)


@tenant_commands.command("revoke")
def revoke_key(tenant: Name, key_id: KeyId) -> None:
    """Stop a key from working."""
    connect_admin().revoke_key(tenant, key_id)


@app_commands.command("create")
def create_app_key(json: Json = False) -> None:
    """Print a new app key, which is shown only once."""
    _print_key(connect_admin().create_app_key(), json)


@app_commands.command("list")
def list_app_keys(json: Json = False) -> None:
    """List app keys."""
    show_all(connect_admin().list_app_keys(), _COLUMNS, json)


@app_commands.command("revoke")
def revoke_app_key(key_id: KeyId) -> None:
    """Stop an app key from working."""
    connect_admin().revoke_app_key(key_id)


def _print_key(key: NewKey, json: bool) -> None:
    note(f"Created key {key.id}.")
    print(as_json(key) if json else key.key)
