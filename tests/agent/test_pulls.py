"""Pulls from a real registry on loopback that asks for a login, and sometimes fails."""

import asyncio
import base64
import json
import os
import secrets

import pytest
import pytest_asyncio

from fairshare.docker_engine import open_docker
from fairshare.errors import SetupError
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.docker import images as images_module
from fairshare_agent.docker.images import Images
from fairshare_agent.docker.references import repository_of, tagged
from fairshare_agent.settings import AgentSettings
from tests.agent.harness import AgentProcess, Dispatcher
from tests.support.registries import LOGIN, running_registry
from tests.support.waiting import eventually

pytestmark = [pytest.mark.docker, pytest.mark.asyncio(loop_scope="module")]

OUTAGES = {"answer_503": "503", "go_away": "refused", "hang": "did not answer"}


@pytest.fixture(scope="module")
def shared_registry(job_image):
    with running_registry(private=True) as registry:
        yield registry


@pytest.fixture
def registry(shared_registry):
    yield shared_registry
    shared_registry.come_back()
    shared_registry.forget()


@pytest.fixture
def push(registry, job_image):
    """Pushes a new image each time, under a name that no other test has."""
    name = f"jobs/{secrets.token_hex(4)}"
    return lambda *changes, tag="": registry.push(job_image, name + tag, changes)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def agent(certs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    env = {"PATH": f"{folder}:{os.environ['PATH']}"}
    async with (
        Dispatcher(certs) as dispatcher,
        AgentProcess(dispatcher, folder, env, pull="missing", tag_check_seconds=0.2) as agent,
    ):
        agent.dispatcher = dispatcher
        yield agent
    assert LOGIN["password"] not in agent.output


@pytest.fixture
def dispatcher(agent, push):
    agent.dispatcher.image = push()
    yield agent.dispatcher
    (agent.folder / "config.json").unlink(missing_ok=True)


@pytest_asyncio.fixture(loop_scope="module")
async def docker():
    async with open_docker() as docker:
        yield docker


@pytest_asyncio.fixture(loop_scope="module")
async def new_images(docker, registry, tmp_path, monkeypatch):
    """Makes the part of an agent that fetches images, as at a start."""
    log_in(tmp_path, registry)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    made = []

    def make(**settings):
        made.append(Images(docker, AgentSettings.model_construct(**settings)))
        return made[-1]

    yield make
    for images in made:
        await images.close()


async def checks_done(images):
    await asyncio.gather(*(check.task for check in images._checks.values()))


def log_in(folder, registry):
    auth = base64.b64encode("{username}:{password}".format(**LOGIN).encode()).decode()
    (folder / "config.json").write_text(json.dumps({"auths": {registry.address: {"auth": auth}}}))


def use_helper(folder, registry, before=""):
    reply = json.dumps({"Username": LOGIN["username"], "Secret": LOGIN["password"]})
    helper = folder / "docker-credential-test"
    helper.write_text(
        f"#!/bin/sh\n{before}\n[ \"$1 $(cat)\" = 'get {registry.address}' ] && echo '{reply}'\n"
    )
    helper.chmod(0o755)
    (folder / "config.json").write_text(json.dumps({"credHelpers": {registry.address: "test"}}))


async def test_a_refused_pull_is_named_and_a_new_login_is_used(agent, dispatcher, registry, push, docker):
    push(tag=":other")
    job, end = await dispatcher.run("true")
    assert (end.outcome, job.started) == (wire.OUTCOME_AGENT_CANNOT_START, [])
    assert f"cannot pull {dispatcher.image}" in end.error

    log_in(agent.folder, registry)
    job, end = await dispatcher.run("true")
    [image] = await docker.images.list(filters={"reference": [dispatcher.image]})
    assert end.outcome == wire.OUTCOME_COMPLETED
    assert image["RepoTags"] == [f"{dispatcher.image}:latest"]
    assert image["RepoDigests"] == [f"{dispatcher.image}@{job.started[0].image_digest}"]

    _, end = await dispatcher.run("true", {"image": image["RepoDigests"][0]})
    assert end.outcome == wire.OUTCOME_COMPLETED


async def test_a_slow_pull_heartbeats_and_can_be_rejected(agent, dispatcher, registry):
    gate = agent.folder / "gate"
    use_helper(agent.folder, registry, before=f"until [ -e {gate} ]; do sleep 0.05; done")
    kept, rejected = await dispatcher.assign(), await dispatcher.assign()
    await eventually(lambda: len(kept.heartbeats) >= 3)
    dispatcher.reject(rejected)
    await eventually(lambda: dispatcher.credits)
    gate.touch()
    assert ((await kept.end()).outcome, rejected.started) == (wire.OUTCOME_COMPLETED, [])


async def test_a_stalled_pull_is_dropped_with_its_attempt(agent, dispatcher, registry):
    log_in(agent.folder, registry)
    registry.stall_once()
    stuck = await dispatcher.assign()
    await eventually(lambda: registry.fault is None)
    dispatcher.reject(stuck)
    await eventually(lambda: len(dispatcher.credits) == 2)
    _, end = await dispatcher.run("true")
    assert (stuck.started, end.outcome) == ([], wire.OUTCOME_COMPLETED)


async def test_jobs_get_a_tag_that_is_pushed_again(agent, dispatcher, registry, push):
    async def version():
        return (await dispatcher.run("cat /version"))[0].output

    async def has_moved():
        return await version() not in (old, b"")

    log_in(agent.folder, registry)
    old = await version()
    push()
    assert await eventually(has_moved)


@pytest.mark.parametrize(
    ("slip", "cause"),
    [("{}x", "not found"), ("{}:latset", "not found"), ("{}X", "lowercase"), ("", "names no image")],
)
async def test_a_mistyped_image_is_named(new_images, push, slip, cause):
    name = slip.format(push())
    with pytest.raises(SetupError, match=cause) as raised:
        await new_images().fetch(name)
    assert name in str(raised.value)


@pytest.mark.parametrize(("outage", "cause"), OUTAGES.items())
async def test_an_outage_is_named_when_the_image_is_missing(new_images, registry, push, outage, cause):
    name = push()
    getattr(registry, outage)()
    with pytest.raises(SetupError, match=f"cannot pull {name}: .*{cause}"):
        await new_images(pull_stall_seconds=1 if outage == "hang" else 60).fetch(name)
    registry.come_back()
    assert (await new_images().fetch(name)).digest.startswith("sha256:")


@pytest.mark.parametrize("policy", ["missing", "always"])
@pytest.mark.parametrize("outage", OUTAGES)
async def test_a_cached_image_runs_through_an_outage(new_images, registry, push, outage, policy, monkeypatch):
    # A start that waited for either of the long times would never end.
    monkeypatch.setattr(images_module, "_ANSWER_SECONDS", 0.5 if policy == "always" else 900)
    name, images = push(), new_images(pull=policy, pull_stall_seconds=900)
    cached = await images.fetch(name)
    getattr(registry, outage)()
    assert [await images.fetch(name) for _ in range(3)] == [cached] * 3


async def test_a_download_that_stalls_is_given_up_and_the_next_starts_afresh(new_images, registry, push):
    name, images = push(), new_images(pull_stall_seconds=3)
    registry.stall_once()
    first = asyncio.create_task(images.fetch(name))
    await eventually(lambda: registry.fault is None)
    failures = await asyncio.gather(first, images.fetch(name), return_exceptions=True)
    assert ["the download stalled" in str(failure) for failure in failures] == [True, True]
    assert (await new_images().fetch(name)).digest.startswith("sha256:")


async def test_a_tag_is_checked_beside_the_job_and_at_a_bounded_rate(new_images, registry, push):
    name = push()
    old = await new_images().fetch(name)
    push()
    images = new_images(tag_check_seconds=900)
    assert await images.fetch(name) == old
    await checks_done(images)

    registry.requests.clear()
    ids = {(await images.fetch(name)).id for _ in range(20)}
    await checks_done(images)
    assert (len(ids), old.id in ids, registry.requests) == (1, False, [])


async def test_always_waits_for_the_newest_image(new_images, push, monkeypatch):
    monkeypatch.setattr(images_module, "_ANSWER_SECONDS", 60)
    name, images = push(), new_images(pull="always")
    await images.fetch(name)
    push("USER 1234")
    assert (await images.fetch(name)).user == "1234"


@pytest.mark.parametrize("policy", ["missing", "always"])
async def test_an_image_from_this_host_is_never_replaced(new_images, push, docker, job_image, policy):
    name, images = push(), new_images(pull=policy, tag_check_seconds=0.001)
    await images.fetch(name)
    source = await docker.containers.create({"Image": job_image, "Cmd": ["true"]})
    built = (await source.commit(repository=name))["Id"]
    await source.delete()
    for _ in range(2):
        assert (await images.fetch(name)).id == built
        await checks_done(images)
    assert (await docker.images.inspect(name))["Id"] == built


@pytest.mark.parametrize(("policy", "pinned"), [("missing", True), ("always", True), ("never", False)])
async def test_a_digest_is_never_checked_nor_a_tag_under_never(new_images, registry, push, policy, pinned):
    name = push()
    image = await new_images().fetch(name)
    registry.requests.clear()
    images = new_images(pull=policy)
    assert (await images.fetch(f"{name}:latest@{image.digest}" if pinned else name)).id == image.id
    await checks_done(images)
    assert registry.requests == []


@pytest.mark.parametrize(
    ("name", "repository", "pulled_as"),
    [
        ("python", "docker.io/library/python", "python:latest"),
        ("index.docker.io/python:3", "docker.io/library/python", None),
        ("team/tool:1@sha256:00", "docker.io/team/tool", None),
        ("localhost:5000/tool", "localhost:5000/tool", "localhost:5000/tool:latest"),
        ("registry.test/a/b@sha256:00", "registry.test/a/b", None),
    ],
)
async def test_names_are_read_as_docker_reads_them(name, repository, pulled_as):
    assert (repository_of(name), tagged(name)) == (repository, pulled_as or name)
