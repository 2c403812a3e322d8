"""Commands that look at jobs and act on them: a tenant's own, or under `admin` every tenant's."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Annotated, cast

import typer

from fairshare.cli.connection import Json, TenantName, connect, patient_seconds
from fairshare.cli.escapes import printable
from fairshare.cli.options import (
    BatchId,
    JobId,
    Labels,
    Since,
    States,
    TypeName,
    Until,
    Yes,
    confirm,
    parse_pairs,
    seconds_option,
)
from fairshare.cli.outcome import Deadline, exit_for, report, telling_of_faults, wait_for
from fairshare.cli.terminal import (
    Columns,
    as_json,
    attributes,
    cell,
    copy_bytes,
    counted,
    duration,
    note,
    show,
    show_all,
)
from fairshare.client import Admin, BulkResult, ConflictError, Explanation, Job, JobFilter, NotFoundError

commands = typer.Typer()

JobIds = Annotated[list[str] | None, typer.Argument(metavar="[JOB]...", help="Ids; or else use the filters.")]
All = Annotated[bool, typer.Option("--all", help="Every job, with no filter.")]

_ATTEMPT_COLUMNS = attributes(
    "attempt", "outcome", "exit_code", "cpu_seconds", "started_at", "finished_at", "error"
)


@commands.command()
def status(context: typer.Context, job: JobId, tenant: TenantName = None, json: Json = False) -> None:
    """Show a job."""
    show(connect(context, tenant).get_job(job), json)


@commands.command("list")
def list_jobs(
    context: typer.Context,
    states: States = None,
    job_type: TypeName = None,
    labels: Labels = None,
    batch: BatchId = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="At most this many; 0 for all.")] = 50,
    tenant: TenantName = None,
    json: Json = False,
) -> None:
    """List jobs, newest first."""
    client = connect(context, tenant)
    jobs = client.list_jobs(limit=limit or None, **_filter(states, job_type, labels, batch, since, until))
    show_all(jobs, _columns(isinstance(client, Admin)), json)


@commands.command()
def wait(
    context: typer.Context,
    jobs: Annotated[list[str], typer.Argument(metavar="JOB...", help="Jobs' ids.")],
    timeout: Annotated[float | None, seconds_option("--timeout", "Stop waiting after this long.")] = None,
    tenant: TenantName = None,
    json: Json = False,
) -> None:
    """Wait for jobs to end. For one job, print its result.

    The exit code is 0 for completed, 3 for failed, 4 for cancelled, 5 for timed out, and 6 if --timeout
    passed first.
    """
    client, deadline = connect(context, tenant), Deadline(timeout)
    found = [client.get_job(job_id) for job_id in jobs]
    client = client.with_retry_seconds(patient_seconds())
    ended = [job if job.done else wait_for(client, job.id, deadline) for job in found]
    if len(ended) == 1:
        report(ended[0], json)
    else:
        show_all(ended, attributes("id", "state", "error"), json)
    raise exit_for(job.state for job in ended)


@commands.command()
def logs(
    context: typer.Context,
    job: JobId,
    attempt: Annotated[int | None, typer.Option(min=1, help="By default the latest.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the job ends.")] = False,
    tenant: TenantName = None,
) -> None:
    """Print what a job wrote. With --follow, the exit code is as for `wait`."""
    client = connect(context, tenant)
    if not follow:
        copy_bytes([client.logs(job, attempt=attempt)])
        return
    client.get_job(job)
    client = client.with_retry_seconds(patient_seconds())
    with telling_of_faults(client, job):
        copy_bytes(client.follow_logs(job, attempt=attempt))
    if attempt is None:
        raise exit_for([client.get_job(job).state])


@commands.command()
def attempts(context: typer.Context, job: JobId, tenant: TenantName = None, json: Json = False) -> None:
    """List a job's attempts."""
    show_all(connect(context, tenant).list_attempts(job), _ATTEMPT_COLUMNS, json)


@commands.command()
def explain(context: typer.Context, job: JobId, tenant: TenantName = None, json: Json = False) -> None:
    """Say why a job is waiting, and when it should start."""
    explanation = connect(context, tenant).explain(job)
    print(as_json(explanation) if json else "\n".join(map(printable, _sentences(explanation))))


