"""The entry point. Command modules import their libraries inside each command, so `--help` stays quick."""

import sys

import typer

from fairshare.cli import system
from fairshare.errors import FairshareError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.add_typer(system.commands)


@app.callback()
def fairshare() -> None:
    """Run tenants' jobs fairly, by measured CPU and plan tier."""


def main() -> None:
    try:
        app()
    except FairshareError as error:
        sys.exit(f"fairshare: {error}")
