"""Whole systems of real processes."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

from fairshare.certs import Certificates
from fairshare.dev.postgres import Postgres
from fairshare.dev.system import SYSTEM_VARIABLES, LocalSystem
from fairshare.store.migrate import migrate

# Short enough to wait out, and long enough that a loaded machine loses no healthy lease.
SHORT_TIMERS = {
    "heartbeat_interval_seconds": 0.25,
    "self_kill_after_seconds": 5,
    "lease_timeout_seconds": 6,
    "assign_ack_timeout_seconds": 5,
    "cancel_grace_seconds": 1,
}


@pytest.fixture(scope="session", autouse=True)
def _no_other_system():
    """The shell that runs the tests may have sourced the `env` file of a `fairshare dev`."""
    with pytest.MonkeyPatch.context() as patch:
        for name in SYSTEM_VARIABLES & os.environ.keys():
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def certs(tmp_path_factory):
    """Shared by all tests: to issue more under the same names, make an `Authority` in `tmp_path`."""
    return Certificates.issue(tmp_path_factory.mktemp("certs"))


@contextlib.contextmanager
def bare_system(directory, database_url):
    """Short timers and no service yet. At the end it prints the logs, for a failed test to show."""
    system = LocalSystem(directory, database_url)
    system.env["FAIRSHARE_PULL"] = "never"
    try:
        with system:
            system.apply({"scheduler": SHORT_TIMERS})
            yield system
    finally:
        for service in system.services:
            print(f"--- {service.log}\n{service.output()[-4_000:]}")


@contextlib.contextmanager
def throwaway_system():
    """For scripts, which have no fixtures: a Postgres of its own, the default timers and no service yet."""
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder, "postgres")) as postgres:
        migrate(postgres.url)
        with LocalSystem(Path(folder), postgres.url) as system:
            yield system


def start_services(system, slots="sm=2", runtime="process"):
    """One of each, ready for work. With `slots=None` there is no agent."""
    system.add_api()
    system.add_dispatcher()
    system.add_reaper()
    if slots:
        system.add_agent(slots, runtime)
    system.wait_until_ready()
    return system


@pytest.fixture
def empty_system(tmp_path, database_url):
    with bare_system(tmp_path / "system", database_url) as system:
        yield system


@pytest.fixture
def system(empty_system, request):
    """One of each service. Its two sm slots run containers in a `docker` test, and else processes."""
    runtime = "docker" if request.node.get_closest_marker("docker") else "process"
    return start_services(empty_system, runtime=runtime)
