"""`fairshare usage`: what ended attempts used."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from fairshare.cli.connection import AS_OPERATOR, Json, TenantName, connect
from fairshare.cli.options import Since, Until
from fairshare.cli.terminal import attributes, copy_bytes, show_all
from fairshare.client import Outcome, UsageFilter

commands = typer.Typer()


class Group(StrEnum):
    day = "day"
    hour = "hour"
    tenant = "tenant"
    tier = "tier"
    type = "type"
    outcome = "outcome"


@commands.command()
def usage(
    context: typer.Context,
    since: Since = None,
    until: Until = None,
    groups: Annotated[
        list[Group] | None, typer.Option("--by", case_sensitive=False, help="Repeatable.")
    ] = None,
    outcomes: Annotated[
        list[Outcome] | None, typer.Option("--outcome", case_sensitive=False, help="Only these. Repeatable.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    tenant: TenantName = None,
    json: Json = False,
) -> None:
    """Show CPU and slot seconds. Times are rounded down to the hour, and --until is not included."""
    wanted = UsageFilter(start=_hour(since), end=_hour(until), group_by=groups or [])
    if outcomes:
        wanted["outcomes"] = outcomes
    if context.obj == AS_OPERATOR:
        # A deleted tenant cannot be acted for, but still gets its last invoice.
        wanted["tenant"], tenant = tenant, None
    client = connect(context, tenant)
    if csv:
        copy_bytes([client.usage_csv(**wanted)])
        return
    rows = client.usage(**wanted)
    shown = [group for group in Group if rows and getattr(rows[0], group) is not None]
    show_all(rows, attributes(*shown, "attempts", "cpu_seconds", "slot_seconds"), json)


def _hour(time: datetime | None) -> datetime | None:
    return time and time.replace(minute=0, second=0, microsecond=0)
