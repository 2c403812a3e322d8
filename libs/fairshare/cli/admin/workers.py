"""`fairshare admin workers`."""

import time
from collections import Counter
from typing import Annotated

import typer

from fairshare.cli.connection import Json, connect_admin, patient_seconds
from fairshare.cli.terminal import Columns, as_json, attributes, counted, note, show_all
from fairshare.client import Admin, Worker
from fairshare.errors import InvalidError

commands = typer.Typer(no_args_is_help=True, help="See and drain agents.")

WorkerName = Annotated[str, typer.Argument(metavar="WORKER", help="Its id, its name, or its --name.")]

_COLUMNS: Columns[Worker] = {
    **attributes("id", "name", "state"),
    "slots": lambda worker: dict(Counter(slot.size for slot in worker.slots)),
    "busy": lambda worker: _busy_slots(worker),
    **attributes("seen_at"),
}


@commands.command("list")
def list_workers(json: Json = False) -> None:
    """List agents and their slots."""
    show_all(connect_admin().list_workers(), _COLUMNS, json)


@commands.command()
def drain(
    worker: WorkerName,
    wait: Annotated[bool, typer.Option("--wait", "-w", help="Return once its jobs have ended.")] = False,
    json: Json = False,
) -> None:
    """Give an agent no new jobs. Those that it has finish."""
    admin = connect_admin()
    drained = admin.drain_worker(_find(admin, worker).id)
    if wait and _busy_slots(drained):
        note(f"Waiting for {counted(_busy_slots(drained), 'job')}.")
        admin = admin.with_retry_seconds(patient_seconds())
        while _busy_slots(drained := _find(admin, str(drained.id))):
            time.sleep(1)
    _show(drained, json)


@commands.command()
def resume(worker: WorkerName, json: Json = False) -> None:
    """Undo `drain`."""
    admin = connect_admin()
    _show(admin.resume_worker(_find(admin, worker).id), json)


def _find(admin: Admin, name: str) -> Worker:
    found = [w for w in admin.list_workers() if name in (str(w.id), w.name, w.name.rpartition("/")[2])]
    if len(found) != 1:
        raise InvalidError(
            f"{name!r} names {counted(len(found), 'worker')}; see `fairshare admin workers list`"
        )
    return found[0]


def _busy_slots(worker: Worker) -> int:
    return sum(slot.job_id is not None for slot in worker.slots)


def _show(worker: Worker, json: bool) -> None:
    if json:
        print(as_json(worker))
    else:
        show_all([worker], _COLUMNS, json)
