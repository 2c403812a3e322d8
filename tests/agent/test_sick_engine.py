"""A real Docker engine, of which some calls fail."""

import contextlib
import shutil
from types import SimpleNamespace

import pytest
from aiodocker import DockerError
from aiodocker.containers import DockerContainer, DockerContainers
from aiodocker.volumes import DockerVolumes

from fairshare.config.policy import MIB
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.docker.client import NO_CONNECTION
from fairshare_agent.docker.engine import DockerEngine
from fairshare_agent.identity import scope_of
from fairshare_agent.sandbox.supervisor import Supervisor
from fairshare_agent.settings import AgentSettings
from tests.agent.harness import agent_variables, container_of
from tests.agent.held import running
from tests.support.waiting import eventually

pytestmark = pytest.mark.docker


@pytest.fixture
async def supervisor(dispatcher, job_image):
    dispatcher.image = job_image
    settings = AgentSettings(**agent_variables(dispatcher))
    no_watchdog = SimpleNamespace(arm=lambda *_: None, disarm=lambda _: None)
    async with DockerEngine.open(settings, scope_of(settings)) as engine:
        supervisor = Supervisor(settings, engine, no_watchdog)
        async with running(dispatcher, supervisor):
            yield supervisor
        for name in await engine.janitor.names():
            await engine.janitor.remove(name)
        await engine.janitor.close()


@contextlib.contextmanager
def failing(owner, call, message, status=500):
    async def refuse(*_, **__):
        raise DockerError(status, message)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, call, refuse)
        yield


@pytest.mark.parametrize("call", [(DockerContainers, "create"), (DockerContainer, "put_archive")])
async def test_a_full_disk_hands_the_job_back(supervisor, dispatcher, call):
    with failing(*call, "no space left"), failing(DockerVolumes, "create", "no space left"):
        job = await dispatcher.assign()
        await eventually(lambda: job.declined or job.finished)
    assert (job.started, job.finished, await container_of(job)) == ([], [], None)


async def test_an_engine_that_goes_down_during_a_create_hands_the_job_back(supervisor, dispatcher):
    with (
        failing(DockerContainer, "put_archive", "down", NO_CONNECTION),
        failing(DockerContainer, "delete", "down", NO_CONNECTION),
    ):
        job = await dispatcher.assign()
        await eventually(lambda: job.declined)
    await supervisor.sweep()
    assert await container_of(job) is None


async def test_a_limit_that_the_engine_refuses_is_the_types_fault(supervisor, dispatcher):
    _, end = await dispatcher.run("true", {"memory_bytes": 1_000})
    assert end.outcome == wire.OUTCOME_AGENT_CANNOT_START
    assert "cannot create the container" in end.error


async def test_a_container_that_the_type_makes_impossible_is_the_types_fault(supervisor, dispatcher):
    with failing(DockerContainers, "create", "not a directory"):
        job, end = await dispatcher.run("true")
    assert end.outcome == wire.OUTCOME_AGENT_CANNOT_START
    assert "cannot create the container: not a directory" in end.error
    volumes = await supervisor._engine.janitor.docker.volumes.list()
    assert not any(job.assign.job in volume["Name"] for volume in volumes["Volumes"])


async def test_a_container_that_may_not_start_is_removed(supervisor, dispatcher):
    dispatcher.confirms = {"heartbeats"}
    job = await dispatcher.assign()
    await eventually(lambda: job.started)
    assert (await container_of(job))["State"]["Status"] == "created"
    dispatcher.reject(job)
    await eventually(lambda: dispatcher.credits)
    assert await container_of(job) is None


async def test_a_container_that_cannot_be_deleted_holds_up_no_result_and_no_sweep(supervisor, dispatcher):
    await dispatcher.run("true")
    with failing(DockerContainer, "delete", "device or resource busy"):
        job, end = await dispatcher.run("echo 1 > $FAIRSHARE_RESULT")
        await supervisor.sweep()
    assert (end.result, (await container_of(job))["State"]["Status"]) == (b"1", "exited")
    await supervisor.sweep()
    assert await container_of(job) is None


async def test_names_resolve_where_the_hosts_file_is_gone(supervisor, dispatcher):
    supervisor._engine._machine.hosts_file += ".pruned"
    job, _ = await dispatcher.run('grep -cE "^127.0.0.1.(localhost|$(uname -n))$" /etc/hosts')
    assert job.output == b"2\n"


async def test_a_quota_is_asked_for_and_done_without(supervisor, dispatcher, monkeypatch):
    asked, create = [], DockerContainers.create

    async def refuse_quotas(self, config, **options):
        if quota := config["HostConfig"].get("StorageOpt"):
            asked.append(quota)
            raise DockerError(500, "--storage-opt is supported only for overlay over xfs with 'pquota'")
        return await create(self, config, **options)

    monkeypatch.setattr(DockerContainers, "create", refuse_quotas)
    supervisor._engine._machine.may_have_quotas = True
    supervisor._settings.disk_reserve_bytes = 0
    _, end = await dispatcher.run(f"head -c {2 * MIB} /dev/zero > /tmp/a", {"disk_bytes": MIB})
    assert (asked, "out of disk" in end.error) == ([{"size": str(MIB)}], True)


async def test_a_job_with_disk_is_stopped_before_the_hosts_is_full(supervisor, dispatcher, monkeypatch):
    space = SimpleNamespace(free=2**40)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: space)
    job = await dispatcher.assign("echo up; sleep 100", {"disk_bytes": MIB})
    await job.printed(b"up")
    space.free = MIB
    end = await job.end()
    assert (end.outcome, "FAIRSHARE_DISK_RESERVE_BYTES" in end.error) == (wire.OUTCOME_LOST, True)
