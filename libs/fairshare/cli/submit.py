"""`fairshare submit`: one job, or a file of them."""

import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Annotated

import msgspec
import typer

from fairshare.cli.connection import Json, TenantName, connect_tenant, patient_seconds
from fairshare.cli.job_files import Part, read_json, read_parts
from fairshare.cli.options import Labels, parse_pairs, parse_time, seconds_option
from fairshare.cli.outcome import exit_for, report, telling_of_faults
from fairshare.cli.terminal import as_json, attributes, cell, copy_bytes, counted, note, show_all
from fairshare.client import ApiError, Client, NewBatch, NewJob, QueueFullError, State, UnavailableError
from fairshare.errors import FairshareError

commands = typer.Typer()


@commands.command()
def submit(
    job_type: Annotated[str | None, typer.Argument(metavar="TYPE", help="A job type.")] = None,
    payload: Annotated[
        str | None, typer.Argument(metavar="PAYLOAD", help="JSON, @FILE, or - for stdin.")
    ] = None,
    batch: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A JSON Lines file with one job a line, or - for stdin."),
    ] = None,
    batch_size: Annotated[
        int, typer.Option(min=1, max=10_000, help="Jobs in each of a file's batches.")
    ] = 1_000,
    size: Annotated[str | None, typer.Option(help="Such as sm, md or lg.")] = None,
    estimate: Annotated[
        float | None, seconds_option("--estimate", "The CPU time that it should need.")
    ] = None,
    timeout: Annotated[float | None, seconds_option("--timeout", "How long an attempt may run.")] = None,
    max_attempts: Annotated[int | None, typer.Option(help="Give up after this many failed runs.")] = None,
    priority: Annotated[int | None, typer.Option(help="Among the tenant's jobs; higher goes first.")] = None,
    run_at: Annotated[
        datetime | None, typer.Option(parser=parse_time, metavar="TIME", help="Start no earlier than this.")
    ] = None,
    start_within: Annotated[
        float | None, seconds_option("--start-within", "Give up unless it starts this soon after it is due.")
    ] = None,
    labels: Labels = None,
    key: Annotated[
        str | None, typer.Option(help="An idempotency key: repeating it makes no new job.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", "-w", help="Wait, and print the result.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="As --wait, with the log on stderr.")
    ] = False,
    tenant: TenantName = None,
    json: Json = False,
) -> None:
    """Submit a job and print its id.

    With --batch, TYPE and the options are defaults for the file's lines. Running that again submits only
    what is missing; a new --key submits it all anew.

    With --wait or --follow, the exit code is as for `fairshare wait`.
    """
    if batch is None and not job_type:
        raise typer.BadParameter("name a job type, or a file with --batch", param_hint="TYPE")
    if batch is not None and (payload is not None or follow):
        raise typer.BadParameter("it takes no PAYLOAD and no --follow; there is --wait", param_hint="--batch")
    job = NewJob(
        job_type or "",
        None if payload is None else read_json(payload),
        size=size,
        est_cpu_seconds=estimate,
        timeout_seconds=timeout,
        max_attempts=max_attempts,
        priority=priority,
        run_at=run_at,
        labels=parse_pairs(labels) or None,
        start_within_seconds=start_within,
    )
    client = connect_tenant(tenant)
    if batch is None:
        _submit_job(client, job, key, wait or follow, follow, json)
    else:
        _submit_file(client, read_parts(batch, job, batch_size, key or ""), wait, json)


@commands.command()
def types(tenant: TenantName = None, json: Json = False) -> None:
    """List the job types that you can submit, with the most that a job may ask for."""
    columns = attributes("name", "size", "sizes", "timeout_seconds", "max_attempts", "paused")
    show_all(connect_tenant(tenant).list_job_types(), columns, json)


def _submit_job(client: Client, new: NewJob, key: str | None, wait: bool, follow: bool, json: bool) -> None:
    try:
        job = client.submit(**msgspec.structs.asdict(new), idempotency_key=key)
    except UnavailableError as error:
        hint = (
            ""
            if error.status == 429
            else f"; to try again without a second job, add --key {error.idempotency_key}"
        )
        raise FairshareError(f"{error}{hint}") from None
    if not wait:
        print(as_json(job) if json else job.id)
        return
    note(f"Submitted {job.id}. Ctrl-C leaves it running.")
    client = client.with_retry_seconds(patient_seconds())
    with telling_of_faults(client, job.id):
        if follow:
            copy_bytes(_in_whole_lines(client.follow_logs(job.id)), to_stderr=True)
        job = client.wait(job.id)
    report(job, json)
    raise exit_for([job.state])


def _in_whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    last = b"\n"
    for chunk in chunks:
        last = chunk[-1:] or last
        yield chunk
    if last != b"\n":
        yield b"\n"


def _submit_file(client: Client, parts: Iterator[Part], wait: bool, json: bool) -> None:
    last_job_by_batch: dict[str, str] = {}
    jobs = Counter[bool]()
    with _read_to_the_end(parts) as checked:
        for part in checked:
            batch = _submit_part(client, part, is_first=not last_job_by_batch)
            print(as_json(batch, indent=0) if json else batch.id, flush=True)
            last_job_by_batch[batch.id] = batch.job_ids[-1]
            jobs[batch.created] += len(batch.job_ids)
    earlier = (
        f" {jobs[False]:,} had been submitted before; a new --key runs them again." if jobs[False] else ""
    )
    note(f"Submitted {counted(jobs[True], 'job')}.{earlier}")
    if wait:
        client, counts = client.with_retry_seconds(patient_seconds()), Counter[str]()
        for batch_id, job_id in last_job_by_batch.items():
            with telling_of_faults(client, job_id):
                counts += Counter(client.wait_batch(batch_id).counts)
        note(f"Ended: {cell(dict(counts))}")
        raise exit_for(map(State, counts))


@contextmanager
def _read_to_the_end(parts: Iterator[Part]) -> Iterator[Iterator[Part]]:
    """So that a broken line stops the command before it submits anything. Memory holds one part."""
    with tempfile.TemporaryFile() as spool:
        spool.writelines(msgspec.json.encode(part) + b"\n" for part in parts)
        spool.seek(0)
        yield (msgspec.json.decode(line, type=Part) for line in spool)


def _submit_part(client: Client, part: Part, is_first: bool) -> NewBatch:
    try:
        return _submit_when_there_is_room(client, part, is_first)
    except ApiError as error:
        place = re.search(r"jobs\[(\d+)", str(error))
        lines = f"line {part.line_numbers[int(place[1])]}" if place else part.lines
        rest = f" (the lines before {part.line_numbers[0]} are in; running this again submits only the rest)"
        hint = "; lower --batch-size" if error.code == "queue_too_small" else ""
        raise FairshareError(f"{lines}: {error}{hint}{'' if is_first else rest}") from None


def _submit_when_there_is_room(client: Client, part: Part, is_first: bool) -> NewBatch:
    """A full queue is waited out for as long as that takes, and an outage for a while."""
    patient = client if is_first else client.with_retry_seconds(patient_seconds())
    refusals = 0
    while True:
        try:
            # One try only, as the client's own retries would keep quiet about a full queue.
            return client.with_retry_seconds(0).submit_batch(part.jobs, idempotency_key=part.key)
        except QueueFullError as error:
            if not refusals:
                note(f"Waiting for room for {part.lines}: {error}.")
            refusals += 1
            time.sleep(error.retry_after_seconds or 1)
        except UnavailableError:
            with suppress(QueueFullError):
                return patient.submit_batch(part.jobs, idempotency_key=part.key)
