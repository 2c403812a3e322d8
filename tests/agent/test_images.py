"""An image that works under `docker run` works as a job, or the error names the limit and its setting."""

import asyncio
import subprocess
from dataclasses import dataclass, field

import pytest
import pytest_asyncio
from aiohttp import web

from fairshare.config.policy import MIB
from fairshare.protocol import worker_pb2 as wire
from tests.agent.harness import AgentProcess, Dispatcher, container_of
from tests.support.images import build, busybox_image, debian_image, temporary_name
from tests.support.receiver import Receiver

pytestmark = [pytest.mark.docker, pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(600)]

DISK = {"disk_bytes": 64 * MIB}
APP_FOLDER = ("", 0o700, 1000)
ROOTS_TOOL = {"root/bin/tool": "#!/bin/sh\necho tool ran"}
SETS_UP = {"entry": '#!/bin/sh\nexport GREETING=hello\nexec "$@"', "greet": '#!/bin/sh\necho "$GREETING $*"'}
ENTRYPOINT = ['ENTRYPOINT ["/entry", "/greet"]', 'CMD ["world"]']

USERS_PACKAGE = """
ARG BASE
FROM $BASE
RUN useradd --create-home app && su app -c 'site=$(python3 -m site --user-site); \\
    mkdir -p $site && echo "print(42)" > $site/answer.py'
USER app
CMD ["python3", "-c", "import answer"]
"""


@dataclass
class Shape:
    prints: str
    instructions: list[str]
    files: dict = field(default_factory=dict)
    spec: dict = field(default_factory=dict)
    without: tuple = ()


