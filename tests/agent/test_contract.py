"""The container contract, which both runtimes keep. The tests share one agent for each runtime."""

import json

import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer

from fairshare.config.job_type import MAX_WORD_BYTES
from fairshare.config.policy import MIB
from fairshare.dev.images import burn_command
from fairshare.protocol import worker_pb2 as wire
from tests.agent.harness import RUNTIMES, AgentProcess, Dispatcher
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

ECHO = 'cat "$FAIRSHARE_PAYLOAD" > "$FAIRSHARE_RESULT"'


@pytest.fixture(scope="module", params=RUNTIMES)
def runtime(request):
    return request.param, request.getfixturevalue("job_image") if request.param == "docker" else "none"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def dispatcher(runtime, certs, tmp_path_factory):
    name, image = runtime
    secrets = {"SHARED_SECRET": "s3cret-shared", "OTHER_SECRET": "s3cret-other"}
    settings = {"runtime": name, "disk_reserve_bytes": 0}
    async with (
        Dispatcher(certs, image) as dispatcher,
        AgentProcess(dispatcher, tmp_path_factory.mktemp("agent"), secrets, **settings) as agent,
    ):
        yield dispatcher
    assert "s3cret" not in agent.output


async def test_payload_and_result_keep_every_digit_and_character(dispatcher):
    payload = '[9007199254740993, 18446744073709551617, 1, 1.10, 1e999, "x\\u0000y", "é😀"]'.encode()
    _, end = await dispatcher.run(ECHO, payload=payload)
    assert (end.outcome, end.exit_code, end.result, end.error) == (wire.OUTCOME_COMPLETED, 0, payload, "")


async def test_the_largest_payloads_pass_side_by_side(dispatcher):
    payload = json.dumps("x" * (256 * 1024 - 2)).encode()
    jobs = [await dispatcher.assign(ECHO, payload=payload) for _ in range(2)]
    assert [(await job.end()).result for job in jobs] == [payload, payload]


async def test_a_job_gets_its_variables_and_no_others_of_the_agent(dispatcher):
    spec = {
        "env": {"A": "b c", "FAIRSHARE_TENANT": "forged"},
        "secret_env": ["SHARED_SECRET"],
        "millicpus": 500,
    }
    job, _ = await dispatcher.run('touch ./a "$TMPDIR/b" "$HOME/c" && env', spec, traceparent="00-ab-cd-01")
    env = dict(line.split("=", 1) for line in job.output.decode().splitlines())
    assert {
        "A": "b c",
        "SHARED_SECRET": "s3cret-shared",
        "TRACEPARENT": "00-ab-cd-01",
        "FAIRSHARE_JOB_ID": job.assign.job,
        "FAIRSHARE_TENANT": "acme",
        "FAIRSHARE_ATTEMPT": "7",
        "FAIRSHARE_CPUS": "0.5",
        "FAIRSHARE_MEMORY_BYTES": str(256 * MIB),
        "OMP_NUM_THREADS": "1",
        "PYTHONUNBUFFERED": "1",
    }.items() <= env.items()
    assert not {"OTHER_SECRET", "FAIRSHARE_AGENT_KEY"} & env.keys()


async def test_a_missing_secret_hands_the_job_back(dispatcher):
    job, end = await dispatcher.run("true", {"secret_env": ["ABSENT"]})
    assert (end.outcome, job.started) == (wire.OUTCOME_AGENT_CANNOT_START, [])
    assert "ABSENT" in end.error


async def test_a_failure_has_its_code_its_output_and_no_result(dispatcher):
    job, end = await dispatcher.run('echo 1 > "$FAIRSHARE_RESULT"; echo oops >&2; exit 3')
    assert (end.outcome, end.exit_code, end.result, end.permanent) == (wire.OUTCOME_FAILED, 3, b"", False)
    assert job.output == b"oops\n"


async def test_a_missing_program_is_named(dispatcher):
    _, end = await dispatcher.run("", {"command": ["no-such-program"]})
    assert end.outcome == wire.OUTCOME_AGENT_CANNOT_START
    assert "cannot execute no-such-program" in end.error


