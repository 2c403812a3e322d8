"""`fairshare check`."""

from typing import Annotated

import typer

from fairshare.cli.system import DatabaseUrl, required_url

commands = typer.Typer()


@commands.command()
def check(
    json: Annotated[bool, typer.Option("--json", help="Print the violations as JSON.")] = False,
    database_url: DatabaseUrl = None,
) -> None:
    """Verify the database's invariants.

    It exits with 1 if any is broken. It reads one snapshot of every table and changes nothing, so it can
    run on a live system.
    """
    import asyncio

    import msgspec

    from fairshare.store import invariants
    from fairshare.store.database import Database

    async def find() -> list[invariants.Violation]:
        async with Database.open(required_url(database_url)) as database, database.session() as connection:
            return await invariants.violations(connection)

    found = asyncio.run(find())
    if json:
        print(msgspec.json.encode(found).decode())
    else:
        for violation in found:
            unnamed = violation.count - len(violation.examples)
            lines = [*violation.examples, *([f"and {unnamed:,} more"] if unnamed else [])]
            print(f"Broken: {violation.invariant}", *lines, sep="\n  ")
        total = len(invariants.RULES)
        print(f"{len(found)} of {total} invariants are broken." if found else f"All {total} invariants hold.")
    raise typer.Exit(1 if found else 0)
