"""An API replica in the test's own process, on a loopback port."""

import asyncio
from contextlib import asynccontextmanager

import httpx

from fairshare.listening import bind
from fairshare_api.main import serve_http
from fairshare_api.settings import ApiSettings
from fairshare_api.state import open_state

ADMIN_TOKEN = "admin-token-for-tests"
ECHO = {"image": "busybox", "command": ["true"]}


class Replica:
    def __init__(self, state, url):
        self.state, self.url, self.database = state, url, state.database
        self._transport = httpx.AsyncHTTPTransport(verify=False, limits=httpx.Limits(max_connections=200))
        self.admin = self.client(ADMIN_TOKEN)

    def client(self, key=None, tenant=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        if tenant:
            headers["Fairshare-Tenant"] = tenant
        return httpx.AsyncClient(base_url=self.url, headers=headers, transport=self._transport, timeout=60)

    async def tenant(self, name="acme", tier="gold", **plan):
        """Create a tenant and return a client that has its key."""
        (await self.admin.put(f"/v1/admin/tenants/{name}", json={"tier": tier, **plan})).raise_for_status()
        return self.client((await self.admin.post(f"/v1/admin/tenants/{name}/keys")).json()["key"])

    async def job_type(self, name="echo", **spec):
        (await self.admin.put(f"/v1/admin/job-types/{name}", json=ECHO | spec)).raise_for_status()

    async def sql(self, query, *arguments):
        async with self.database.connection() as connection:
            return await connection.fetch(query, *arguments)


@asynccontextmanager
async def running_replica(database_url, relay=False, **overrides):
    settings = ApiSettings(database_url=database_url, admin_token=ADMIN_TOKEN, relay=relay, **overrides)
    started, stopping = asyncio.Future(), asyncio.Event()

    async def serve():
        with bind("127.0.0.1:0", "FAIRSHARE_API_LISTEN") as listener:
            async with open_state(settings, stopping) as state:
                started.set_result(Replica(state, f"http://127.0.0.1:{listener.getsockname()[1]}"))
                await serve_http(state, listener)

    # In a task of its own, since a fixture is set up and torn down in different tasks.
    serving = asyncio.create_task(serve())
    await asyncio.wait([started, serving], return_when=asyncio.FIRST_COMPLETED)
    replica = started.result() if started.done() else serving.result()
    try:
        yield replica
    finally:
        await replica.admin.aclose()
        stopping.set()
        await serving
