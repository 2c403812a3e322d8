"""Commands for events and webhooks: a tenant's own, or under `admin` the operator's."""

from typing import Annotated

import typer

from fairshare.cli.connection import Json, TenantName, connect, patient_seconds
from fairshare.cli.terminal import as_json, attributes, cell, note, show_all
from fairshare.client import JobEvent

commands = typer.Typer()
webhooks = typer.Typer(no_args_is_help=True, help="Manage webhooks.")
commands.add_typer(webhooks, name="webhooks")

EventTypes = Annotated[
    list[str] | None,
    typer.Option("--type", metavar="TYPE", help="Only these, such as job.failed. Repeatable."),
]
WebhookId = Annotated[str, typer.Argument(metavar="WEBHOOK", help="A webhook's id.")]


@commands.command()
def events(
    context: typer.Context,
    types: EventTypes = None,
    after: Annotated[
        int | None, typer.Option(min=0, metavar="ID", help="Start after this event; 0 for the oldest kept.")
    ] = None,
    tenant: TenantName = None,
    json: Json = False,
) -> None:
    """Print events as they happen, one a line, until interrupted."""
    client = connect(context, tenant)
    # Tells of a wrong address now, which the stream would patiently retry.
    next(client.list_jobs(limit=1), None)
    for event in client.with_retry_seconds(patient_seconds()).events(types=types or (), after=after):
        labels = event.data.labels if isinstance(event, JobEvent) else None
        fields = [event.id, event.timestamp, f"{event.type:20}", event.data.id, event.data.tenant, labels]
        print(as_json(event, indent=0) if json else "  ".join(map(cell, fields)), flush=True)


@webhooks.command()
def create(
    context: typer.Context,
    url: Annotated[str, typer.Argument(metavar="URL")],
    types: EventTypes = None,
    tenant: TenantName = None,
    json: Json = False,
) -> None:
    """Send events to a URL from now on. Prints the signing secret, which is shown only once."""
    webhook = connect(context, tenant).create_webhook(url, event_types=types or ())
    note(f"Created webhook {webhook.id}.")
    print(as_json(webhook) if json else webhook.secret)


@webhooks.command("list")
def list_webhooks(context: typer.Context, tenant: TenantName = None, json: Json = False) -> None:
    """List webhooks."""
    columns = attributes("id", "created_at", "event_types", "url")
    show_all(connect(context, tenant).list_webhooks(), columns, json)


@webhooks.command()
def delete(context: typer.Context, webhook: WebhookId, tenant: TenantName = None) -> None:
    """Remove a webhook, and drop the events that it is still owed."""
    connect(context, tenant).delete_webhook(webhook)


@webhooks.command()
def failures(
    context: typer.Context, webhook: WebhookId, tenant: TenantName = None, json: Json = False
) -> None:
    """List the deliveries that have failed and not since succeeded."""
    columns = attributes("event_id", "event_type", "subject_id", "failures", "next_try_at", "error")
    show_all(connect(context, tenant).list_webhook_failures(webhook), columns, json)


@webhooks.command()
def redeliver(
    context: typer.Context,
    webhook: WebhookId,
    event_ids: Annotated[
        list[int] | None, typer.Argument(metavar="[EVENT]...", help="By default all.")
    ] = None,
    tenant: TenantName = None,
    json: Json = False,
) -> None:
    """Try failed deliveries again now."""
    count = connect(context, tenant).redeliver(webhook, event_ids=event_ids or None)
    print(as_json({"count": count}) if json else f"Deliveries to be tried again: {count:,}.")
