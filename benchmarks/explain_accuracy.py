"""Compares `explain`'s estimates with real waits, on a whole local system under steady load.

    python -m benchmarks.explain_accuracy [--seconds 90] [--seed 1]

Jobs sleep for their tenant's usual time, give or take half, and declare no estimate. Each is explained
once, just after its submit. Those from the first fifth of the run, while estimates are being learned,
are left out, and so are those that had already started.
"""

import argparse
import asyncio
import random
import time
from dataclasses import dataclass, field
from datetime import datetime
from statistics import median

import httpx

from fairshare.dev.system import LocalSystem
from tests.support.systems import throwaway_system

SLOTS = 8
NAP = {
    "image": "none",
    "command": ["sh", "-c", 'read -r seconds < "$FAIRSHARE_PAYLOAD"; exec sleep "$seconds"'],
}


@dataclass
class Tenant:
    """It keeps `outstanding` jobs in the system, and sends a new one as each ends."""

    name: str
    tier: str
    job_seconds: float
    outstanding: int
    ratios: list[float] = field(default_factory=list)
    waits_seconds: list[float] = field(default_factory=list)


TENANTS = [
    Tenant("deep", "gold", 1, 30),
    Tenant("short", "silver", 0.5, 12),
    Tenant("long", "gold", 3, 8),
    Tenant("capped", "free", 1, 6),
    Tenant("light", "bronze", 1, 3),
]


async def keep_one_job_going(client: httpx.AsyncClient, tenant: Tenant, start: float, seconds: float) -> None:
    while (elapsed := time.monotonic() - start) < seconds:
        nap = round(tenant.job_seconds * random.uniform(0.5, 1.5), 3)
        job = (await client.post("/v1/jobs", json={"type": "nap", "payload": nap})).raise_for_status().json()
        told = (await client.get(f"/v1/jobs/{job['id']}/explain")).raise_for_status().json()
        ended = (await client.get(f"/v1/jobs/{job['id']}?wait=300")).raise_for_status().json()
        if told["estimated_start"] and elapsed > seconds / 5 and time.monotonic() - start < seconds:
            created, estimated, started = map(
                datetime.fromisoformat, (job["created_at"], told["estimated_start"], ended["started_at"])
            )
            tenant.ratios.append((estimated - created) / (started - created))
            tenant.waits_seconds.append((started - created).total_seconds())


async def load(system: LocalSystem, seconds: float) -> None:
    keys = {tenant.name: system.add_tenant(tenant.name, tenant.tier) for tenant in TENANTS}
    start = time.monotonic()

    async def run(tenant: Tenant) -> None:
        headers = {"Authorization": f"Bearer {keys[tenant.name]}"}
        async with httpx.AsyncClient(base_url=system.url, headers=headers, timeout=310) as client:
            await asyncio.gather(
                *(keep_one_job_going(client, tenant, start, seconds) for _ in range(tenant.outstanding))
            )

    await asyncio.gather(*map(run, TENANTS))


def report(name: str, ratios: list[float], waits_seconds: list[float]) -> None:
    if ratios:
        within = sum(0.5 <= ratio <= 2 for ratio in ratios) / len(ratios)
        print(f"{name:8}{len(ratios):6}{median(waits_seconds):14.1f}{median(ratios):17.2f}{within:12.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    random.seed(options.seed)
    with throwaway_system() as system:
        system.apply({"job_types": {"nap": NAP}})
        system.add_api()
        system.add_dispatcher()
        system.add_agent(f"sm={SLOTS}", "process")
        system.wait_until_ready()
        asyncio.run(load(system, options.seconds))
    print("tenant    jobs  median wait s  estimate / real   within 2x")
    for tenant in TENANTS:
        report(tenant.name, tenant.ratios, tenant.waits_seconds)
    report("all", [r for t in TENANTS for r in t.ratios], [w for t in TENANTS for w in t.waits_seconds])


if __name__ == "__main__":
    main()