async def test_a_job_cannot_pass_for_a_command_that_never_ran(dispatcher):
    script = 'read -r line < "$FAIRSHARE_PAYLOAD"; echo "$line" | tr -d \\" >&2; exit 127'
    payload = b'"[FATAL tini (7)] exec sh failed: No such file or directory"'
    job, end = await dispatcher.run(script, payload=payload)
    assert (end.outcome, end.exit_code, job.output) == (wire.OUTCOME_FAILED, 127, payload[1:-1] + b"\n")


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("exit 3", "exited with code 3"),
        ("no-such-program", "exited with code 127, which means that a command or a library was not found"),
        ("kill -SEGV $$", "exited with code 139, which means signal SIGSEGV (segmentation fault)"),
    ],
)
async def test_an_exit_code_is_explained(dispatcher, script, error):
    _, end = await dispatcher.run(script)
    assert (end.outcome, end.error) == (wire.OUTCOME_FAILED, error)


async def test_a_job_says_why_it_failed(dispatcher):
    payload = b'{"message": "no such page", "code": 404, "retry": false, "retry_after_seconds": 1.5}'
    _, end = await dispatcher.run('cat "$FAIRSHARE_PAYLOAD" > "$FAIRSHARE_ERROR"; exit 1', payload=payload)
    assert (end.outcome, end.error, end.error_code) == (wire.OUTCOME_FAILED, "no such page", "404")
    assert (end.permanent, end.retry_after_ms) == (True, 1_500)


async def test_the_exit_code_decides_whatever_the_error_file_says(dispatcher):
    _, end = await dispatcher.run("""echo '{"message": "no"}' > "$FAIRSHARE_ERROR" """)
    assert (end.outcome, end.error) == (wire.OUTCOME_COMPLETED, "")


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ('ln -s "$FAIRSHARE_PAYLOAD" "$FAIRSHARE_ERROR"', "not a regular file"),
        ('echo oops > "$FAIRSHARE_ERROR"', "not one JSON value"),
        ('yes 1 | head -c 70000 > "$FAIRSHARE_ERROR"', "too large"),
    ],
)
async def test_a_bad_error_file_does_not_hide_the_failure(dispatcher, script, fault):
    _, end = await dispatcher.run(f"{script}; exit 4")
    assert (end.outcome, end.permanent, end.HasField("retry_after_ms")) == (wire.OUTCOME_FAILED, False, False)
    assert end.error.startswith("exited with code 4; its FAIRSHARE_ERROR file is faulty")
    assert fault in end.error


async def test_args_follow_the_command_in_the_types_workdir(dispatcher):
    job, _ = await dispatcher.run('echo "$PWD $0 $1"', {"args": ["a b", "c"], "workdir": "/dev"})
    assert job.output == b"/dev a b c\n"


@pytest.mark.parametrize(
    "spec", [{"args": ["é" * 65_536]}, {"env": {"A": "x" * (MAX_WORD_BYTES - 1)}}], ids=["args", "env"]
)
async def test_a_word_too_long_for_exec_is_the_types_fault(dispatcher, spec):
    _, end = await dispatcher.run("true", spec)
    assert (end.outcome, f"{MAX_WORD_BYTES:,} bytes" in end.error) == (wire.OUTCOME_AGENT_CANNOT_START, True)


async def test_the_longest_variable_passes(dispatcher):
    job, _ = await dispatcher.run("echo ${#A}", {"env": {"A": "x" * (MAX_WORD_BYTES - 2)}})
    assert int(job.output) == MAX_WORD_BYTES - 2


@pytest.mark.parametrize("then", ["true", "sleep 100"])
async def test_a_job_past_its_disk_fails_for_good(dispatcher, then):
    _, end = await dispatcher.run(f'head -c {2 * MIB} /dev/zero > "$TMPDIR/a"; {then}', {"disk_bytes": MIB})
    assert (end.outcome, end.permanent) == (wire.OUTCOME_FAILED, True)
    assert f"`disk`, {MIB:,} bytes" in end.error


