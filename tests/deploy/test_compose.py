"""The Compose file as it is shipped, but with no route out and no image pulled."""

import json
import os
import secrets
import shutil
import stat
from pathlib import Path

import pytest

from tests.deploy.commands import REPOSITORY, docker, inspect, run, shell_blocks, tool
from tests.deploy.tenant import ONLY_A_RERUN_ENDS, Tenant
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.deploy, pytest.mark.docker]

OFFLINE = """
networks:
  outside: {internal: true}
services:
  postgres: {pull_policy: never}
  agent:
    environment: {FAIRSHARE_PULL: never, FAIRSHARE_DRAIN_SECONDS: 10}
"""

PRINT_SCOPE = (
    "from fairshare_agent import identity, settings; print(identity.scope_of(settings.AgentSettings()))"
)


class Stack:
    def __init__(self, folder, **images):
        self.folder, self.name = folder, f"fairshare-test-{secrets.token_hex(4)}"
        shutil.copytree(REPOSITORY / "deploy/compose", folder, ignore=shutil.ignore_patterns(".env"))
        (folder / "compose.override.yaml").write_text(OFFLINE)
        run(folder / "init")
        self.variables = dict(line.split("=", 1) for line in (folder / ".env").read_text().splitlines())
        self._env = {**os.environ, **images, "COMPOSE_PROJECT_NAME": self.name}

    def __call__(self, *arguments, **options):
        return run(tool("docker-compose"), *arguments, cwd=self.folder, env=self._env, **options)

    def shell(self, script):
        script = script.replace("docker compose", tool("docker-compose"))
        return run("sh", "-ec", script, cwd=self.folder, env=self._env)

    def up(self):
        self("up", "--detach", "--wait", "--wait-timeout=600")

    def container(self, service):
        return self("ps", "--all", "--quiet", service)

    @property
    def url(self):
        """Docker publishes no port from an internal network."""
        networks = inspect(self.container("api"))["NetworkSettings"]["Networks"]
        return f"http://{networks[f'{self.name}_outside']['IPAddress']}:8080"

    def remove(self):
        scope = self("run", "--rm", "--no-deps", "agent", "python", "-c", PRINT_SCOPE)
        print(self("logs", "--tail=30"))
        self("down", "--volumes")
        for parent in Path("/sys/fs/cgroup").glob(f"**/fairshare_{scope}_*"):
            parent.rmdir()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, fairshare_image, postgres_image):
    folder = tmp_path_factory.mktemp("compose") / "stack"
    stack = Stack(folder, FAIRSHARE_IMAGE=fairshare_image, POSTGRES_IMAGE=postgres_image)
    try:
        stack.up()
        yield stack
    finally:
        stack.remove()


@pytest.fixture
def tenant(stack, job_image):
    return Tenant(stack.url, stack.variables["FAIRSHARE_ADMIN_TOKEN"], job_image)


def containers_of(job_id):
    return docker("ps", "--all", "--quiet", f"--filter=label=fairshare.job={job_id}").split()


def test_it_is_safe_by_default(stack):
    secrets_file = stack.folder / ".env"
    before = secrets_file.read_text()
    run(stack.folder / "init")
    assert secrets_file.read_text() == before
    assert stat.S_IMODE(secrets_file.stat().st_mode) == 0o600

    services = json.loads(stack("config", "--format=json"))["services"]
    published = [(name, port["host_ip"]) for name in services for port in services[name].get("ports", ())]
    assert published == [("api", "127.0.0.1")]
    assert not services["agent"]["networks"].keys() & services["postgres"]["networks"].keys()
    for name in ("postgres", "api", "dispatcher", "reaper", "agent", "sweeper"):
        status = stack("exec", "-T", name, "cat", "/proc/1/status")
        assert "Uid:\t0\t" not in status and "CapBnd:\t0000000000000000" in status
    assert [
        name for name in services if any(v["source"] == "ca" for v in services[name].get("volumes", ()))
    ] == ["certs"]


def test_an_agent_in_a_container_bills_exactly(tenant):
    for cpu_seconds in (0.3, 3, 0.3):
        tenant.assert_billed_exactly(cpu_seconds)


def test_the_command_line_works_in_the_api_container(stack, tenant):
    plans = '[tenants.globex]\ntier = "free"\n'
    assert "Applied" in stack("exec", "-T", "api", "fairshare", "apply", "/dev/stdin", input=plans)
    assert "globex" in stack("exec", "-T", "api", "fairshare", "admin", "tenants", "list")


def test_stopping_the_whole_stack_costs_no_job_a_failure(stack, tenant):
    long, short = tenant.start(ONLY_A_RERUN_ENDS), tenant.start("sleep 5")
    stack("down")
    assert not containers_of(long)

    stack.up()
    tenant.url = stack.url
    tenant.assert_drained_with_no_failure(long)
    assert tenant.outcomes(short) == ["completed"]


def test_jobs_die_with_the_agents_container(stack, tenant):
    job_id = tenant.start(ONLY_A_RERUN_ENDS)
    stack("kill", "agent")
    wait_until(lambda: not containers_of(job_id))
    assert tenant.job(job_id)["state"] == "running", "the lease ended first"

    stack.up()
    assert tenant.ended(job_id)["state"] == "completed"


def test_a_backup_is_restored_as_the_docs_say(stack, tenant):
    stack("stop", "agent")
    job_id = tenant.submit("true")
    back_up, restore = shell_blocks("backups.md", "With Compose")
    stack.shell(back_up)
    too_late = tenant.submit("true")
    stack.shell(restore)

    tenant.url = stack.url
    assert tenant.ended(job_id)["state"] == "completed"
    assert too_late not in [job["id"] for job in tenant.admin("GET", "/jobs")["items"]]
