"""A scripted dispatcher on a real gRPC server, and real agent processes to connect to it."""

import asyncio
import json
import os
import signal
import sys
import uuid
from dataclasses import dataclass, field

import aiodocker
import grpc
import pytest

from fairshare.config.policy import MIB
from fairshare.docker_engine import find_endpoint
from fairshare.protocol import GRPC_OPTIONS, METHOD, SERVICE
from fairshare.protocol import worker_pb2 as wire
from fairshare.protocol.frames import FrameQueue
from tests.support.waiting import eventually

RUNTIMES = ["process", pytest.param("docker", marks=pytest.mark.docker)]
LIMITS = {
    "heartbeat_interval_ms": 200,
    "self_kill_after_ms": 60_000,
    "cancel_grace_ms": 30_000,
    "max_result_bytes": 256 * 1024,
    "max_progress_bytes": 4 * 1024,
    "max_nesting": 64,
    "max_log_bytes": 4 * MIB,
}


@dataclass
class Job:
    """An assignment, and all that the agent has said of it."""

    assign: wire.Assign
    started: list = field(default_factory=list)
    heartbeats: list = field(default_factory=list)
    finished: list = field(default_factory=list)
    declined: list = field(default_factory=list)
    logs: list = field(default_factory=list)

    @property
    def key(self):
        return {"slot": self.assign.slot, "job": self.assign.job, "attempt": self.assign.attempt}

    @property
    def pieces(self):
        return dict(sorted((piece.offset, piece.data) for piece in self.logs))

    @property
    def output(self):
        return b"".join(self.pieces.values())

    async def printed(self, text):
        await eventually(lambda: text in self.output or self.finished)
        assert text in self.output, self.finished

    async def end(self):
        return (await eventually(lambda: self.finished))[0]


class Dispatcher:
    """Confirms every report of the kinds in `confirms`, and otherwise does what a test tells it."""

    def __init__(self, certs, image="none"):
        self.certs = certs
        self.image = image
        self.limits = dict(LIMITS)
        self.confirms = {"started", "heartbeats", "finished"}
        self.welcomes = True
        self.refusal = None
        self.hellos, self.frames, self.names = [], [], []
        self.credits = set()
        self.jobs = {}
        self._out = FrameQueue(wire.DispatcherFrame)

    async def __aenter__(self):
        self._server = grpc.aio.server(options=GRPC_OPTIONS)
        work = grpc.stream_stream_rpc_method_handler(
            self._work, wire.AgentFrame.FromString, wire.DispatcherFrame.SerializeToString
        )
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, {METHOD: work})])
        own = self.certs.dispatcher
        credentials = grpc.ssl_server_credentials(
            [(own.key.read_bytes(), own.cert.read_bytes())], self.certs.ca.read_bytes(), True
        )
        self.address = f"127.0.0.1:{self._server.add_secure_port('127.0.0.1:0', credentials)}"
        await self._server.start()
        return self

    async def __aexit__(self, *_):
        await self._server.stop(None)

    async def _work(self, _, context):
        self._ending = ending = asyncio.get_running_loop().create_future()
        hello = (await context.read()).hello
        self.credits.clear()
        self._out = out = FrameQueue(wire.DispatcherFrame)
        self.names.append(context.auth_context()["x509_common_name"][0].decode())
        self.hellos.append(hello)
        if self.refusal:
            await context.abort(*self.refusal)
        if self.welcomes:
            self.welcome()
        tasks = [asyncio.create_task(self._read(context)), asyncio.create_task(self._write(context, out))]
        try:
            code = await ending
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if code is not grpc.StatusCode.OK:
            await context.abort(code, "scripted")

    async def _write(self, context, out):
        while True:
            await context.write(await out.take())

    async def _read(self, context):
        while (frame := await context.read()) is not grpc.aio.EOF:
            self.frames.append(frame)
            for kind in ("logs", "declined", "started", "heartbeats", "finished"):
                for message in getattr(frame, kind):
                    if message.job in self.jobs:
                        getattr(self.jobs[message.job], kind).append(message)
                    if kind in self.confirms:
                        self.confirm(message)
            self.credits.update(frame.ready)

    def end_stream(self, code=grpc.StatusCode.UNAVAILABLE):
        self._ending.set_result(code)

    def welcome(self, **limits):
        self.limits |= limits
        self._out.open().welcome.CopyFrom(wire.Welcome(**self.limits))

    def confirm(self, report):
        self._out.open().confirmed.add(
            slot=report.slot, job=report.job, attempt=report.attempt, seq=report.seq
        )

    def cancel(self, job, grace_ms):
        self._out.open().cancels.add(**job.key, reason="user", grace_ms=grace_ms)

    def reject(self, job):
        self._out.open().rejected.add(**job.key)

    def make_job(self, slot, script="true", spec=None, **fields):
        defaults = {"image": self.image, "command": ["sh", "-c", script], "memory_bytes": 256 * MIB}
        assign = wire.Assign(
            slot=slot,
            job=str(uuid.uuid4()),
            attempt=7,
            tenant="acme",
            spec=wire.Spec(**defaults | {"millicpus": 1000} | (spec or {})),
            **{"timeout_ms": 150_000, "payload": b"{}"} | fields,
        )
        self.jobs[assign.job] = job = Job(assign)
        return job

    def send(self, job):
        self._out.open(len(job.assign.payload)).assigned.append(job.assign)
        return job

    async def assign(self, script="true", spec=None, **fields):
        await eventually(lambda: self.credits)
        return self.send(self.make_job(self.credits.pop(), script, spec, **fields))

    async def run(self, script, spec=None, **fields):
        job = await self.assign(script, spec, **fields)
        return job, await job.end()


