"""What can come between a service and Postgres: dropped connections, a stuck lock holder, a pooler."""

import asyncio
import contextlib
import itertools
import os
from urllib.parse import urlsplit

import pytest

from fairshare.dev.postgres_binaries import unprivileged_user
from fairshare.dev.process import HOST, Process, free_port, is_listening
from fairshare.errors import FairshareError, SetupError
from fairshare.store.database import Database
from fairshare.store.migrate import migrate
from fairshare.store.notifications import Channel
from fairshare.store.rounds.expiry import expire
from tests.faults.harness import moments
from tests.faults.harness.link import Link
from tests.support.requirements import require_program
from tests.support.waiting import eventually


def through(url, port):
    parts = urlsplit(url)
    return parts._replace(netloc=f"{parts.netloc.rpartition('@')[0]}@{HOST}:{port}").geturl()


@pytest.fixture
async def link(database_url):
    if urlsplit(database_url).hostname not in (HOST, "localhost"):
        pytest.skip("links reach only a Postgres on loopback")
    async with Link(urlsplit(database_url).port or 5432) as link:
        yield link


@pytest.mark.parametrize("harm", ["abort", "drop"])
async def test_polling_covers_for_a_lost_listen_connection_until_it_is_back(link, stage, harm):
    async def listener():
        """The connection on which the next notification reaches the dispatcher."""
        found = []
        trap = asyncio.create_task(link.trap(lambda _, reply: Channel.WORK.encode() in reply, found.append))
        while not trap.done():
            await stage.rows(f"NOTIFY {Channel.WORK}")
            await asyncio.wait([trap], timeout=0.1)
        return found[0]

    stage.database_url = through(stage.database_url, link.port)
    await stage.add_dispatcher()
    agent = await stage.agent(dispatcher=1)
    await agent.send(ready=[0])
    await agent.sync()

    lost = await listener()
    getattr(lost, harm)()
    job_id = await stage.submit()
    assert (await agent.receive("assigned")).job == job_id
    assert await listener() is not lost


@pytest.mark.parametrize("moment", [moments.on_taking_the_lock, moments.in_a_statement])
async def test_a_holder_of_the_lock_that_falls_silent_loses_it(link, stage, moment):
    agent = await stage.agent()
    async with (
        Database.open(through(stage.database_url, link.port)) as silent,
        silent.session() as connection,
    ):
        with contextlib.ExitStack() as partition:
            round_ = asyncio.create_task(expire(connection, 1))
            await link.trap(moment, lambda _: partition.enter_context(link.partitioned()))
            job_id = await stage.submit()
            assert (await agent.take()).job == job_id
            round_.cancel()


async def test_a_task_that_waits_for_a_silent_server_can_be_cancelled(link, database_url):
    """A service's loops outlive outages, so one that took its cancellation for an outage would never end."""

    async def query():
        async with database.connection() as connection:
            await connection.fetch("SELECT 'hello'")

    async with Database.open(through(database_url, link.port)) as database:
        with contextlib.ExitStack() as partition:
            task = asyncio.create_task(query())
            await link.trap(
                lambda _, reply: b"hello" in reply, lambda _: partition.enter_context(link.partitioned())
            )
            task.cancel()
            await asyncio.wait([task])
        assert task.cancelled()


async def test_an_outage_at_any_step_of_a_start_is_reported_as_one(link, database_url):
    async def start():
        async with Database.open(through(database_url, link.port)) as database, database.connection():
            pass

    for step in itertools.count():
        replies, failure = itertools.count(-step), None
        trap = asyncio.create_task(link.trap(lambda *_, n=replies: next(n) == 0, lambda _: link.cut()))
        try:
            await start()
        except FairshareError as error:
            failure = str(error)
        trap.cancel()
        await asyncio.wait([trap])
        if failure is None:
            break
        assert failure.startswith(("Postgres is unavailable", "cannot connect to Postgres"))
    assert step > 10


async def _open(url):
    async with Database.open(url):
        pass


async def _migrate(url):
    await asyncio.to_thread(migrate, url)


@pytest.mark.parametrize(("start", "request_"), [(_open, b"LISTEN"), (_migrate, b"advisory")])
async def test_a_start_gives_up_on_a_silent_server(link, database_url, monkeypatch, start, request_):
    monkeypatch.setattr("fairshare.store.database.REPLY_TIMEOUT_SECONDS", 2)
    with contextlib.ExitStack() as partition:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(
                link.trap(
                    lambda connection, _: request_ in connection.request,
                    lambda _: partition.enter_context(link.partitioned()),
                )
            )
            with pytest.raises(FairshareError, match="no answer"):
                await asyncio.wait_for(start(through(database_url, link.port)), 30)


@pytest.mark.parametrize("mode", ["transaction", "session"])
async def test_pgbouncer_works_in_session_mode_and_is_refused_in_the_other(stage, tmp_path, mode):
    url, port = urlsplit(stage.database_url), free_port()
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={url.hostname} port={url.port} user={url.username} password={url.password}\n"
        f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = any\npool_mode = {mode}\n"
    )
    command = [require_program("pgbouncer"), str(tmp_path / "pgbouncer.ini")]
    command += [f"--user={user}" for user in [unprivileged_user()] if user]
    pooler = Process("pgbouncer", command, tmp_path / "log", dict(os.environ))
    pooler.spawn()
    stage._stack.callback(pooler.kill)
    await eventually(lambda: is_listening(port))

    stage.database_url = through(stage.database_url, port)
    if mode == "transaction":
        with pytest.raises(SetupError, match="PgBouncer in transaction mode"):
            await _open(stage.database_url)
    else:
        await stage.add_dispatcher()
        job_id = await stage.submit()
        await (await stage.agent(dispatcher=1)).run()
        assert await stage.standing(job_id) == ("completed", 1, 0)