@commands.command()
def cancel(
    context: typer.Context,
    jobs: JobIds = None,
    states: States = None,
    job_type: TypeName = None,
    labels: Labels = None,
    batch: BatchId = None,
    since: Since = None,
    until: Until = None,
    every: All = False,
    tenant: TenantName = None,
    json: Json = False,
) -> None:
    """Cancel jobs, by id or by filter. A running job gets a grace period to stop."""
    chosen = _choice(jobs, every, _filter(states, job_type, labels, batch, since, until))
    client = connect(context, tenant)
    if jobs:
        _each(jobs, client.cancel, attributes("id", "state", "cancel_requested"), json)
    else:
        _count("Cancelled", client.cancel_jobs(**chosen), json)


@commands.command()
def retry(
    context: typer.Context,
    jobs: JobIds = None,
    states: States = None,
    job_type: TypeName = None,
    labels: Labels = None,
    batch: BatchId = None,
    since: Since = None,
    until: Until = None,
    every: All = False,
    tenant: TenantName = None,
    json: Json = False,
) -> None:
    """Run ended jobs again, by id or by filter. Each retry is a new job."""
    chosen = _choice(jobs, every, _filter(states, job_type, labels, batch, since, until))
    client = connect(context, tenant)
    if jobs:
        _each(jobs, client.retry, attributes("id", "state", "retry_of"), json)
    else:
        _count("Retried", client.retry_jobs(**chosen), json)


@commands.command()
def erase(context: typer.Context, job: JobId, yes: Yes = False, tenant: TenantName = None) -> None:
    """Delete an ended job with its payload, result and logs. Its usage stays."""
    client = connect(context, tenant)
    confirm(f"Erase job {client.get_job(job).id} for good?", yes)
    client.erase(job)


def _sentences(why: Explanation) -> Iterator[str]:
    yield why.message
    if why.estimated_wait_seconds is not None:
        wait = duration(why.estimated_wait_seconds)
        yield f"It should start in about {wait}, at {cell(why.estimated_start)}."
    limit = "" if why.max_running is None else f" of at most {why.max_running:,}"
    yield f"The tenant has {why.running:,} running{limit}, and {why.queued:,} queued."
    yield (
        f"Its weight is {why.weight:.3g} of {why.base_weight:.3g} ({why.tier}), "
        f"after {duration(why.usage_cpu_seconds)} of recent CPU time."
    )


def _columns(across_tenants: bool) -> Columns[Job]:
    now = datetime.now(UTC)
    return {
        **attributes("id", *["tenant"] * across_tenants, "type", "size", "state", "attempt", "cpu_seconds"),
        "age": lambda job: duration((now - job.created_at).total_seconds()),
        **attributes("labels"),
    }


def _filter(
    states: States, job_type: TypeName, labels: Labels, batch: BatchId, since: Since, until: Until
) -> JobFilter:
    return JobFilter(
        state=states or [],
        type=job_type,
        labels=parse_pairs(labels),
        batch=batch,
        created_after=since,
        created_before=until,
    )


def _choice(jobs: JobIds, every: bool, chosen: JobFilter) -> JobFilter:
    if bool(jobs) + every + any(chosen.values()) != 1:
        raise typer.BadParameter("give one of these: jobs' ids, filters, or --all")
    return cast(JobFilter, {name: value for name, value in chosen.items() if value not in (None, [], {})})


def _each(job_ids: list[str], act: Callable[[str], Job], columns: Columns[Job], json: bool) -> None:
    """A job that is refused does not stop the others."""
    jobs = []
    for job_id in job_ids:
        try:
            jobs.append(act(job_id))
        except (NotFoundError, ConflictError) as error:
            note(f"fairshare: {error}")
    if jobs and json and len(job_ids) == 1:
        print(as_json(jobs[0]))
    elif jobs:
        show_all(jobs, columns, json)
    raise typer.Exit(int(len(jobs) < len(job_ids)))


def _count(verb: str, result: BulkResult, json: bool) -> None:
    text = f"{verb} {counted(result.count, 'job')}."
    if result.skipped:
        text += f" Skipped {result.skipped:,}, retried before or no longer allowed."
    if result.queue_full:
        text += f" Left {result.queue_full:,} whose tenant's queue is full; repeat this later."
    print(as_json(result) if json else text)