def agent_variables(dispatcher, **settings):
    certs = dispatcher.certs
    defaults = {
        "dispatchers": dispatcher.address,
        "tls_ca": certs.ca,
        "agent_cert": certs.agent.cert,
        "agent_key": certs.agent.key,
        "agent_name": f"test-{uuid.uuid4().hex[:12]}",
        "slots": "sm=2",
        "pull": "never",
        "drain_seconds": 0,
        "poll_seconds": 0.2,
    }
    return defaults | settings


class AgentProcess:
    def __init__(self, dispatcher, folder, env=None, **settings):
        variables = agent_variables(dispatcher, **settings)
        self.name = variables["agent_name"]
        self.folder = folder
        self._log = folder / f"{uuid.uuid4().hex}.log"
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("FAIRSHARE_")}
        self._env |= {f"FAIRSHARE_{name.upper()}": str(value) for name, value in variables.items()}
        self._env |= {"TMPDIR": str(folder), "DOCKER_CONFIG": str(folder)}
        # The saved context is in the config folder that this hides.
        self._env |= {"DOCKER_HOST": find_endpoint().address} | (env or {})

    async def __aenter__(self):
        with self._log.open("wb") as log:
            self.process = await asyncio.create_subprocess_exec(
                sys.executable, "-m", "fairshare_agent.main", env=self._env, stderr=log
            )
        return self

    async def __aexit__(self, *_):
        if self.process.returncode is None:
            self.process.send_signal(signal.SIGCONT)
        # A second signal ends the drain.
        while self.process.returncode is None:
            self.process.terminate()
            await asyncio.wait([asyncio.create_task(self.process.wait())], timeout=0.5)
        print(self.output[-4_000:])
        assert "Traceback" not in self.output

    @property
    def output(self):
        return self._log.read_text()

    @property
    def homes(self):
        return list(self.folder.glob("fairshare-agent-*"))


async def container_of(job):
    """What Docker says of the job's container, or None."""
    async with aiodocker.Docker() as docker:
        labels = json.dumps({"label": [f"fairshare.job={job.assign.job}"]})
        found = await docker.containers.list(all=True, filters=labels)
        return await found[0].show() if found else None
