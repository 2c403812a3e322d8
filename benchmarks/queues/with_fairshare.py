"""Fairshare: the real API, dispatcher, reaper and agent, on default settings and over mutual TLS.

Only the container is replaced, since the peers run none.
"""

import asyncio
import json
import sys

import httptools

from benchmarks.queues.contender import TENANTS, Contender
from benchmarks.queues.work import JOURNAL_VARIABLE
from fairshare.dev.system import LocalSystem
from fairshare.store.migrate import migrate


class Connection(asyncio.Protocol):
    """One request at a time. A general HTTP client would cost more than the API that it measures."""

    def connection_made(self, transport):
        self.transport, self._parser = transport, httptools.HttpResponseParser(self)

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        self._reply.set_result((self._parser.get_status_code(), self._body))

    def request(self, data):
        self._body, self._reply = b"", asyncio.get_running_loop().create_future()
        self.transport.write(data)
        return self._reply


class Queue(Contender):
    drain_jobs = 25_000
    unfinished_sql = """
        SELECT (SELECT sum(submitted) FROM admissions)
            > (SELECT coalesce(sum(attempts), 0) FROM usage_totals WHERE outcome = 'completed')
    """

    async def install(self):
        await asyncio.to_thread(migrate, self.url)
        self.system = self.stack.enter_context(LocalSystem(self.folder, self.url))
        self.system.apply({"job_types": {"work": {"image": "none", "command": ["none"]}}})
        self.add_tenants(TENANTS)
        self.system.add_api()
        self.system.add_dispatcher()
        self.system.add_reaper()
        self.system.wait_until_ready()
        self._key = self.system.request("POST", "/v1/admin/app-keys").raise_for_status().json()["key"]
        self._idle = []

    def add_tenants(self, names, **plan):
        self.system.apply({"tenants": {name: {"tier": "gold", **plan} for name in names}})

    async def submit(self, tenant, tag=0, milliseconds=0):
        return await self.call("POST", "/v1/jobs", tenant, _job(tag, milliseconds))

    async def submit_batch(self, tenant, count, tag=0, milliseconds=0):
        jobs = ",".join([_job(tag, milliseconds)] * count)
        return await self.call("POST", "/v1/batches", tenant, f'{{"jobs":[{jobs}]}}')

    async def completed(self):
        return int(await self.sql.fetchval("SELECT coalesce(sum(attempts), 0) FROM usage_totals"))

    def start_workers(self, slots, *, for_latency=False, env=None):
        return self.system.add_agent(
            f"sm={slots}",
            env={JOURNAL_VARIABLE: str(self.journal), **(env or {})},
            command=[sys.executable, "-m", "benchmarks.queues.noop_agent"],
        )

    async def call(self, method, path, tenant=None, body=""):
        """As that tenant, or else as the operator. Returns the reply's body."""
        while self._idle and self._idle[-1].transport.is_closing():
            self._idle.pop()
        if self._idle:
            connection = self._idle.pop()
        else:
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_connection(Connection, "127.0.0.1", self.system.apis[0].port)
        caller = f"{self._key}\r\nfairshare-tenant: {tenant}" if tenant else self.system.admin_token
        status, reply = await connection.request(
            f"{method} {path} HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {caller}\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
        )
        self._idle.append(connection)
        if status >= 300:
            raise RuntimeError(f"{method} {path} gave {status}: {json.loads(reply)['detail']}")
        return reply


def _job(tag, milliseconds):
    return f'{{"type":"work","payload":[{tag},{milliseconds}]}}'
