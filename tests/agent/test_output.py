"""A job's output on its way to the dispatcher."""

from fairshare.config.policy import MIB
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.log_window import WINDOW_BYTES
from fairshare_agent.logs import PIECE_BYTES
from tests.agent.held import running, start_job
from tests.support.waiting import eventually

FLOOD = [(offset, bytes([offset // PIECE_BYTES]) * PIECE_BYTES) for offset in range(0, 4 * MIB, PIECE_BYTES)]


def marks(dispatcher):
    return [beat for frame in dispatcher.frames for beat in frame.heartbeats if not beat.job]


async def test_only_unconfirmed_output_is_sent_again(agent, dispatcher, runtime):
    job = await start_job(dispatcher, runtime)
    [attempt] = runtime.runs
    before = len(marks(dispatcher))
    attempt.send_logs(attempt, [(0, b"a")])
    await eventually(lambda: job.logs and len(marks(dispatcher)) > before)
    beats = len(job.heartbeats)
    await eventually(lambda: len(job.heartbeats) > beats + 1)
    dispatcher.confirms = set()
    attempt.send_logs(attempt, [(1, b"b")])
    await eventually(lambda: len(job.logs) == 2)
    dispatcher.welcomes = False
    dispatcher.end_stream()
    await eventually(lambda: len(dispatcher.hellos) == 2)
    dispatcher.frames.clear()
    dispatcher.welcome()
    await eventually(lambda: len(job.logs) > 2)
    assert dispatcher.frames[0].heartbeats and not dispatcher.frames[0].logs
    assert [piece.data for piece in job.logs] == [b"a", b"b", b"b"]


async def test_output_waits_for_slow_storage_and_heartbeats_do_not(dispatcher, runtime):
    async with running(dispatcher, runtime, slots="sm=2"):
        noisy, quiet = [await start_job(dispatcher, runtime) for _ in range(2)]
        dispatcher.confirms = {"finished"}
        for attempt, pieces in zip(runtime.runs, (FLOOD, [(0, b"a line")]), strict=True):
            attempt.send_logs(attempt, pieces)
        runtime.exited.set()
        await eventually(lambda: len(runtime.released) == 2)
        beats = len(noisy.heartbeats)
        await eventually(lambda: len(noisy.heartbeats) > beats + 2)
        assert (len(noisy.output), noisy.finished, quiet.finished) == (WINDOW_BYTES, [], [])

        dispatcher.confirm(noisy.heartbeats[-1])
        dispatcher.confirm(marks(dispatcher)[-1])
        await quiet.end()
        assert (quiet.output, noisy.finished) == (b"a line", [])

        dispatcher.confirms.add("heartbeats")
        dispatcher.end_stream()
        assert (await noisy.end()).outcome == wire.OUTCOME_COMPLETED
        assert noisy.pieces == dict(FLOOD)
