"""A real API process past its limits: it refuses, stays small, and goes on serving others."""

import asyncio
import contextlib
import time
from collections import Counter
from pathlib import Path

import aiohttp
import pytest

from fairshare.dev.process import HOST

MIB = 2**20


@pytest.fixture
def api(empty_system):
    api = empty_system.add_api(env={"FAIRSHARE_API_REQUESTS_PER_SECOND": "200"})
    empty_system.wait_until_ready()
    empty_system.apply({"job_types": {"work": {"image": "none", "command": ["true"]}}})
    api.keys = {name: empty_system.add_tenant(name, max_queued=10**6) for name in ("noisy", "quiet")}
    return api


def peak_mib(service):
    status = Path(f"/proc/{service.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


async def pour(api, head, piece, pieces):
    """Send a request that goes on and on. Returns how many pieces were taken, and the reply's status."""
    reader, writer = await asyncio.open_connection(HOST, api.port)
    reply, taken = asyncio.create_task(reader.readline()), 0
    with contextlib.suppress(ConnectionError), contextlib.closing(writer):
        writer.write(head.encode())
        while taken < pieces and not reply.done():
            writer.write(piece)
            await writer.drain()
            await asyncio.sleep(0)
            taken += 1
        await asyncio.wait([reply], timeout=5)
    await asyncio.wait([reply])
    return taken, None if reply.exception() else int((reply.result().split()[1:] or [0])[0]) or None


@pytest.mark.parametrize(
    ("head", "piece"),
    [
        ("GET /", b"a" * MIB),
        ("GET / HTTP/1.1\r\nA: ", b"a" * MIB),
        ("GET / HTTP/1.1\r\n", b"A: b\r\n" * (MIB // 6)),
    ],
    ids=["target", "one header", "many headers"],
)
async def test_an_endless_request_head_is_cut_off_without_a_key(api, head, piece):
    taken, status = await pour(api, head, piece, 64)
    assert taken < 32
    assert status in (431, None)


@pytest.mark.soak
async def test_floods_are_refused_in_bounded_memory_and_leave_another_tenant_alone(api):
    before, statuses, waits = peak_mib(api), Counter(), []
    head = f"POST /v1/jobs HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer {api.keys['noisy']}\r\n"
    start = b'{"type": "work", "payload": '
    bodies = {
        "small": start + b"1}",
        "deep": start + b"[" * 100_000 + b"]" * 100_000 + b"}",
        "wide": start + b"[" + b"[]," * 5_000_000 + b"1]}",
    }
    async with aiohttp.ClientSession(api.url, connector=aiohttp.TCPConnector(limit=0)) as http:

        async def post(key, body):
            with contextlib.suppress(aiohttp.ClientError):
                async with http.post("/v1/jobs", data=body, headers={"Authorization": f"Bearer {key}"}) as r:
                    return r.status

        async def flood(kind, key):
            while time.monotonic() < until:
                statuses[kind, await post(key, bodies.get(kind, b"{}"))] += 1

        async def call_quietly():
            while (started := time.monotonic()) < until:
                statuses["quiet", await post(api.keys["quiet"], bodies["small"])] += 1
                waits.append(time.monotonic() - started)
                await asyncio.sleep(0.05)

        assert await post(api.keys["noisy"], bodies["deep"]) in (413, 422)
        assert await post(api.keys["noisy"], bodies["wide"]) == 413
        assert (await pour(api, f"{head}Content-Length: {2**40}\r\n\r\n", b" " * MIB, 1_000))[1] == 413
        chunk = b"100000\r\n" + b" " * MIB + b"\r\n"
        assert (await pour(api, f"{head}Transfer-Encoding: chunked\r\n\r\n", chunk, 1_000))[1] in (413, 429)
        until = time.monotonic() + 20
        floods = [flood(kind, api.keys["noisy"]) for kind in ["small"] * 200 + ["deep"] * 10 + ["wide"] * 4]
        await asyncio.gather(call_quietly(), *floods, *(flood("bad key", f"key-{n}") for n in range(50)))
    waits.sort()
    print(f"\n{dict(statuses)}\nPeak memory rose from {before} to {peak_mib(api)} MiB")
    print(f"The quiet tenant waited {waits[len(waits) // 2]:.3f} s (median), {waits[-1]:.3f} s (worst)")
    assert {status for kind, status in statuses if kind == "quiet"} == {201}
    assert statuses["small", 429] > 0
    assert not [key for key in statuses if key[1] and key[1] >= 500]
    assert peak_mib(api) - before < 200
