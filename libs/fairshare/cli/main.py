"""The entry point. `--help` stays quick because no command's libraries are loaded until it runs."""

import os
import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from fairshare.cli import check, simulate, system
from fairshare.cli.escapes import printable_lines
from fairshare.errors import FairshareError

_CLOSED_PIPE = 141

API_COMMANDS = {
    "submit": ("submit", "Submit a job, or a file of them."),
    "status": ("jobs", "Show a job."),
    "list": ("jobs", "List jobs."),
    "wait": ("jobs", "Wait for jobs to end."),
    "logs": ("jobs", "Print or follow a job's output."),
    "attempts": ("jobs", "List a job's attempts."),
    "explain": ("jobs", "Say why a job waits, and for how long."),
    "cancel": ("jobs", "Cancel jobs."),
    "retry": ("jobs", "Run ended jobs again."),
    "erase": ("jobs", "Delete an ended job's data."),
    "types": ("submit", "List the job types that you can submit."),
    "usage": ("usage", "Show CPU and slot seconds."),
    "events": ("events", "Print events as they happen."),
    "webhooks": ("events", "Manage webhooks."),
    "top": ("top", "Watch who has the slots and who waits."),
    "admin": ("admin", "Manage tenants, keys, job types, agents and all jobs."),
}
"""Each one's module and summary."""


class _Commands(TyperGroup):
    """Lists stand-ins for the API's commands, and imports only the module of the one that is asked for."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        stand_ins = {
            name: TyperCommand(name, short_help=summary) for name, (_, summary) in API_COMMANDS.items()
        }
        self.commands = {**stand_ins, **self.commands}

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in API_COMMANDS:
            # httpx would load its own command line, and rich and pygments with it, at every start.
            sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
            holder = typer.Typer(rich_markup_mode=None)
            holder.add_typer(import_module(f"fairshare.cli.{API_COMMANDS[args[0]][0]}").commands)
            self.commands[args[0]] = typer.main.get_group(holder).commands[args[0]]
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(_CLOSED_PIPE) from None


app = typer.Typer(cls=_Commands, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.add_typer(system.commands)
app.add_typer(check.commands)
app.add_typer(simulate.commands)


@app.callback()
def fairshare() -> None:
    """Run tenants' jobs fairly, by measured CPU and plan tier.

    Commands that call the API read FAIRSHARE_URL, and FAIRSHARE_API_KEY or FAIRSHARE_ADMIN_TOKEN.
    """


def main() -> None:
    # JSON is UTF-8 whatever the locale.
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (FairshareError, OSError) as error:
        sys.exit(f"fairshare: {printable_lines(str(error))}")
