"""Times the console's views on a small and a large system: `python -m benchmarks.console`."""

import argparse
import contextlib
import shutil
import statistics

import psutil

from tests.console.browser import chromium, go, load, sign_in
from tests.console.crowd import fill
from tests.support.processes import cpu_seconds
from tests.support.systems import throwaway_system
from tests.support.waiting import wait_until

SYSTEMS = {
    "small": {"tenants": 10, "jobs_each": 100, "agents": 2, "slots_each": 20},
    "large": {"tenants": 10_000, "jobs_each": 5, "agents": 10, "slots_each": 1_000},
}
VISITS = 5
ROUNDS_FOR_MEMORY = 10


@contextlib.contextmanager
def busy_system(size):
    with throwaway_system() as system:
        system.add_api()
        fill(system, **size)
        slots = size["agents"] * size["slots_each"]
        wait_until(lambda: get(system, "overview")["groups"][0]["running"] == slots, 300, 1)
        yield system
        for agent in system.agents:
            agent.kill()


def get(system, path):
    return system.request("GET", f"/v1/admin/{path}").raise_for_status().json()


def views_of(system):
    return {
        "Pool": "",
        "Tenants with work": "tenants",
        "All tenants": "tenants?all=1",
        "A tenant": "tenants/t00004",
        "Jobs": "jobs",
        "A queued job": f"jobs/{get(system, 'jobs?state=queued&limit=1')['items'][0]['id']}",
        "Workers": "workers",
        "A worker": "workers/1",
    }


class Meter:
    def __init__(self, page, system):
        self._page, self._api = page, psutil.Process(system.apis[0].pid)
        self._tools = page.context.new_cdp_session(page)
        self._tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def _metric(self, name):
        return next(
            m["value"] for m in self._tools.send("Performance.getMetrics")["metrics"] if m["name"] == name
        )

    def visit(self, view):
        """Milliseconds until it is drawn, of the page's CPU, and of the API's."""
        go(self._page, "types")
        page_seconds, api_seconds = self._metric("TaskDuration"), cpu_seconds(self._api)
        drawn_ms = go(self._page, view)
        page_ms = (self._metric("TaskDuration") - page_seconds) * 1_000
        return drawn_ms, page_ms, (cpu_seconds(self._api) - api_seconds) * 1_000

    def memory(self):
        go(self._page, "types")
        self._tools.send("HeapProfiler.collectGarbage")
        return f"{self._metric('JSHeapUsedSize') / 1e6:.1f} MB, {self._metric('Nodes'):.0f} nodes"


def measure(browser, system, with_memory):
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    load(page, f"{system.url}/console")
    sign_in(page, system.admin_token)
    page.wait_for_selector(".view")
    meter, views = Meter(page, system), views_of(system)
    print(f"{'median ms':20}{'drawn':>8}{'page CPU':>10}{'API CPU':>10}")
    for name, view in views.items():
        drawn, page_cpu, api_cpu = map(
            statistics.median, zip(*(meter.visit(view) for _ in range(VISITS)), strict=True)
        )
        print(f"{name:20}{drawn:8.0f}{page_cpu:10.0f}{api_cpu:10.0f}", flush=True)
    for _ in range(3 if with_memory else 0):
        for view in [*views.values()] * ROUNDS_FOR_MEMORY:
            go(page, view)
        print(f"after {ROUNDS_FOR_MEMORY * len(views)} more views: {meter.memory()}", flush=True)
    page.close()


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    for name in flags.parse_args().systems:
        print(name, SYSTEMS[name], flush=True)
        with busy_system(SYSTEMS[name]) as system, chromium(shutil.which("chromium")) as browser:
            measure(browser, system, with_memory=name == "small")


if __name__ == "__main__":
    main()
