import asyncio
import itertools
from collections import defaultdict

import grpc

from fairshare.apply import apply
from fairshare.certs import DISPATCHER_NAME
from fairshare.dev.process import free_port
from fairshare.protocol import GRPC_OPTIONS, METHOD, SERVICE
from fairshare.protocol import worker_pb2 as pb
from fairshare.store.rounds.cancel import cancel_jobs
from fairshare.store.rounds.expiry import expire
from fairshare_dispatcher.main import DispatcherSettings, serve
from tests.support.jobs import submit
from tests.support.waiting import TIMEOUT_SECONDS, eventually

_numbers = itertools.count(1)


class Stage:
    def __init__(self, stack, database, database_url, certs):
        self._stack = stack
        self.database = database
        self.database_url = database_url
        self.certs = certs
        self.addresses = []
        self.agents = []

    async def add_dispatcher(self):
        address = f"127.0.0.1:{free_port()}"
        settings = DispatcherSettings(
            database_url=self.database_url,
            dispatcher_listen=address,
            tls_ca=self.certs.ca,
            dispatcher_cert=self.certs.dispatcher.cert,
            dispatcher_key=self.certs.dispatcher.key,
        )
        stopping = asyncio.Event()
        task = asyncio.create_task(serve(settings, stopping))

        async def stop():
            stopping.set()
            await task

        self._stack.push_async_callback(stop)
        self.addresses.append(address)
        return address

    def new_agent(self, *sizes, name=None, host="here", features=()):
        agent = PlayedAgent(self, name or f"agent-{next(_numbers)}", sizes or ("sm",), host, features)
        self.agents.append(agent)
        return agent

    async def agent(self, *sizes, dispatcher=0, **options):
        agent = self.new_agent(*sizes, **options)
        await agent.connect(dispatcher=dispatcher)
        return agent

    async def apply(self, **changes):
        await apply(self.database_url, changes)

    async def submit(self, tenant="acme", count=None, **fields):
        ids = await submit(self.database, tenant, count or 1, **{"type": "work", **fields})
        return ids if count else ids[0]

    async def assigned(self, **fields):
        agent = await self.agent()
        await self.submit(**fields)
        return agent, await agent.take()

    async def running(self, **fields):
        agent, work = await self.assigned(**fields)
        assert await agent.start(work)
        return agent, work

    async def cancel(self, *job_ids):
        async with self.database.connection() as connection:
            await cancel_jobs(connection, job_ids)

    async def reap(self):
        async with self.database.connection() as connection:
            return await expire(connection, 1_000)

    async def age(self, work, seconds, *columns):
        """Move a lease's times into the past, as if that long had gone by, and tell the dispatchers."""
        moves = ", ".join(f"{column} = {column} - $2 * interval '1 second'" for column in columns)
        await self.rows(
            f"""
            WITH lock AS (SELECT FROM scheduler_state FOR UPDATE),
            aged AS (UPDATE slots SET {moves} FROM lock WHERE job_id = $1 RETURNING slots.id)
            INSERT INTO changes (body) SELECT json_build_object('slots', json_agg(id)) FROM aged
            """,
            work.job,
            seconds,
        )

    async def lapse(self, work):
        """The lease has just ended."""
        sql = "SELECT extract(epoch FROM expires_at - now())::float8 + 0.01 FROM slots WHERE job_id = $1"
        await self.age(work, *await self.column(sql, work.job), "expires_at")

    async def rows(self, sql, *arguments):
        async with self.database.connection() as connection:
            return [dict(row) for row in await connection.fetch(sql, *arguments)]

    async def column(self, sql, *arguments):
        return [next(iter(row.values())) for row in await self.rows(sql, *arguments)]

    async def job(self, job_id):
        return (await self.rows("SELECT * FROM jobs WHERE id = $1", job_id))[0]

    async def lease(self, work):
        return (await self.rows("SELECT * FROM slots WHERE job_id = $1", work.job))[0]

    async def standing(self, job_id):
        job = await self.job(job_id)
        return job["state"], job["attempt"], job["failures"]

    async def comes_to(self, job_id, *standing):
        async def reached():
            assert await self.standing(job_id) == standing
            return True

        await eventually(reached)

    async def events(self, job_id):
        types = await self.column("SELECT type FROM events WHERE subject_id = $1 ORDER BY id", job_id)
        return [event.removeprefix("job.") for event in types]

    async def outcomes(self, job_id):
        return await self.column("SELECT outcome FROM attempts WHERE job_id = $1 ORDER BY attempt", job_id)

    async def snapshot(self):
        """All that a stale or repeated event must leave as it is."""
        tables = ("jobs", "attempts", "events", "usage_totals", "accounts", "queue")
        return [await self.rows(f"SELECT t::text FROM {table} t ORDER BY 1") for table in tables]


