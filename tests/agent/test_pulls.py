"""Pulls from a real registry on loopback that asks for a login."""

import asyncio
import base64
import json
import os

import aiodocker
import pytest
import pytest_asyncio

from fairshare.dev.process import free_port
from fairshare.protocol import worker_pb2 as wire
from tests.agent.harness import AgentProcess, Dispatcher
from tests.support.requirements import require_program
from tests.support.waiting import eventually

pytestmark = [pytest.mark.docker, pytest.mark.asyncio(loop_scope="module")]

LOGIN = {"username": "puller", "password": "pa:ss"}
HTPASSWD = "puller:$2b$04$AkLkO3565EmiL/H1y1JKNuKSyUd9oaGUJZ2PMeJCQEFJIJZzuCzkC"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def registry(job_image, tmp_path_factory):
    """Holds `jobs/tool` as `latest` and `other`, and the engine has neither."""
    folder, address = tmp_path_factory.mktemp("registry"), f"127.0.0.1:{free_port()}"
    (folder / "htpasswd").write_text(HTPASSWD)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": address},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    with (folder / "log").open("wb") as log:
        server = await asyncio.create_subprocess_exec(
            require_program("docker-registry"), "serve", folder / "config.yml", stdout=log, stderr=log
        )
    try:
        await eventually(lambda: "listening on" in (folder / "log").read_text())
        async with aiodocker.Docker() as docker:
            # An image of its own, so that its registry names go with it.
            source = await docker.containers.create({"Image": job_image, "Cmd": ["true"]})
            image = await source.commit(changes=["USER 1234", "VOLUME /data", 'ENTRYPOINT ["false"]'])
            await source.delete()
            for tag in ("latest", "other"):
                await docker.images.tag(image["Id"], f"{address}/jobs/tool", tag=tag)
                await docker.images.push(f"{address}/jobs/tool", tag=tag, auth=LOGIN)
            await docker.images.delete(image["Id"], force=True)
        yield address
    finally:
        server.terminate()
        await server.wait()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def agent(certs, registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    env = {"PATH": f"{folder}:{os.environ['PATH']}"}
    async with (
        Dispatcher(certs, f"{registry}/jobs/tool") as dispatcher,
        AgentProcess(dispatcher, folder, env, pull="missing") as agent,
    ):
        agent.dispatcher = dispatcher
        yield agent
    assert LOGIN["password"] not in agent.output


@pytest_asyncio.fixture(loop_scope="module")
async def dispatcher(agent):
    yield agent.dispatcher
    (agent.folder / "config.json").unlink(missing_ok=True)
    async with aiodocker.Docker() as docker:
        for image in await docker.images.list(filters={"reference": [agent.dispatcher.image]}):
            await docker.images.delete(image["Id"], force=True)


def log_in(agent, registry):
    auth = base64.b64encode("{username}:{password}".format(**LOGIN).encode()).decode()
    (agent.folder / "config.json").write_text(json.dumps({"auths": {registry: {"auth": auth}}}))


def use_helper(agent, registry, before=""):
    reply = json.dumps({"Username": LOGIN["username"], "Secret": LOGIN["password"]})
    helper = agent.folder / "docker-credential-test"
    helper.write_text(f"#!/bin/sh\n{before}\n[ \"$1 $(cat)\" = 'get {registry}' ] && echo '{reply}'\n")
    helper.chmod(0o755)
    (agent.folder / "config.json").write_text(json.dumps({"credHelpers": {registry: "test"}}))


async def test_a_refused_pull_is_named_and_a_new_login_is_used(agent, dispatcher, registry):
    job, end = await dispatcher.run("true")
    assert (end.outcome, job.started) == (wire.OUTCOME_FAILED, [])
    assert f"cannot pull {dispatcher.image}" in end.error

    log_in(agent, registry)
    job, end = await dispatcher.run("true")
    async with aiodocker.Docker() as docker:
        image = await docker.images.inspect(dispatcher.image)
    assert end.outcome == wire.OUTCOME_COMPLETED
    assert image["RepoTags"] == [f"{dispatcher.image}:latest"]
    assert image["RepoDigests"] == [f"{dispatcher.image}@{job.started[0].image_digest}"]

    _, end = await dispatcher.run("true", {"image": image["RepoDigests"][0]})
    assert end.outcome == wire.OUTCOME_COMPLETED


async def test_an_image_keeps_its_user_and_its_volumes_are_scratch(agent, dispatcher, registry):
    use_helper(agent, registry)
    job, _ = await dispatcher.run("id -u; stat -f -c %T /data")
    assert job.output == b"1234\ntmpfs\n"


async def test_a_slow_pull_heartbeats_and_can_be_rejected(agent, dispatcher, registry):
    gate = agent.folder / "gate"
    use_helper(agent, registry, before=f"until [ -e {gate} ]; do sleep 0.05; done")
    kept, rejected = await dispatcher.assign(), await dispatcher.assign()
    await eventually(lambda: len(kept.heartbeats) >= 3)
    dispatcher.reject(rejected)
    await eventually(lambda: dispatcher.credits)
    gate.touch()
    assert ((await kept.end()).outcome, rejected.started) == (wire.OUTCOME_COMPLETED, [])