SHAPES = {
    "no /tmp": Shape("made", ["CMD mkdir -p /tmp && touch /tmp/x && echo made"]),
    "/tmp at 755": Shape("made", ["CMD touch /tmp/x && echo made"], {"tmp/": ""}),
    "/tmp at 755, on disk": Shape("made", ["CMD touch /tmp/x && echo made"], {"tmp/": ""}, DISK),
    "the user's volume": Shape(
        "made", ["USER app", "VOLUME /data", "CMD touch /data/x && echo made"], {"data/": APP_FOLDER}
    ),
    "a volume with files": Shape(
        "seed\nmore",
        ["USER 1000:1000", "VOLUME /data", "CMD echo more >> /data/a && cat /data/a"],
        {"data/": APP_FOLDER, "data/a": ("seed\n", 0o600, 1000)},
        DISK,
    ),
    "a volume with files, and no disk": Shape(
        "seed\nmore",
        ["USER app", "VOLUME /data", "CMD echo more >> /data/a && cat /data/a"],
        {"data/": APP_FOLDER, "data/a": ("seed\n", 0o600, 1000)},
    ),
    "root's volume with files": Shape(
        "a\nb", ["VOLUME /data", "CMD touch /data/b && ls /data"], {"data/": "", "data/a": "seed"}
    ),
    "a volume with more files than disk": Shape(
        "a", ["VOLUME /data", "CMD ls /data"], {"data/": "", "data/a": "x" * 2 * MIB}, {"disk_bytes": MIB}
    ),
    "a line added to /etc/hosts": Shape(
        "1", ["CMD echo 127.0.0.1 db >> /etc/hosts && grep -c ' db' /etc/hosts"], spec={"user": "root"} | DISK
    ),
    "a chroot": Shape("in", ["CMD chroot / echo in"], spec={"user": "root"}),
    "root's volume, on disk": Shape("made", ["VOLUME /data", "CMD touch /data/x && echo made"], spec=DISK),
    "no WORKDIR": Shape("/", ['CMD ["sh", "main.sh"]'], {"main.sh": "pwd"}),
    "a WORKDIR": Shape("/app", ["WORKDIR /app", 'CMD ["./main"]'], {"app/main": "#!/bin/sh\npwd"}),
    "the type's workdir": Shape("/etc", ["WORKDIR /app", "CMD pwd"], spec={"workdir": "/etc"}),
    "ENTRYPOINT and CMD": Shape("hello world", ENTRYPOINT, SETS_UP),
    "ENTRYPOINT and args": Shape("hello you all", ENTRYPOINT, SETS_UP, {"args": ["you", "all"]}),
    "command drops both": Shape("a", ENTRYPOINT, SETS_UP, {"command": ["echo", "a"]}),
    "command and args": Shape("a b", ENTRYPOINT, SETS_UP, {"command": ["echo", "a"], "args": ["b"]}),
    "HOME in ENV": Shape("/opt/me", ["ENV HOME=/opt/me", "CMD cd && pwd"], {"opt/me/": ""}),
    "HOME under /tmp": Shape("made", ["ENV HOME=/tmp/me", "CMD touch ~/x && echo made"], {"tmp/me/": ""}),
    "a home on disk": Shape(
        "/home/app/x", ["USER app", "CMD touch ~/x && ls ~/x"], {"home/app/": APP_FOLDER}, DISK
    ),
    "a model in the cache": Shape(
        "weights",
        ["USER app", "CMD cat ${XDG_CACHE_HOME:-~/.cache}/hub/model"],
        {"home/app/": APP_FOLDER, "home/app/.cache/hub/model": "weights\n"},
    ),
    "its own thread count": Shape("7", ["ENV OMP_NUM_THREADS=7", "CMD echo $OMP_NUM_THREADS"]),
    "a tool under /root": Shape("tool ran", ['CMD ["/root/bin/tool"]'], ROOTS_TOOL, {"user": "root"}),
    "root's work": Shape(
        "1000",
        ["CMD mkdir -m 700 /srv && chown app /srv && touch /srv/a /etc/a && su app -c 'id -u'"],
        spec={"user": "root"} | DISK,
    ),
    "no shell and no accounts": Shape("bare", ['CMD ["echo", "bare"]'], without=("bin/sh", "etc/passwd")),
    "a failure": Shape("oops", ["CMD echo oops >&2; exit 3"]),
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def dispatcher(certs, tmp_path_factory):
    async with (
        Dispatcher(certs) as dispatcher,
        AgentProcess(dispatcher, tmp_path_factory.mktemp("agent"), disk_reserve_bytes=0),
    ):
        yield dispatcher


# Builds run in a thread. They can take minutes, and the agent leaves a dispatcher that is silent so long.
@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def debian():
    return await asyncio.to_thread(debian_image)


async def run_image(dispatcher, image, **spec):
    return await dispatcher.run("", {"image": image, "command": [], "memory_bytes": 512 * MIB} | spec)


def docker_run(image, spec):
    options = [f"--{name}={spec[name]}" for name in ("user", "workdir") if name in spec]
    words = [*spec.get("command", ()), *spec.get("args", ())]
    if "command" in spec:
        options.append(f"--entrypoint={words.pop(0)}")
    command = ["docker", "run", "--rm", "--shm-size=512m", *options, image, *words]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    return done.returncode, done.stdout


async def compare(dispatcher, image, spec, prints):
    (job, end), by_hand = await asyncio.gather(
        run_image(dispatcher, image, **spec), asyncio.to_thread(docker_run, image, spec)
    )
    assert (end.exit_code, job.output.decode()) == by_hand, end.error
    assert by_hand[1] == f"{prints}\n"
    assert end.outcome == (wire.OUTCOME_FAILED if by_hand[0] else wire.OUTCOME_COMPLETED)


@pytest.mark.parametrize("name", [*SHAPES, "Debian with numpy", "Debian with a user's package"])
async def test_an_image_runs_as_under_docker_run(dispatcher, name, tmp_path):
    if shape := SHAPES.get(name):
        with busybox_image(*shape.instructions, files=shape.files, without=shape.without) as image:
            await compare(dispatcher, image, shape.spec, shape.prints)
    elif "numpy" in name:
        sums = '{"sums": [0.0, 3125000.0, 6250000.0, 9375000.0]}'
        await compare(dispatcher, await asyncio.to_thread(debian_image), {}, sums)
    else:
        (tmp_path / "Dockerfile").write_text(USERS_PACKAGE)
        with temporary_name() as image:
            await compare(dispatcher, await asyncio.to_thread(build, image, tmp_path), {}, "42")


@pytest.mark.parametrize(("env", "threads"), [({}, b"1\n"), ({"OMP_NUM_THREADS": "2"}, b"2\n")])
async def test_numpy_fits_the_slot_unless_the_type_says_otherwise(debian, dispatcher, env, threads):
    code = "import numpy, os; a = numpy.ones((300, 300)); a @ a; print(len(os.listdir('/proc/self/task')))"
    job, _ = await run_image(dispatcher, debian, args=["python3", "-c", code], env=env)
    assert job.output == threads


async def test_python_under_a_shell_prints_at_once_and_has_its_grace(debian, dispatcher):
    code = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), print("saved"), sys.exit()))