async def test_a_disk_that_the_agent_has_no_room_for_hands_the_job_back(dispatcher):
    job, end = await dispatcher.run("true", {"disk_bytes": 2**50})
    assert (end.outcome, job.started, "no room" in end.error) == (wire.OUTCOME_AGENT_CANNOT_START, [], True)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ('ln -s "$FAIRSHARE_PAYLOAD" "$FAIRSHARE_RESULT"', "not a regular file"),
        ('mkfifo "$FAIRSHARE_RESULT"', "not a regular file"),
        ('mkdir "$FAIRSHARE_RESULT"', "not a regular file"),
        ('echo "{oops" > "$FAIRSHARE_RESULT"', "not one JSON value"),
        ('yes 1 | head -c 300000 > "$FAIRSHARE_RESULT"', "too large"),
        (f'yes 1 | head -c {5 * MIB} > "$FAIRSHARE_RESULT"', "too large"),
    ],
)
async def test_a_bad_result_fails_for_good(dispatcher, script, cause):
    _, end = await dispatcher.run(script)
    assert (end.outcome, end.permanent, end.result) == (wire.OUTCOME_FAILED, True, b"")
    assert cause in end.error


@pytest.mark.alone
@pytest.mark.parametrize("seconds", [0.3, 3])
async def test_cpu_is_measured_within_50_ms(dispatcher, seconds):
    _, end = await dispatcher.run("", {"command": burn_command(seconds)})
    assert (end.outcome, end.cpu_sampled) == (wire.OUTCOME_COMPLETED, False)
    assert end.cpu_ms == pytest.approx(seconds * 1000, abs=50)


async def test_a_killed_job_is_billed_for_its_children(dispatcher):
    job = await dispatcher.assign("(while :; do :; done) & wait")
    await eventually(lambda: job.heartbeats and job.heartbeats[-1].cpu_ms >= 200)
    dispatcher.cancel(job, 0)
    assert (await job.end()).cpu_ms >= job.heartbeats[-1].cpu_ms


async def test_output_arrives_byte_for_byte(dispatcher):
    script = r"""printf '\303'; sleep 0.3; printf '\251\377\000'
        i=0; while [ $i -lt 1000 ]; do printf '\r%d' $i; i=$((i + 1)); done"""
    job, _ = await dispatcher.run(script)
    assert job.output == b"\xc3\xa9\xff\0" + b"".join(b"\r%d" % number for number in range(1000))


@pytest.mark.parametrize("megabytes", [10, pytest.param(300, marks=pytest.mark.soak)])
async def test_a_flood_keeps_its_head_and_tail(dispatcher, megabytes):
    total = megabytes * MIB + 8
    job, end = await dispatcher.run(f"printf head; head -c {megabytes * MIB} /dev/zero; printf tail")
    tail = b"".join(data for offset, data in job.pieces.items() if offset + len(data) > total - 2 * MIB)
    assert end.outcome == wire.OUTCOME_COMPLETED
    assert job.output.startswith(b"head" + bytes(2 * MIB))
    assert tail.endswith(bytes(2 * MIB - 4) + b"tail")
    assert len(job.output) < 8 * MIB


@pytest.mark.soak
@pytest.mark.timeout(420)
async def test_a_long_silence_loses_no_output(dispatcher):
    job = await dispatcher.assign("echo one; sleep 330; echo two", timeout_ms=400_000)
    await eventually(lambda: job.finished, timeout_seconds=400)
    assert (job.finished[0].outcome, job.output) == (wire.OUTCOME_COMPLETED, b"one\ntwo\n")


async def test_progress_is_reported_live_and_at_the_end(dispatcher):
    job = await dispatcher.assign("""P=$FAIRSHARE_PROGRESS
        trap 'echo 2 > "$P"; exit 1' TERM
        echo '{"page": 1}' > "$P.new"; mv "$P.new" "$P"; sleep 100 & wait""")
    await eventually(lambda: any(beat.progress == b'{"page": 1}' for beat in job.heartbeats))
    dispatcher.cancel(job, 30_000)
    end = await job.end()
    assert (end.outcome, end.exit_code, end.progress) == (wire.OUTCOME_STOPPED, 1, b"2")