class PlayedAgent:
    """Sends only what the test tells it to. `work` is the Assign that a report is about."""

    def __init__(self, stage, name, sizes, host, features):
        self._stage = stage
        self.name = name
        self.sizes = sizes
        self.host = host
        self.features = features
        self.instance = f"process-{next(_numbers)}"
        self.call = None

    async def connect(self, *held, dispatcher=0, seq=None):
        """Returns the Welcome, or raises the refusal."""
        certs = self._stage.certs
        credentials = grpc.ssl_channel_credentials(
            certs.ca.read_bytes(), certs.agent.key.read_bytes(), certs.agent.cert.read_bytes()
        )
        options = [
            *GRPC_OPTIONS,
            ("grpc.ssl_target_name_override", DISPATCHER_NAME),
            ("grpc.initial_reconnect_backoff_ms", 100),
        ]
        self._channel = grpc.aio.secure_channel(self._stage.addresses[dispatcher], credentials, options)
        self.call = self._channel.stream_stream(
            f"/{SERVICE}/{METHOD}", pb.AgentFrame.SerializeToString, pb.DispatcherFrame.FromString
        )(wait_for_ready=True)
        self.inbox = defaultdict(list)
        attempts = [pb.Attempt(**_about(work)) for work in held]
        await self.send(
            hello=pb.Hello(
                agent=self.name,
                instance=self.instance,
                host=self.host,
                seq=seq or next(_numbers),
                slot_sizes=self.sizes,
                attempts=attempts,
                features=self.features,
            )
        )
        return await self.receive("welcome")

    async def disconnect(self):
        if self.call:
            await self._channel.close()

    async def send(self, **messages):
        await self.call.write(pb.AgentFrame(**messages))

    async def receive(self, kind):
        while not self.inbox[kind]:
            await self._read()
        return self.inbox[kind].pop(0)

    async def take(self, slot=0):
        await self.send(ready=[slot])
        return await self.receive("assigned")

    async def start(self, work, **fields):
        return await self._report("started", pb.Started(**_about(work), **fields))

    async def heartbeat(self, work, **fields):
        return await self._report("heartbeats", pb.Heartbeat(**_about(work), **fields))

    async def finish(self, work, outcome=pb.OUTCOME_COMPLETED, **fields):
        return await self._report("finished", pb.Finished(**_about(work), outcome=outcome, **fields))

    async def decline(self, work):
        await self.send(declined=[pb.Decline(**_about(work))])
        await self.sync()

    async def run(self, slot=0):
        work = await self.take(slot)
        assert await self.start(work)
        assert await self.finish(work)
        return work

    async def sync(self):
        """Returns once a round has applied everything sent so far."""
        assert not await self.start(pb.Assign(slot=2**20, job="none"))

    async def _report(self, kind, report):
        """True if it was confirmed, False if it was rejected."""
        report.seq = next(_numbers)
        await self.send(**{kind: [report]})
        while True:
            if any(answer.seq == report.seq for answer in self.inbox["confirmed"]):
                return True
            for answer in self.inbox["rejected"]:
                if _about(answer) == _about(report):
                    self.inbox["rejected"].remove(answer)
                    return False
            await self._read()

    async def _read(self):
        frame = await asyncio.wait_for(self.call.read(), TIMEOUT_SECONDS)
        for field, value in frame.ListFields():
            self.inbox[field.name] += [value] if field.name == "welcome" else value


def _about(work):
    return {"slot": work.slot, "job": work.job, "attempt": work.attempt}