print("up")
time.sleep(100)
"""
    command = ["sh", "-c", 'python3 -c "$0"; echo after', code]
    job = await dispatcher.assign("", {"image": debian, "command": command})
    await job.printed(b"up")
    dispatcher.cancel(job, 100_000)
    assert ((await job.end()).outcome, job.output) == (wire.OUTCOME_STOPPED, b"up\nsaved\n")


@pytest.mark.parametrize("signal", ["SIGINT", "2"])
async def test_the_images_stop_signal_is_sent(dispatcher, signal, tmp_path):
    script = "trap 'echo heard; exit 0' INT; echo up; while :; do sleep 0.1; done"
    with busybox_image() as base, temporary_name() as image:
        # Docker 20.10 takes no STOPSIGNAL in an import.
        (tmp_path / "Dockerfile").write_text(f"FROM {base}\nSTOPSIGNAL {signal}")
        await asyncio.to_thread(build, image, tmp_path)
        job = await dispatcher.assign(script, {"image": image})
        await job.printed(b"up")
        dispatcher.cancel(job, 100_000)
        end = await job.end()
    assert (end.outcome, end.exit_code, job.output) == (wire.OUTCOME_STOPPED, 0, b"up\nheard\n")


async def test_a_program_in_an_image_with_no_shell_hears_its_signal(dispatcher):
    script = "trap 'echo heard; exit 0' TERM; echo up; sleep 100 & wait"
    with busybox_image(without=["bin/sh"]) as image:
        job = await dispatcher.assign("", {"image": image, "command": ["ash", "-c", script]})
        await job.printed(b"up")
        dispatcher.cancel(job, 100_000)
        end = await job.end()
    assert (end.outcome, end.exit_code, job.output) == (wire.OUTCOME_STOPPED, 0, b"up\nheard\n")


@pytest.fixture(scope="module")
def awkward_image():
    files = ROOTS_TOOL | {
        "home/app/": APP_FOLDER,
        "home/app/.cache/pip/junk": "junk",
        "tmp/setup": "#!/bin/sh\n",
        "plain": ("#!/bin/sh\n", 0o644, 0),
        "orphan": "#!/usr/bin/absent\n",
        "etc/passwd": "admin:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n",
    }
    with busybox_image("USER admin", "VOLUME /data", files=files) as image:
        yield image


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ("", "65534 /tmp "),
        ("app", "1000 /home/app /tmp/.cache"),
        ("root", "0 /root /tmp/.cache"),
        ("7", "7 /tmp "),
    ],
)
async def test_home_is_the_users_own_or_else_scratch(dispatcher, awkward_image, user, expected):
    script = 'echo "$(id -u) $HOME $XDG_CACHE_HOME"; touch /tmp/a /data/a'
    job, _ = await dispatcher.run(script, {"image": awkward_image, "user": user})
    assert job.output.decode() == f"{expected}\n"


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({}, ["no ENTRYPOINT or CMD", "`command`"]),
        ({"command": ["/root/bin/tool"]}, ["/root/bin/tool (Permission denied)", 'user = "root"']),
        ({"command": ["/plain"], "user": "root"}, ["/plain (Permission denied)", "executable"]),
        ({"command": ["/orphan"]}, ["/orphan (No such file", "interpreter"]),
        ({"command": ["/tmp/setup"]}, ["files in /tmp are hidden", "`disk`"]),
        ({"command": ["true"], "user": "nemo"}, ["nemo", "`user`"]),
        ({"command": ["true"], "user": "app:nemo"}, ["nemo", "`user`"]),
        ({"command": ["true"], "workdir": "/plain"}, ["/plain", "`workdir`"]),
        ({"command": ["true"], "network": "no-such-net"}, ["no-such-net", "`network`"]),
    ],
)
async def test_a_command_that_cannot_run_is_the_types_fault(dispatcher, awkward_image, spec, words):
    _, end = await run_image(dispatcher, awkward_image, **spec)
    assert end.outcome == wire.OUTCOME_AGENT_CANNOT_START
    assert [word for word in words if word not in end.error] == [], end.error


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("/root/bin/tool", ["code 126", "could not be executed", "under /root", 'user = "root"']),
        ("touch /a", ["read-only", "`disk`"]),
        ("sh /tmp/setup", ["files in /tmp are hidden", "`disk`"]),
        ("cat /dev/zero > /data/a", [f"{32 * MIB:,} bytes", "`disk`"]),
        ("truncate -s 2000000000 /tmp/a", ["code 153", "SIGXFSZ", f"{64 * MIB:,} bytes", "`disk`"]),
        ("kill -BUS $$", ["code 135", "SIGBUS", "/dev/shm", "`size`"]),
        ("wget -q http://service.invalid/", ["no network", "`network`"]),
    ],
)
async def test_a_limit_is_named_with_its_setting(dispatcher, awkward_image, script, words):
    spec = {"image": awkward_image, "memory_bytes": 64 * MIB}
    _, end = await dispatcher.run(f"echo s3cret; {script}", spec)
    assert (end.outcome, "s3cret" in end.error) == (wire.OUTCOME_FAILED, False)
    assert [word for word in words if word not in end.error] == [], end.error


async def test_disk_holds_a_file_larger_than_memory(dispatcher, awkward_image):
    script = "head -c 100000000 /dev/zero > /tmp/a && truncate -s 150000000 /tmp/a"
    spec = {"image": awkward_image, "memory_bytes": 64 * MIB, "disk_bytes": 160 * MIB}
    _, end = await dispatcher.run(script, spec)
    assert (end.outcome, end.error) == (wire.OUTCOME_COMPLETED, "")


@pytest.mark.parametrize("folder", ["/etc", "/data"])
async def test_the_image_and_its_volumes_count_towards_disk(dispatcher, awkward_image, folder):
    spec = {"image": awkward_image, "user": "root", "disk_bytes": MIB}
    _, end = await dispatcher.run(f"head -c {2 * MIB} /dev/zero > {folder}/a; sleep 100", spec)
    assert (end.outcome, end.exit_code, "`disk`" in end.error) == (wire.OUTCOME_FAILED, 137, True)


async def test_jobs_that_end_together_are_each_held_to_their_disk(dispatcher, awkward_image):
    spec = {"image": awkward_image, "disk_bytes": MIB}
    for _ in range(2):
        jobs = [await dispatcher.assign(f"head -c {2 * MIB} /dev/zero > /data/a", spec) for _ in range(2)]
        assert ["out of disk" in (await job.end()).error for job in jobs] == [True, True]


async def test_a_volume_that_starts_with_files_is_bounded_without_disk(dispatcher):
    with busybox_image("VOLUME /data", files={"data/": "", "data/a": "seed"}) as image:
        script = f"head -c {20 * MIB} /dev/zero > /data/b; sleep 100"
        _, end = await dispatcher.run(script, {"image": image, "memory_bytes": 32 * MIB})
    assert (end.outcome, f"without `disk`, {16 * MIB:,} bytes" in end.error) == (wire.OUTCOME_FAILED, True)


@pytest.mark.parametrize(
    ("signal", "outcome"), [("TERM", wire.OUTCOME_LOST), ("USR1", wire.OUTCOME_COMPLETED)]
)
async def test_a_job_that_someone_else_stops_does_not_complete(dispatcher, awkward_image, signal, outcome):
    script = f"trap 'exit 0' {signal}; echo up; sleep 100 & wait"
    job = await dispatcher.assign(script, {"image": awkward_image})
    await job.printed(b"up")
    command = ["docker", *(["stop"] if signal == "TERM" else ["kill", "--signal", signal])]
    await asyncio.to_thread(subprocess.run, [*command, (await container_of(job))["Id"]], check=True)
    end = await job.end()
    assert (end.outcome, end.exit_code) == (outcome, 0)


async def test_a_path_from_the_prepare_call_does_not_make_the_type_look_broken(dispatcher, awkward_image):
    async def answer(_request, _event):
        return web.json_response({"env": {"PATH": "/nowhere"}})

    async with Receiver() as endpoint:
        endpoint.answer = answer
        prepare = wire.Prepare(url=endpoint.url, body=b"{}")
        _, end = await dispatcher.run("true", {"image": awkward_image}, prepare=prepare)
    assert (end.outcome, "cannot execute" in end.error) == (wire.OUTCOME_JOB_CANNOT_START, True)
