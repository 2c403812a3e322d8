import os
import re
import signal
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import aiodocker
import psutil
import pytest

from fairshare.dev import demo_story as story
from fairshare.dev.process import HOST, free_port
from tests.dev.commands import read_until, running
from tests.support.processes import living
from tests.support.waiting import eventually


@pytest.fixture
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


async def containers_of(docker, demo):
    words = [word for child in psutil.Process(demo.pid).children() for word in child.cmdline()]
    (agent,) = [word.removeprefix("--name=") for word in words if word.startswith("--name=")]
    filters = {"label": [f"fairshare.agent={agent}"]}
    return filters, await eventually(lambda: docker.containers.list(filters=filters))


@pytest.mark.docker
@pytest.mark.parametrize("interrupted", [False, True], ids=["to its end", "Ctrl-C"])
async def test_runs_containers_and_leaves_nothing(scratch, interrupted):
    async with aiodocker.Docker() as docker:
        with running("demo", TMPDIR=scratch) as demo:
            assert "in Docker containers" in read_until(demo.stdout, "slots: flood")
            filters, (container, *_) = await containers_of(docker, demo)
            family = psutil.Process(demo.pid).children(recursive=True)
            if interrupted:
                await eventually(lambda: os.killpg(demo.pid, signal.SIGINT) or demo.poll() is not None)
            output, errors = demo.stdout.read(), demo.stderr.read()
            demo.wait()

        assert errors == ""
        assert not living(family)
        assert not list(scratch.iterdir())
        assert not await docker.containers.list(all=True, filters=filters)
        assert not await docker.images.list(filters={"reference": [container["Image"]]})
        volumes = {volume["Name"] for volume in (await docker.volumes.list())["Volumes"]}
        assert not volumes & {mount.get("Name") for mount in container["Mounts"]}
    if os.geteuid() == 0:
        scope = container["Labels"]["fairshare.scope"]
        assert not list(Path("/sys/fs/cgroup").glob(f"*/fairshare_{scope}_*"))
    if not interrupted:
        assert demo.returncode == 0
        passed = re.search(r"^birch +silver .* (\d+)$", output, re.MULTILINE)
        assert int(passed[1]) > story.FLOOD.jobs / 2


def test_without_docker_it_says_so_and_ignores_another_system(scratch):
    variables = {
        "DOCKER_HOST": f"unix://{scratch}/missing.sock",
        "FAIRSHARE_DATABASE_URL": f"postgresql://{HOST}:{free_port()}/other",
        "FAIRSHARE_DISPATCHERS": f"{HOST}:{free_port()}",
    }
    with running("demo", TMPDIR=scratch, **variables) as demo:
        assert "as plain processes, without Docker" in read_until(demo.stdout, "slots: flood")
        family = psutil.Process(demo.pid).children(recursive=True)
        demo.terminate()
        assert demo.stderr.read() == ""
    assert not living(family)
    assert not list(scratch.iterdir())


def test_shares_count_only_the_time_when_all_rivals_were_waiting():
    flood, birch, acme = story.RIVALS

    def jobs(tenant, created, starts):
        def at(second):
            return None if second is None else datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=second)

        starts = starts + [None] * (tenant.jobs - len(starts))
        return [story.Job("", tenant.name, "", s and 1.0, None, at(created), at(s)) for s in starts]

    history = [
        *jobs(flood, 0, [1, 2, 3] + [12] * 8 + [30] * 9),
        *jobs(birch, 4, [5] + [12] * 10),
        *jobs(acme, 10, [11] * (acme.jobs - 1) + [20]),
    ]
    total = 8 + 10 + acme.jobs
    assert story.contested_shares(history) == {flood: 8 / total, birch: 10 / total, acme: acme.jobs / total}
    assert story.passed(birch, history) == flood.jobs - 3
    assert story.waits_seconds(story.jobs_of(birch, history)) == [1] + [8] * 10
