"""`fairshare admin`: the operator's commands."""

import typer

from fairshare.cli import events, jobs, usage
from fairshare.cli.admin import job_types, keys, tenants, workers
from fairshare.cli.connection import AS_OPERATOR, connect_admin
from fairshare.cli.options import Since, Until
from fairshare.cli.terminal import copy_bytes

admin = typer.Typer(no_args_is_help=True)
admin.add_typer(tenants.commands, name="tenants")
admin.add_typer(keys.tenant_commands, name="keys")
admin.add_typer(keys.app_commands, name="app-keys")
admin.add_typer(job_types.commands, name="job-types")
admin.add_typer(workers.commands, name="workers")
for shared in (jobs, usage, events):
    admin.add_typer(shared.commands)

commands = typer.Typer()
commands.add_typer(admin, name="admin")


@admin.callback()
def as_operator(context: typer.Context) -> None:
    """Run the system, with FAIRSHARE_ADMIN_TOKEN.

    The commands for jobs, usage, events and webhooks reach across all tenants, unless --tenant names one.
    """
    context.obj = AS_OPERATOR


@admin.command()
def trace(since: Since = None, until: Until = None) -> None:
    """Print the jobs that have run, as CSV for `fairshare simulate`."""
    copy_bytes(connect_admin().export_trace(start=since, end=until))
