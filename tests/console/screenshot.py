"""Takes the README's picture of a real, busy system: `python -m tests.console.screenshot`."""

import contextlib
import random
import shutil
from pathlib import Path

from tests.console.browser import chromium, load, sign_in
from tests.support.systems import throwaway_system

PICTURE = Path(__file__).parents[2] / "docs/images/console.png"
WATCH_SECONDS = 100
WORKERS = {"rack-1": "sm=14,md=2", "rack-2": "sm=14,md=2", "rack-3": "sm=4,md=4"}
TENANTS = {
    "atlas": ("gold", 900),
    "birch": ("silver", 340),
    "cobalt": ("gold", 520),
    "dune": ("bronze", 2_400),
    "ember": ("silver", 260),
    "fjord": ("free", 75),
}
LATECOMER = ("helix", "diamond", 180)
SLEEP = {"image": "none", "command": ["sh", "-c", 'sleep "$(cat "$FAIRSHARE_PAYLOAD")"']}


def submit(system, tenant, tier, count):
    key, chance = system.add_tenant(tenant, tier), random.Random(tenant)
    for done in range(0, count, 1_000):
        kinds = chance.choices(["thumbnail", "transcode"], [4, 1], k=min(count - done, 1_000))
        jobs = [{"type": kind, "payload": chance.randint(5, 22)} for kind in kinds]
        system.request("POST", "/v1/batches", key=key, json={"jobs": jobs}).raise_for_status()


@contextlib.contextmanager
def busy_system():
    with throwaway_system() as system:
        system.apply({"job_types": {"thumbnail": SLEEP, "transcode": SLEEP | {"size": "md"}}})
        system.add_api()
        system.add_dispatcher()
        system.wait_until_ready()
        for tenant, (tier, count) in TENANTS.items():
            submit(system, tenant, tier, count)
        for name, slots in WORKERS.items():
            system.add_agent(slots, "process", name=name)
        system.wait_until_ready()
        yield system


def main():
    with busy_system() as system, chromium(shutil.which("chromium")) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 720}, device_scale_factor=1.5)
        load(page, f"{system.url}/console")
        sign_in(page, system.admin_token)
        page.wait_for_timeout(WATCH_SECONDS * 400)
        submit(system, *LATECOMER)
        page.wait_for_timeout(WATCH_SECONDS * 600)
        page.screenshot(path=PICTURE, full_page=True, animations="disabled")


if __name__ == "__main__":
    main()
