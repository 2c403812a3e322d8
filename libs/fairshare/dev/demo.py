"""`fairshare demo`: one tenant floods a throwaway system, and others arrive late and pass it."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx
import msgspec

from fairshare.dev.demo_story import CAST, CPU_SECONDS, FLOOD, SLOTS, Job, Tenant
from fairshare.dev.demo_view import View
from fairshare.dev.images import burn_command, job_image
from fairshare.dev.interrupts import uninterrupted_cleanup
from fairshare.dev.postgres import Postgres, forget_other_servers
from fairshare.dev.system import LocalSystem
from fairshare.errors import SetupError
from fairshare.store.migrate import migrate

_POLL_SECONDS = 0.3
# On a slow machine the late arrivals still come, and the demo still ends within a minute.
_LIMIT_SECONDS = 45
_LEAST_PLAY_SECONDS = 28
_ARRIVAL_LIMIT_SECONDS = 8


class _Page(msgspec.Struct):
    items: list[Job]


def run_demo() -> None:
    view = View()
    deadline = time.monotonic() + _LIMIT_SECONDS
    with uninterrupted_cleanup() as stack:
        view.say("Starting a throwaway Postgres, API, dispatcher, reaper and agent.")
        runtime, job_type = _choose_runtime(stack, view)
        system = _start(stack, runtime, job_type)
        try:
            with view.live():
                for jobs in _play(system, view, max(deadline, time.monotonic() + _LEAST_PLAY_SECONDS)):
                    view.show(jobs)
        except httpx.HTTPError as error:
            system.require_running()
            raise SetupError(f"the demo's API failed: {str(error).partition(chr(10))[0]}") from None
        view.report(jobs, runtime)
    view.say("All that the demo started is gone. `fairshare dev` runs a system of your own.")
    if runtime == "docker" and _cgroups_stay():
        view.say(
            f"Docker keeps {SLOTS} empty cgroups, fairshare_*, until a reboot or until root removes them."
        )


def _cgroups_stay() -> bool:
    """Docker makes a parent cgroup for each slot. An agent can remove it only as root."""
    root = Path("/sys/fs/cgroup")
    parents = [*root.glob("fairshare_*"), *root.glob("*/fairshare_*")]
    return os.geteuid() != 0 and bool(parents)


def _choose_runtime(stack: ExitStack, view: View) -> tuple[str, dict[str, Any]]:
    try:
        image = stack.enter_context(job_image())
    except SetupError as error:
        view.say(f"Running jobs as plain processes, without Docker: {error}.")
        burn = f"import time\nwhile time.process_time() < {CPU_SECONDS}: sum(range(10_000))"
        return "process", {"image": "unused", "command": [sys.executable, "-IS", "-c", burn]}
    view.say("Running jobs in Docker containers.")
    return "docker", {"image": image, "command": burn_command(CPU_SECONDS)}


def _start(stack: ExitStack, runtime: str, job_type: dict[str, Any]) -> LocalSystem:
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fairshare-demo-")))
    forget_other_servers()
    postgres = stack.enter_context(Postgres(directory / "postgres", settings={"fsync": "off"}))
    migrate(postgres.url)
    system = stack.enter_context(LocalSystem(directory, postgres.url))
    system.apply(
        {
            "sizes": {"sm": {"memory": "128MiB"}},
            "job_types": {"burn": {**job_type, "est_cpu_seconds": CPU_SECONDS, "max_attempts": 1}},
            "tenants": {tenant.name: {"tier": tenant.tier} for tenant in CAST},
        }
    )
    system.add_api()
    system.add_dispatcher()
    system.add_reaper()
    system.add_agent(f"sm={SLOTS}", runtime, env={"FAIRSHARE_PULL": "never"})
    system.wait_until_ready()
    return system


def _play(system: LocalSystem, view: View, deadline: float) -> Iterator[list[Job]]:
    """Submit each tenant's jobs on its cue, and yield all jobs at each look, until the late ones are done."""
    waiting = list(CAST)
    jobs: list[Job] = []
    last_arrival = time.monotonic()
    while time.monotonic() < deadline:
        overdue = time.monotonic() - last_arrival > _ARRIVAL_LIMIT_SECONDS
        if waiting and (overdue or sum(job.done for job in jobs) >= waiting[0].arrives_after_jobs):
            view.announce(waiting[0], jobs)
            _submit(system, waiting.pop(0))
            last_arrival = time.monotonic()
        time.sleep(_POLL_SECONDS)
        system.require_running()
        jobs = _all_jobs(system)
        yield jobs
        if not waiting and all(job.done for job in jobs if job.tenant != FLOOD.name):
            return
    view.say("Time is up: on this machine the late arrivals would need a little longer.")


def _submit(system: LocalSystem, tenant: Tenant) -> None:
    batch = {"jobs": [{"type": "burn"}] * tenant.jobs}
    system.request("POST", "/v1/batches", key=system.add_key(tenant.name), json=batch).raise_for_status()


def _all_jobs(system: LocalSystem) -> list[Job]:
    reply = system.request("GET", "/v1/admin/jobs", params={"limit": sum(tenant.jobs for tenant in CAST)})
    jobs = msgspec.json.decode(reply.raise_for_status().content, type=_Page).items
    if failed := next((job for job in jobs if job.state == "failed"), None):
        raise SetupError(f"a demo job failed: {failed.error}")
    return jobs
