"""How long calls other than submits take, through each interface."""

import asyncio
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from fairshare.client import AsyncClient


async def _samples_ms(call, count):
    samples = []
    for _ in range(count + count // 10):
        began = time.perf_counter()
        await call()
        samples.append((time.perf_counter() - began) * 1000)
    return samples[-count:]


async def call_times(queue, tenant):
    """Milliseconds by call, for a tenant with at least 50 ended and 50 waiting jobs."""

    async def ids(state):
        page = json.loads(await queue.call("GET", f"/v1/jobs?state={state}&limit=50", tenant))
        return itertools.cycle(job["id"] for job in page["items"])

    def command(*arguments):
        line = [Path(sys.executable).with_name("fairshare"), *arguments]
        return asyncio.to_thread(subprocess.run, line, env=variables, stdout=subprocess.DEVNULL, check=True)

    system, ended, waiting = queue.system, await ids("completed"), await ids("queued")
    key = system.add_key(tenant)
    variables = os.environ | {
        "FAIRSHARE_URL": system.url,
        "FAIRSHARE_API_KEY": key,
        "FAIRSHARE_ADMIN_TOKEN": system.admin_token,
    }
    doomed = iter(json.loads(await queue.submit_batch(tenant, 550))["job_ids"])
    rest = {
        "cancel": lambda: queue.call("POST", f"/v1/jobs/{next(doomed)}/cancel", tenant),
        "status": lambda: queue.call("GET", f"/v1/jobs/{next(ended)}", tenant),
        "attempts": lambda: queue.call("GET", f"/v1/jobs/{next(ended)}/attempts", tenant),
        "logs": lambda: queue.call("GET", f"/v1/jobs/{next(ended)}/logs", tenant),
        "list": lambda: queue.call("GET", "/v1/jobs?limit=20", tenant),
        "list by state": lambda: queue.call("GET", "/v1/jobs?state=completed&limit=20", tenant),
        "explain": lambda: queue.call("GET", f"/v1/jobs/{next(waiting)}/explain", tenant),
        "usage": lambda: queue.call("GET", "/v1/usage", tenant),
        "console: pool": lambda: queue.call("GET", "/v1/admin/overview?limit=10"),
        "console: jobs": lambda: queue.call("GET", "/v1/admin/jobs?state=queued&limit=20"),
        "console: tenants": lambda: queue.call("GET", "/v1/admin/tenants?limit=20"),
    }
    found = {
        f"{name}, p99 ms": statistics.quantiles(await _samples_ms(call, 500), n=100)[98]
        for name, call in rest.items()
    }
    async with AsyncClient(system.url, key) as client:
        others = {
            "client: get_job": (lambda: client.get_job(next(ended)), 100),
            "client: explain": (lambda: client.explain(next(waiting)), 100),
            "fairshare list": (lambda: command("list"), 5),
            "fairshare top": (lambda: command("top"), 5),
        }
        for name, (call, count) in others.items():
            found[f"{name}, median ms"] = statistics.median(await _samples_ms(call, count))
    return found
