"""The API as a process: starting, stopping, and Postgres going away."""

import asyncio
import signal
import socket

import httpx
import pytest

from fairshare.dev.postgres import Postgres
from fairshare.errors import SetupError
from fairshare.listening import bind
from fairshare.store.migrate import migrate
from tests.api.harness import ECHO, running_replica
from tests.api.running import JOB
from tests.support.waiting import eventually


async def test_probes_and_the_document_need_no_key(api):
    for path in ("/healthz", "/readyz", "/openapi.json"):
        assert (await api.client().get(path)).status_code == 200
    assert (await api.client().get("/nowhere")).json()["code"] == "not_found"
    assert (await api.client().get("/v1/jobs")).headers["www-authenticate"] == "Bearer"


def test_a_taken_port_and_a_bad_address_say_what_to_do():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(SetupError, match=r"in use.*API_LISTEN"),
    ):
        bind(f"127.0.0.1:{taken.getsockname()[1]}", "FAIRSHARE_API_LISTEN")
    with pytest.raises(SetupError, match="host:port"):
        bind("localhost", "FAIRSHARE_API_LISTEN")


async def test_sigterm_answers_the_requests_under_way_and_logs_no_secret(empty_system):
    service = empty_system.add_api()
    empty_system.wait_until_ready()
    empty_system.apply({"job_types": {"echo": ECHO}})
    key = empty_system.add_tenant("acme")
    job = empty_system.request("POST", "/v1/jobs", key=key, json=JOB | {"payload": "private"}).json()
    async with httpx.AsyncClient(base_url=service.url, headers={"Authorization": f"Bearer {key}"}) as client:
        sent = asyncio.Event()

        async def trace(step, _):
            if step == "http11.receive_response_headers.started":
                sent.set()

        path = f"/v1/jobs/{job['id']}"
        waiting = asyncio.create_task(client.get(f"{path}?wait=300", timeout=60, extensions={"trace": trace}))
        await sent.wait()
        await client.get(path, timeout=60)
        service.send_signal(signal.SIGTERM)
        assert (await waiting).json()["state"] == "queued"
    assert service.wait(60) == 0
    assert not any(
        text in service.output() for text in (key, empty_system.admin_token, "private", "Traceback")
    )


async def test_an_outage_is_a_503_and_the_api_recovers_unaided(tmp_path):
    with Postgres(tmp_path, settings={"fsync": "off"}) as postgres:
        await asyncio.to_thread(migrate, postgres.url)
        async with running_replica(postgres.url) as api:
            await api.job_type()
            acme = await api.tenant()
            await acme.post("/v1/jobs", json=JOB)
            await asyncio.to_thread(postgres.kill)
            calls = acme.post("/v1/jobs", json=JOB), acme.get("/v1/jobs"), acme.get("/readyz")
            for reply in await asyncio.gather(*calls):
                assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
                assert str(postgres.port) not in reply.text
            assert (await acme.get("/healthz")).status_code == 200
            await asyncio.to_thread(postgres.start)

            async def accepted():
                return (await acme.post("/v1/jobs", json=JOB)).status_code == 201

            await eventually(accepted)
            assert len((await acme.get("/v1/jobs")).json()["items"]) == 2
