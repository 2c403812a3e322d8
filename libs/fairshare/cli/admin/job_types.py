"""`fairshare admin job-types`."""

import shlex
from typing import Annotated, Any

import msgspec
import typer

from fairshare.cli.connection import Json, connect_admin
from fairshare.cli.job_files import read_json
from fairshare.cli.options import parse_pairs
from fairshare.cli.terminal import as_json, attributes, show, show_all
from fairshare.client import JobType
from fairshare.errors import InvalidError

commands = typer.Typer(no_args_is_help=True, help="Define what tenants can run.")

Name = Annotated[str, typer.Argument(metavar="TYPE")]
Command = Annotated[
    list[str] | None,
    typer.Argument(metavar="[-- COMMAND...]", help="What the job runs; by default what the image does."),
]
Image = Annotated[str | None, typer.Option(help="The container's image.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="FIELD=VALUE", help="Any other field, as text, JSON or @FILE. Repeatable."),
]
File = Annotated[str | None, typer.Option(help="A JSON file of fields, as from `show --json`; - for stdin.")]


@commands.command("list")
def list_job_types(json: Json = False) -> None:
    """List job types."""
    columns = attributes("name", "image", "size", "timeout_seconds", "max_attempts", "paused")
    columns["command"] = lambda job_type: shlex.join(job_type.command + job_type.args)
    show_all(connect_admin().list_job_types(), columns, json)


@commands.command("show")
def show_job_type(name: Name, json: Json = False) -> None:
    """Show a job type."""
    _show(connect_admin().get_job_type(name), json)


@commands.command()
def put(
    name: Name,
    command: Command = None,
    image: Image = None,
    settings: Settings = None,
    file: File = None,
    json: Json = False,
) -> None:
    """Create or replace a job type."""
    _show(connect_admin().put_job_type(name, **_fields(command, image, settings, file)), json)


@commands.command()
def update(
    name: Name, command: Command = None, image: Image = None, settings: Settings = None, json: Json = False
) -> None:
    """Change some of a job type's fields. Queued jobs run as it is when they start."""
    _show(connect_admin().update_job_type(name, **_fields(command, image, settings, None)), json)


@commands.command()
def pause(name: Name, json: Json = False) -> None:
    """Start no job of this type. Tenants can still submit."""
    _show(connect_admin().update_job_type(name, paused=True), json)


@commands.command()
def resume(name: Name, json: Json = False) -> None:
    """Undo `pause`."""
    _show(connect_admin().update_job_type(name, paused=False), json)


@commands.command()
def prepare_secret() -> None:
    """Print the secret that signs calls to a prepare_url."""
    print(connect_admin().get_prepare_secret())


def _show(job_type: JobType, json: bool) -> None:
    readable = {"command": shlex.join(job_type.command), "args": shlex.join(job_type.args)}
    if job_type.payload_schema:
        readable["payload_schema"] = as_json(job_type.payload_schema, indent=0)
    show(job_type if json else msgspec.structs.asdict(job_type) | readable, json)


def _fields(command: Command, image: Image, settings: Settings, file: File) -> dict[str, Any]:
    try:
        fields = msgspec.json.decode(read_json(f"@{file}") if file else b"{}", type=dict[str, Any])
    except msgspec.ValidationError as error:
        raise InvalidError(f"{file}: {error}") from None
    fields.pop("name", None)
    fields |= {field: _value(field, text) for field, text in parse_pairs(settings, "--set").items()}
    return fields | {field: value for field, value in {"image": image, "command": command}.items() if value}


def _value(field: str, text: str) -> object:
    """The API reads numbers and booleans from text."""
    is_json = text == "null" or text.startswith(("@", "[", "{", '"'))
    return read_json(text, field) if is_json else text
