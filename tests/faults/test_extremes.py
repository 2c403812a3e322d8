"""Numbers and moments that real runs seldom reach."""

import asyncio
import shutil
import subprocess
from signal import SIGKILL

import pytest

from fairshare.errors import InvalidError, UnavailableError
from fairshare.protocol import worker_pb2 as pb
from fairshare_agent.process.engine import ProcessEngine
from fairshare_agent.process.janitor import ProcessJanitor
from fairshare_agent.sandbox.files import OUTPUT_FOLDER, RESULT, file_variables


async def test_failure_number_100_000_waits_the_cap(stage):
    await stage.apply(job_types={"work": {"max_attempts": 1_000_000, "retry_backoff_seconds": 1}})
    job_id = await stage.submit()
    await stage.rows("UPDATE jobs SET failures = 99999")
    agent = await stage.agent()
    assert await agent.finish(await agent.take(), pb.OUTCOME_FAILED)
    job, [ended_at] = await stage.job(job_id), await stage.column("SELECT finished_at FROM attempts")
    await stage.rows("UPDATE jobs SET failures = 1")
    assert (job["failures"], (job["ready_at"] - ended_at).total_seconds()) == (100_000, 600)


@pytest.mark.parametrize("seconds", [0, -1, 1e300, float("nan")])
async def test_an_impossible_half_life_is_refused(stage, seconds):
    with pytest.raises(InvalidError, match="half_life"):
        await stage.apply(scheduler={"half_life": seconds})


async def test_a_process_that_its_agent_never_recorded_is_found_and_no_other(tmp_path):
    jobs = {}
    for name in ("lost", "neighbour"):
        (tmp_path / name).mkdir()
        jobs[name] = subprocess.Popen(["sleep", "60"], env=file_variables(tmp_path / name), process_group=0)
    await ProcessJanitor(tmp_path).remove("lost")
    assert await asyncio.to_thread(jobs["lost"].wait) == -SIGKILL
    jobs["neighbour"].terminate()
    assert await asyncio.to_thread(jobs["neighbour"].wait) != -SIGKILL


async def test_a_half_removed_folder_is_not_taken_for_a_job_with_no_result(tmp_path, monkeypatch):
    engine = ProcessEngine(tmp_path)
    sandbox = await engine.sandbox(
        "job", pb.Assign(spec={"command": ["true"]}), pb.Welcome(max_result_bytes=9)
    )
    await sandbox.create({})
    (tmp_path / "job" / OUTPUT_FOLDER / RESULT).write_text("1")
    monkeypatch.setattr(shutil, "rmtree", lambda folder, **_: (folder / OUTPUT_FOLDER / RESULT).unlink())
    await engine.janitor.remove("job")
    with pytest.raises(UnavailableError):
        await sandbox.outputs(running=False)
