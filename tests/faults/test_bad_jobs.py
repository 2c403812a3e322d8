"""Hostile jobs and awkward cancels, from the REST call to the container and back, on one system."""

import json
import time

import psutil
import pytest

from fairshare.dev.process import run_blocking
from fairshare.store import invariants
from fairshare.store.database import Database
from tests.faults.harness.checker import log_faults
from tests.support.databases import new_database
from tests.support.systems import bare_system, start_services
from tests.support.waiting import wait_until

pytestmark = pytest.mark.docker

SECRET = "only-the-job-may-see-this"


class Tenant:
    def __init__(self, system, name, image, **plan):
        self.system, self.name, self.image = system, name, image
        self.key = system.add_tenant(name, **plan)

    def call(self, method, path, **options):
        return self.system.request(method, f"/v1/jobs{path}", key=self.key, **options)

    def submit(self, script, payload="null", **job_type):
        job_type |= {"image": self.image, "command": ["bash", "-c", script], "secret_env": ["JOB_SECRET"]}
        name = f"type-{time.monotonic_ns()}"
        self.system.request("PUT", f"/v1/admin/job-types/{name}", json=job_type).raise_for_status()
        body = f'{{"type": "{name}", "payload": {payload}}}'
        return self.call("POST", "", content=body).raise_for_status().json()["id"]

    def end(self, job_id):
        return wait_until(
            lambda: (job := self.call("GET", f"/{job_id}?wait=5").json())["finished_at"] and job
        )

    def printed(self, job_id, text):
        wait_until(lambda: text in self.call("GET", f"/{job_id}/logs").text)


@pytest.fixture(scope="module")
def tenant(tmp_path_factory, postgres_url, template_url, job_image):
    """Has a cap of one. At the end the database is sound, and the logs hold nothing of its own."""
    with (
        new_database(postgres_url, template_url) as url,
        bare_system(tmp_path_factory.mktemp("s"), url) as system,
    ):
        system.env |= {"JOB_SECRET": SECRET, "FAIRSHARE_LOG_LEVEL": "debug", "FAIRSHARE_MAX_PIDS": "32"}
        system.apply({"sizes": {"sm": {"memory": "64MiB"}}})
        start_services(system, runtime="docker")
        tenant = Tenant(system, "acme", job_image, max_running=1)
        yield tenant
        assert run_blocking(_violations(url)) == []
        for service in system.services:
            assert list(log_faults(service.output(), [SECRET, tenant.key, system.admin_token])) == []


async def _violations(url):
    async with Database.open(url) as database, database.connection() as connection:
        return await invariants.violations(connection)


def test_nul_and_long_numbers_pass_through_or_are_refused(tenant):
    payload = f'["x\\u0000y",9007199254740993,18446744073709551617,1,"{SECRET}"]'
    job_id = tenant.submit(r'printf "x\0y$JOB_SECRET"; cp "$FAIRSHARE_PAYLOAD" "$FAIRSHARE_RESULT"', payload)
    job = tenant.end(job_id)
    assert (job["state"], job["attempt"], job["result"]) == ("completed", 1, json.loads(payload))
    assert tenant.call("GET", f"/{job_id}/logs").content == f"x\0y{SECRET}".encode()
    for labels in ({"x\0y": "a"}, {"a": "x\0y"}):
        assert tenant.call("POST", "", json={"type": job["type"], "labels": labels}).status_code == 422
    for query in ("label=a%3Dx%00y", "type=x%00y", "cursor=x%00y"):
        assert tenant.call("GET", f"?{query}").is_client_error


def test_a_neighbour_outlives_every_hostile_job(tenant):
    other = Tenant(tenant.system, "neighbour", tenant.image)
    neighbour = other.submit("trap exit\\ 0 TERM; echo up; sleep 900 & wait")
    other.printed(neighbour, "up")
    for script, cause in {
        "exec tail /dev/zero": "out of memory",
        "cat /dev/zero > /tmp/a": "exited with code",
        "exec sh -c 'for i in $(seq 64); do sleep 100 & done'": "exited with code",
        'ln -s /proc/1/environ "$FAIRSHARE_RESULT"': "not a regular file",
        'head -c 5242880 /dev/zero | tr "\\0" 1 > "$FAIRSHARE_RESULT"': "result was refused",
        'echo "{$JOB_SECRET" > "$FAIRSHARE_RESULT"': "result was refused",
    }.items():
        job = tenant.end(tenant.submit(script, max_attempts=1))
        assert (job["state"], job["attempt"]) == ("failed", 1)
        assert cause in job["error"]
    other.call("POST", f"/{neighbour}/cancel")
    job = other.end(neighbour)
    assert (job["state"], job["attempt"]) == ("cancelled", 1)


@pytest.mark.soak
@pytest.mark.parametrize("flood", ["yes | head -c 300000000", "head -c 50000000 /dev/zero | tr '\\0' x"])
def test_a_flood_of_output_is_bounded_and_costs_no_lease(tenant, flood):
    agent = psutil.Process(tenant.system.agents[0].pid)
    job_id, rss = tenant.submit(flood), [agent.memory_info().rss]
    while not (job := tenant.call("GET", f"/{job_id}?wait=0.2").json())["finished_at"]:
        rss.append(agent.memory_info().rss)
    stored = len(tenant.call("GET", f"/{job_id}/logs").content)
    print(f"\nStored {stored:,} bytes; the agent grew by {(max(rss) - rss[0]) / 2**20:.0f} MiB")
    assert (job["state"], job["attempt"]) == ("completed", 1)
    assert stored < 4.1 * 2**20
    assert max(rss) - rss[0] < 40 * 2**20


@pytest.mark.parametrize("state", ["running", "deaf", pytest.param("orphaned", marks=pytest.mark.soak)])
def test_a_cancel_gives_the_cap_unit_back(tenant, state):
    job_id = tenant.submit(f"{'trap : TERM;' * (state == 'deaf')} echo up; while :; do sleep 0.1; done")
    tenant.printed(job_id, "up")
    follower, agent = tenant.submit("true"), tenant.system.agents[0]
    if state == "orphaned":
        agent.kill()
    tenant.call("POST", f"/{job_id}/cancel").raise_for_status()
    job = tenant.end(job_id)
    if state == "orphaned":
        agent.start()
    assert (job["state"], job["attempt"], tenant.end(follower)["state"]) == ("cancelled", 1, "completed")
    [attempt] = tenant.call("GET", f"/{job_id}/attempts").json()["items"]
    assert attempt["exit_code"] == {"running": 143, "deaf": 137, "orphaned": None}[state]
