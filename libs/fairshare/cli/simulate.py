"""The simulator's command."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def simulate(
    trace: Annotated[Path, typer.Argument(help="A CSV of jobs, an SWF log or `sacct --parsable2` output.")],
    slots: Annotated[str, typer.Option(help="The pool, such as sm=8,lg=4.")],
    config: Annotated[Path | None, typer.Option(help="A TOML file, as for `apply`.")] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="sfq, drr, fifo, round-robin or usage. Name several to compare them."
        ),
    ] = None,
    until: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop at this time.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write a CSV row for each attempt.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw slots and waits: .png, .svg or .pdf.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    top: Annotated[int, typer.Option(min=1, help="How many of the busiest tenants the table lists.")] = 40,
) -> None:
    """Replay a trace of jobs through the scheduler, and report shares and waits."""
    from fairshare.simulator.command import Options, run_simulation

    run_simulation(Options(trace, slots, config, policy or [], until, out, plot, as_json, top))