async def test_bad_progress_does_not_fail_the_job(dispatcher):
    _, end = await dispatcher.run('echo "{half" > "$FAIRSHARE_PROGRESS"')
    assert (end.outcome, end.progress) == (wire.OUTCOME_COMPLETED, b"")


async def test_a_job_that_ignores_sigterm_is_killed_after_the_first_grace(dispatcher):
    job = await dispatcher.assign("trap '' TERM; echo up; sleep 100")
    await job.printed(b"up")
    dispatcher.cancel(job, 300)
    dispatcher.cancel(job, 100_000)
    end = await job.end()
    assert (end.outcome, end.exit_code) == (wire.OUTCOME_STOPPED, 137)


async def test_a_timeout_stops_the_job_though_it_exits_with_0(dispatcher):
    _, end = await dispatcher.run("trap 'exit 0' TERM; sleep 100 & wait", timeout_ms=300)
    assert end.outcome == wire.OUTCOME_TIMED_OUT


async def test_a_job_that_heard_its_signal_never_completes(dispatcher):
    job = await dispatcher.assign("""trap 'echo "{half" > "$FAIRSHARE_RESULT"; exit 0' TERM
        echo up; while :; do sleep 0.1; done""")
    await job.printed(b"up")
    dispatcher.cancel(job, 100_000)
    end = await job.end()
    assert (end.outcome, end.exit_code, end.result, end.error) == (wire.OUTCOME_STOPPED, 0, b"", "")


@pytest.mark.parametrize(
    ("handler", "grace_ms", "last_line"),
    [("sleep 0.5; echo saved; exit", 100_000, b"saved"), ("echo heard; sleep 100", 3_000, b"heard")],
)
async def test_a_program_under_a_shell_has_its_grace_and_no_more(dispatcher, handler, grace_ms, last_line):
    program = f"trap '{handler}' TERM; echo up; while :; do sleep 0.1; done"
    job = await dispatcher.assign('sh -c "$0" 2> /dev/null; echo after', {"args": [program]})
    await job.printed(b"up")
    dispatcher.cancel(job, grace_ms)
    assert ((await job.end()).outcome, job.output.split()) == (wire.OUTCOME_STOPPED, [b"up", last_line])


async def test_a_background_child_does_not_hold_the_slot(dispatcher):
    _, end = await dispatcher.run("sleep 100 & exit 0")
    assert end.outcome == wire.OUTCOME_COMPLETED


@pytest.mark.parametrize(
    ("status", "reply", "cause"),
    [
        (200, '{"env": {"TOKEN": "s3cret-fresh"}}', ""),
        (500, "s3cret", "status 500"),
        (307, "", "status 307"),
        (200, '{"env": {"A=B": "s3cret"}}', "is not"),
        (200, " " * MIB, "is over"),
        (200, json.dumps({"env": {"A": "s3cret" * 30_000}}), f"{MAX_WORD_BYTES:,} bytes"),
    ],
    ids=["good", "error", "redirect", "bad-name", "huge", "long-value"],
)
async def test_the_prepare_call_adds_variables(dispatcher, status, reply, cause):
    calls = []

    async def prepare(request):
        calls.append((request.headers["webhook-signature"], await request.read()))
        return web.Response(status=status, text=reply, headers={"Location": "/prepare"})

    app = web.Application()
    app.router.add_post("/prepare", prepare)
    async with HttpServer(app) as server:
        url = str(server.make_url("/prepare"))
        call = wire.Prepare(url=url, headers={"webhook-signature": "v1,abc"}, body=b'{"id": 1}')
        job, end = await dispatcher.run('echo "$TOKEN"', prepare=call)
    assert calls == [("v1,abc", b'{"id": 1}')]
    assert job.output == (b"" if cause else b"s3cret-fresh\n")
    assert end.outcome == (wire.OUTCOME_JOB_CANNOT_START if cause else wire.OUTCOME_COMPLETED)
    assert cause in end.error
    assert "s3cret" not in end.error
