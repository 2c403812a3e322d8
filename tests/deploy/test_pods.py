"""The manifests' own containers, variables, mounts and probes, with agents on Docker-in-Docker."""

import secrets
from pathlib import Path

import pytest

from tests.deploy.commands import docker, inspect, run
from tests.deploy.pods import NEARLY_PRIVILEGED, Node, Pod, find, render
from tests.deploy.tenant import ONLY_A_RERUN_ENDS, Tenant
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.deploy, pytest.mark.docker]

PASSWORD, ADMIN_TOKEN = secrets.token_hex(), secrets.token_hex()


@pytest.fixture(scope="module")
def manifests():
    manifests = render()
    [agent] = find(manifests, "Deployment", "fairshare-agent-sm")["spec"]["template"]["spec"]["containers"]
    agent["env"] += [
        {"name": "FAIRSHARE_PULL", "value": "never"},
        {"name": "FAIRSHARE_DRAIN_SECONDS", "value": "1"},
    ]
    return manifests


@pytest.fixture(scope="module")
def node(manifests, tmp_path_factory, certs, fairshare_image, engine_image, postgres_image):
    values = {one["metadata"]["name"]: one["data"] for one in manifests if one["kind"] == "ConfigMap"}
    values["fairshare-admin"] = {"token": ADMIN_TOKEN}
    values["fairshare-database"] = {"uri": f"postgresql://fairshare:{PASSWORD}@postgres/fairshare"}
    for side, pair in (("dispatcher", certs.dispatcher), ("agent", certs.agent)):
        files = {"ca.crt": certs.ca, "tls.crt": pair.cert, "tls.key": pair.key}
        values[f"fairshare-{side}-tls"] = {name: path.read_text() for name, path in files.items()}
    images = {"fairshare": fairshare_image, "fairshare-engine": engine_image}
    with Node(tmp_path_factory.mktemp("node"), images, values) as node:
        login = ["--env=POSTGRES_USER=fairshare", f"--env=POSTGRES_PASSWORD={PASSWORD}"]
        postgres = node.host("postgres", *login, postgres_image)
        wait_until(lambda: docker("exec", postgres, "pg_isready", "--host=127.0.0.1"))
        yield node


@pytest.fixture(scope="module")
def tenant(manifests, node, job_image):
    migration = Pod(node, find(manifests, "Job", "fairshare-migrate"))
    assert docker("wait", migration.containers["fairshare"]) == "0"
    api, *_ = (
        Pod(node, find(manifests, "Deployment", f"fairshare-{name}"))
        for name in ("api", "dispatcher", "dispatcher", "reaper")
    )
    return Tenant(f"http://{api.address}:8080", ADMIN_TOKEN, job_image)


@pytest.fixture
def add_agent(manifests, node, tenant, job_image):
    pods = []

    def add():
        pods.append(pod := Pod(node, find(manifests, "Deployment", "fairshare-agent-sm")))
        load(job_image, pod.containers["engine"])
        return pod

    yield add
    for pod in pods:
        pod.terminate()


def load(image, engine):
    run("sh", "-c", 'docker save "$0" | docker exec -i "$1" docker load', image, engine)


def jobs_in(pod):
    return docker("exec", pod.containers["engine"], "docker", "ps", "--all", "--quiet").split()


def cgroups_named(pattern):
    return list(Path("/sys/fs/cgroup").glob(f"**/{pattern}"))


def test_jobs_are_billed_exactly_and_stay_inside_the_pod(tenant, add_agent):
    pod = add_agent()
    for cpu_seconds in (0.3, 3, 0.3):
        tenant.assert_billed_exactly(cpu_seconds)

    home = docker("exec", pod.containers["fairshare"], "sh", "-c", "echo /tmp/fairshare-agent-*")
    pattern = f"fairshare_{home.rpartition('-')[2]}_*"
    engine_id = inspect(pod.containers["engine"])["Id"]
    assert (parents := cgroups_named(pattern))
    assert [parent for parent in parents if engine_id not in str(parent)] == []
    pod.terminate()
    assert cgroups_named(pattern) == []


def test_deleting_a_busy_pod_costs_no_job_a_failure(tenant, add_agent):
    pod = add_agent()
    jobs = [tenant.start(ONLY_A_RERUN_ENDS), tenant.start(f"trap '' TERM; {ONLY_A_RERUN_ENDS}")]
    workers = tenant.admin("GET", "/workers")["items"]
    assert f"agent/{pod.name}" in [worker["name"] for worker in workers]
    assert pod.terminate() == {"fairshare": 0, "sweeper": 0, "engine": 0}

    # The new engine has no image yet, and nothing to pull it from.
    tenant.admin("PATCH", "/tenants/acme", json={"paused": True})
    add_agent()
    tenant.admin("PATCH", "/tenants/acme", json={"paused": False})
    for job_id in jobs:
        tenant.assert_drained_with_no_failure(job_id)


def test_jobs_die_with_the_agents_container(tenant, add_agent):
    pod = add_agent()
    job_id = tenant.start(ONLY_A_RERUN_ENDS)
    docker("kill", pod.containers["fairshare"])
    wait_until(lambda: not jobs_in(pod))
    assert tenant.job(job_id)["state"] == "running", "the lease ended first"

    pod.start("fairshare")
    assert tenant.ended(job_id)["state"] == "completed"
    tenant.assert_billed_exactly(0.3)


def test_billing_is_still_exact_after_the_engine_crashes(tenant, add_agent):
    pod = add_agent()
    job_id = tenant.start(ONLY_A_RERUN_ENDS)
    docker("kill", pod.containers["engine"])
    pod.start("engine")

    assert tenant.ended(job_id)["state"] == "completed"
    tenant.assert_billed_exactly(0.3)
    wait_until(lambda: not jobs_in(pod))


def test_with_cgroup_v2_the_engines_containers_stay_inside_its_cgroup(node, engine_image, job_image):
    """A host that uses v1 has a v2 tree too, with counters but no controllers."""
    whole_tree = run("findmnt", "--types=cgroup2", "--first-only", "--noheadings", "--output=TARGET")
    # Without a cgroup of its own there, the engine would rearrange the host's.
    guard = """grep -qx '0::/..*' /proc/self/cgroup; exec "$@" """
    entrypoint = inspect(engine_image)["Config"]["Entrypoint"]
    options = ["--volume=/var/lib/docker", "--volume=/run/engine", f"--volume={whole_tree}:/sys/fs/cgroup"]
    engine = node.host(
        "engine-v2", *options, *NEARLY_PRIVILEGED, engine_image, "-ec", guard, "sh", *entrypoint
    )
    wait_until(lambda: docker("exec", engine, "docker", "info", "--format={{.CgroupVersion}}") == "2")
    load(job_image, engine)

    name = f"fairshare_{secrets.token_hex(8)}_0"
    docker(
        "exec", engine, "docker", "run", "--network=none", f"--cgroup-parent=/{name}", job_image, "burn", 1
    )
    [parent] = cgroups_named(name)
    assert inspect(engine)["Id"] in str(parent)
    assert int((parent / "cpu.stat").read_text().split()[1]) >= 1_000_000
