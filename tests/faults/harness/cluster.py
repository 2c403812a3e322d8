"""A whole system in which every connection passes through a link of its own."""

import asyncio
import contextlib
import secrets
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from fairshare.client import AsyncClient
from fairshare.dev.system import LocalSystem, Service
from fairshare.store.migrate import migrate
from tests.faults.harness import work
from tests.faults.harness.link import Link
from tests.faults.harness.replicas import Replicas
from tests.faults.harness.suppliers import running_suppliers

# The two seconds between self-kill and expiry are for a busy Docker engine to kill a container in.
QUICK_TIMERS = {
    "heartbeat_interval_seconds": 0.25,
    "self_kill_after_seconds": 3,
    "lease_timeout_seconds": 5,
    "assign_ack_timeout_seconds": 2,
    "cancel_grace_seconds": 0.5,
}
CAPS = {"one": 1, "three": 3, "bulk-a": 40, "bulk-b": 1_000, "slow": 1_000, "calls": 1_000}
CAPS |= {"supplied-a": 1_000, "supplied-b": 1_000}

_ROOT = Path(__file__).parents[3]


@dataclass
class Node:
    kind: str
    """api, dispatcher, reaper, or an agent's runtime."""
    service: Service
    links: list[Link]
    """To Postgres, or from an agent to each dispatcher."""
    record: Path | None = None

    def is_running_a_job(self):
        status = self.record.stat()
        return status.st_size > 0 and time.time() - status.st_mtime < 0.15


@dataclass
class Shape:
    agents: list[tuple[str, str]]
    """Each one's runtime (light, process, docker, or broken: it lacks the jobs' secret) and slots."""
    replicas: int = 2
    timers: dict = field(default_factory=dict)
    image: str = "none"
    standby: bool = False
    mutation: str = ""
    suppliers: bool = False
    """Adds the type `supplied`, whose image is in a registry and which has a `prepare_url`."""


class Cluster:
    def __init__(self, stack, system, postgres, shape):
        self._stack = stack
        self.system = system
        self.postgres = postgres
        self.shape = shape
        self.suppliers = None
        self.nodes = []
        self.keys = {}
        self.secret = secrets.token_hex(16)
        """In every payload, and in the agents' environment."""

    def of(self, *kinds):
        return [node for node in self.nodes if node.kind in kinds]

    def runs(self):
        return work.read_runs(node.record for node in self.nodes if node.record)

    def client(self, tenant, **options):
        """Through the load balancer. It is closed with the cluster."""
        client = AsyncClient(f"http://{self.balancer.address}", self.keys[tenant], **options)
        self._stack.push_async_callback(client.close)
        return client

    async def start(self):
        system, shape = self.system, self.shape
        job_type = {"image": shape.image, "command": work.COMMAND, "max_attempts": 100}
        job_type |= {"secret_env": [work.RECORD_VARIABLE, "JOB_SECRET"], "retry_backoff_seconds": 0}
        tenants = {name: {"tier": "gold", "max_running": cap} for name, cap in CAPS.items()}
        job_types = {"work": job_type}
        if shape.suppliers:
            self.suppliers = await self._stack.enter_async_context(running_suppliers(shape.image))
            # Light agents call no endpoint. They do not support `args`, so that keeps this type from them.
            job_types["supplied"] = job_type | self.suppliers.job_type | {"args": ["supplied"]}
        system.apply({"scheduler": shape.timers, "job_types": job_types, "tenants": tenants})
        system.env |= {"FAIRSHARE_PULL": "missing" if shape.suppliers else "never"}
        system.env |= {"FAIRSHARE_LOG_LEVEL": "debug", "MUTATION": shape.mutation}
        system.env["PYTHONPATH"] = ":".join(filter(None, [str(_ROOT), system.env.get("PYTHONPATH")]))
        for kind in ("api", "dispatcher", "reaper") * shape.replicas:
            await self._add_server(kind)
        for runtime, slots in shape.agents:
            await self._add_agent(runtime, slots)
        self.balancer = await self._link(*(api.port for api in system.apis))
        await asyncio.to_thread(system.wait_until_ready)
        self.keys = {name: await asyncio.to_thread(system.add_key, name) for name in CAPS}

    async def _link(self, *ports):
        return await self._stack.enter_async_context(Link(*ports))

    async def _add_server(self, kind):
        link = await self._link(self.postgres.primary.port)
        self.postgres.links.append(link)
        service = getattr(self.system, f"add_{kind}")(
            env={"FAIRSHARE_DATABASE_URL": self.postgres.url_through(link)},
            command=_launcher(kind) if self.shape.mutation else None,
        )
        self.nodes.append(Node(kind, service, [link]))

    async def _add_agent(self, runtime, slots):
        links = [await self._link(dispatcher.port) for dispatcher in self.system.dispatchers]
        record = self.system.directory / f"record-{len(self.system.agents) + 1}"
        record.touch()
        record.chmod(0o666)
        env = {"FAIRSHARE_DISPATCHERS": ",".join(link.address for link in links)}
        env |= {work.RECORD_VARIABLE: str(record)} | (
            {} if runtime == "broken" else {"JOB_SECRET": self.secret}
        )
        flag = "process" if runtime == "broken" else runtime
        service = self.system.add_agent(slots, flag, env=env, command=_launcher("agent"))
        self.nodes.append(Node(runtime, service, links, record))


def _launcher(service):
    return [sys.executable, "-P", "-m", "tests.faults.harness.launcher", service]


@contextlib.asynccontextmanager
async def running_cluster(directory, shape):
    async with contextlib.AsyncExitStack() as stack:
        postgres = await stack.enter_async_context(Replicas(directory))
        await asyncio.to_thread(migrate, postgres.primary.url)
        if shape.standby:
            await postgres.add_standby()
        system = LocalSystem(directory, postgres.primary.url)
        print(f"The services' logs are in {system.directory / 'logs'}")
        cluster = Cluster(stack, system, postgres, shape)
        try:
            await cluster.start()
            yield cluster
        finally:
            await asyncio.to_thread(system.stop)
