"""Commands that set up or run a system."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fairshare.errors import InvalidError, SetupError

commands = typer.Typer()

DatabaseUrl = Annotated[
    str | None,
    typer.Option(envvar="FAIRSHARE_DATABASE_URL", metavar="URL", help="postgresql://user:password@host/name"),
]


class Runtime(StrEnum):
    docker = "docker"
    process = "process"


@commands.command()
def demo() -> None:
    """Watch late arrivals pass a flood, on a throwaway system."""
    from fairshare.dev.demo import run_demo

    run_demo()


@commands.command()
def dev(
    directory: Annotated[Path, typer.Option("--dir", help="Holds data, keys and logs.")] = Path(".fairshare"),
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65_535, help="The API's; 0 picks a free one. Default: as last time, or 8080."
        ),
    ] = None,
    slots: Annotated[str, typer.Option(help="The agent's, such as sm=2,lg=1.")] = "sm=2",
    no_agent: Annotated[bool, typer.Option("--no-agent", help="Start no agent.")] = False,
    runtime: Annotated[
        Runtime, typer.Option(help="`process` runs jobs on this machine, with no isolation.")
    ] = Runtime.docker,
    config: Annotated[Path | None, typer.Option(help="A TOML file to apply first.")] = None,
) -> None:
    """Run Postgres and all the services here until interrupted.

    With FAIRSHARE_DATABASE_URL set, it migrates and uses that database instead of its own.
    """
    from fairshare.dev.workspace import Options, run_dev

    run_dev(Options(directory.expanduser().resolve(), port, None if no_agent else slots, runtime, config))


@commands.command()
def apply(
    file: Annotated[Path, typer.Argument(help="A TOML file.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the difference.")] = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Store a file's policy, job types and tenants.

    What the file does not name stays as it is. If any part is refused, nothing is stored.
    """
    import asyncio

    from fairshare.apply import apply
    from fairshare.config.file import read_toml

    changes = read_toml(file)
    try:
        differences = asyncio.run(apply(required_url(database_url), changes, dry_run=dry_run))
    except InvalidError as error:
        raise InvalidError(f"{file}: {error}") from None
    for difference in differences:
        print(difference)
    count = f"{len(differences)} change{'' if len(differences) == 1 else 's'}"
    print(f"Dry run: {count}, nothing stored." if dry_run else f"Applied {count}.")


@commands.command()
def migrate(database_url: DatabaseUrl = None) -> None:
    """Create or upgrade the database schema."""
    from fairshare.store.migrate import migrate

    print(f"The schema is at revision {migrate(required_url(database_url))}.")


@commands.command()
def certs(
    directory: Annotated[Path, typer.Option("--dir", help="Holds the CA and what it issues.")] = Path(
        "certs"
    ),
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Issue only a certificate for this pool of agents. Repeatable."),
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=3_650, help="How long the certificates last.")] = 365,
) -> None:
    """Issue a CA and certificates for dispatchers and agents.

    Running it again keeps the CA, so old and new certificates work together.
    """
    from datetime import timedelta

    from fairshare.certs import DEFAULT_AGENT, Authority

    authority, validity = Authority(directory), timedelta(days=days)
    issued = [] if agent else [("DISPATCHER", authority.issue_dispatcher(validity))]
    issued += [("AGENT", authority.issue_agent(name, validity)) for name in agent or [DEFAULT_AGENT]]
    print(f"FAIRSHARE_TLS_CA={authority.ca}")
    for side, files in issued:
        print(f"FAIRSHARE_{side}_CERT={files.cert}\nFAIRSHARE_{side}_KEY={files.key}")


def required_url(database_url: str | None) -> str:
    if not database_url:
        raise SetupError("set FAIRSHARE_DATABASE_URL, as in postgresql://user:password@host:5432/fairshare")
    return database_url
