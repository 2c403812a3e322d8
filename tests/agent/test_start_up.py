"""An agent finds its engine as the `docker` command does. If it cannot start, it says why in one line."""

import asyncio
import contextlib
import os
import ssl
import subprocess
from types import SimpleNamespace

import psutil
import pytest
from aiohttp import web

from fairshare.dev.images import docker_problem
from fairshare.dev.process import HOST, free_port
from fairshare.docker_engine import find_endpoint, open_docker
from fairshare.errors import SetupError
from fairshare_agent.sandbox import home
from tests.agent.harness import AgentProcess, container_of
from tests.support.requirements import require_program
from tests.support.waiting import eventually

SOUND = {"OSType": "linux", "CgroupDriver": "systemd"} | dict.fromkeys(
    ["MemoryLimit", "CpuCfsQuota", "PidsLimit"], True
)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({}, "--runtime process"),
        ({"slots": "many"}, "sm=2,lg=1"),
        ({"dispatchers": "localhost"}, "FAIRSHARE_DISPATCHERS"),
        ({"agent_key": __file__}, "fairshare certs"),
    ],
)
async def test_a_fault_is_one_line_with_its_remedy(certs, tmp_path, settings, advice):
    nowhere = SimpleNamespace(certs=certs, address=f"127.0.0.1:{free_port()}")
    env = {"DOCKER_HOST": f"unix://{tmp_path}/no", "DOCKER_CONTEXT": "default"}
    async with AgentProcess(nowhere, tmp_path, env, **settings) as agent:
        assert await agent.process.wait() == 1
    [line] = agent.output.splitlines()
    assert (advice in line, agent.homes) == (True, [])


async def test_a_second_agent_of_one_identity_waits_and_is_then_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(home, "_WAIT_SECONDS", 0.1)
    async with home.claim_home("scope", "one") as first:
        with pytest.raises(SetupError, match="another --name"):
            async with home.claim_home("scope", "one"):
                pass
        assert first.folder.exists()
    async with home.claim_home("scope", "one") as second:
        assert second.folder.exists()


@contextlib.asynccontextmanager
async def imitation_engine(info, component="Engine", tls=None):
    """The address of a server that only describes itself."""

    async def describe(request):
        version = {"ApiVersion": "1.41", "Components": [{"Name": component}]}
        return web.json_response(info if request.path.endswith("/info") else version)

    runner, port = web.ServerRunner(web.Server(describe)), free_port()
    await runner.setup()
    await web.TCPSite(runner, HOST, port, ssl_context=tls).start()
    try:
        yield f"tcp://{HOST}:{port}"
    finally:
        await runner.cleanup()


@pytest.fixture
def docker_command(tmp_path, monkeypatch):
    """Runs the real command, with a config folder that this process shares."""
    program = require_program("docker")
    for name in [name for name in os.environ if name.startswith("DOCKER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return lambda *words: subprocess.run([program, *words], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("info", "component", "cause"),
    [
        ({"MemoryLimit": False}, "Engine", "controllers: memory;"),
        ({"CpuCfsQuota": False, "PidsLimit": False}, "Engine", "controllers: cpu, pids;"),
        ({"CgroupDriver": "none"}, "Engine", "controllers: memory, cpu, pids;"),
        ({"OSType": "windows"}, "Engine", "Linux containers"),
        ({}, "Podman Engine", "Podman"),
    ],
)
async def test_an_engine_that_cannot_limit_or_bill_jobs_is_refused(
    certs, tmp_path, monkeypatch, info, component, cause
):
    nowhere = SimpleNamespace(certs=certs, address=f"{HOST}:{free_port()}")
    async with imitation_engine(SOUND | info, component) as address:
        monkeypatch.setenv("DOCKER_HOST", address)
        async with AgentProcess(nowhere, tmp_path) as agent:
            assert await agent.process.wait() == 1
        assert cause in await asyncio.to_thread(docker_problem)
    [line] = agent.output.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"DOCKER_HOST": "unix:///host.sock"},
        {"DOCKER_HOST": "unix:///host.sock", "DOCKER_CONTEXT": "named"},
        {"DOCKER_HOST": "", "DOCKER_CONTEXT": "named"},
        {"DOCKER_HOST": "", "DOCKER_CONTEXT": ""},
    ],
)
def test_the_engine_is_the_one_that_the_docker_command_picks(docker_command, monkeypatch, variables):
    for context in ("saved", "named"):
        docker_command("context", "create", context, f"--docker=host=unix:///{context}.sock")
    docker_command("context", "use", "saved")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    picked = docker_command("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    assert find_endpoint().address == picked.strip()


def test_a_context_that_is_gone_is_named(docker_command, monkeypatch):
    monkeypatch.setenv("DOCKER_CONTEXT", "gone")
    assert "context 'gone'" in docker_problem()


async def test_a_contexts_certificates_are_used(docker_command, certs, monkeypatch):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certs.ca)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(certs.dispatcher.cert, certs.dispatcher.key)
    async with imitation_engine(SOUND, tls=tls) as address:
        login = f"host={address},ca={certs.ca},cert={certs.agent.cert},key={certs.agent.key}"
        docker_command("context", "create", "trusting", f"--docker={login},skip-tls-verify=true")
        docker_command("context", "create", "strict", f"--docker={login}")
        async with open_docker("trusting") as docker:
            assert await docker.system.info() == SOUND
        # The server's certificate is not for this address.
        monkeypatch.setenv("DOCKER_CONTEXT", "strict")
        assert "certificate" in (await asyncio.to_thread(docker_problem)).lower()


@pytest.fixture
def real_engine(job_image):
    return find_endpoint().address


@pytest.mark.docker
@pytest.mark.parametrize("found_by", ["DOCKER_HOST", "context"])
async def test_the_agent_and_each_of_its_watchdogs_use_one_engine(
    real_engine, docker_command, dispatcher, job_image, tmp_path, monkeypatch, found_by
):
    docker_command("context", "create", "real", f"--docker=host={real_engine}")
    docker_command("context", "create", "absent", f"--docker=host=unix://{tmp_path}/no")
    docker_command("context", "use", "real" if found_by == "context" else "absent")
    dispatcher.image = job_image
    env = {"DOCKER_HOST": "" if found_by == "context" else real_engine}
    async with AgentProcess(dispatcher, tmp_path, env) as agent:
        job = await dispatcher.assign("echo up; sleep 900")
        await job.printed(b"up")
        docker_command("context", "use", "absent")
        monkeypatch.setenv("DOCKER_HOST", real_engine)

        process = psutil.Process(agent.process.pid)
        [first] = process.children()
        first.kill()
        await eventually(lambda: [child for child in process.children() if child != first])
        agent.process.kill()
        await agent.process.wait()
        await eventually(lambda: not agent.homes)
        assert await container_of(job) is None
