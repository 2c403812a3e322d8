"""The console on a system with nothing in it, and on one with 10,000 tenants."""

import pytest
from playwright.sync_api import expect

from tests.console.crowd import fill


@pytest.fixture
def system(empty_system):
    empty_system.add_api().wait_until(empty_system.apis[0].is_ready)
    return empty_system


def test_an_empty_system_says_what_to_do_next(console):
    console.open()
    expect(console.card("Slots")).to_contain_text("No worker is connected")
    for view, words in {
        "tenants": "All quiet",
        "tenants?all=1": "No tenants yet",
        "jobs": "No jobs yet",
        "workers": "fairshare-agent",
        "types": "No job types yet",
        "": "All quiet",
    }.items():
        console.go(view)
        expect(console.main).to_contain_text(words)
        expect(console.main).not_to_contain_text("NaN")


def test_ten_thousand_tenants_make_small_pages_and_each_can_be_found(console, system):
    page = console.page
    fill(system, tenants=10_000, jobs_each=1, agents=1, slots_each=600)
    try:
        console.open("workers")
        expect(console.row(system.agents[0].name).get_by_role("cell", name="600", exact=True)).to_be_visible()
        for view, words in {
            "": "600 slots, 2 to a square",
            "tenants?page=20": "the 1,000 busiest of 10,000 tenants",
            "tenants?all=1": "t00049",
            "jobs": "Older",
            "workers/1?page=12": "Page 12 of 12",
        }.items():
            console.go(view)
            expect(console.main).to_contain_text(words)
            assert console.main.locator("*").count() < 2_000, view

        console.go("tenants")
        first = console.row(console.main.locator(".tenant").first.text_content())
        # However long the API keeps its picture of so large a pool, the row must not wait for the next.
        kept = system.request("GET", "/v1/admin/overview?limit=1000").json()
        page.route("**/overview*", lambda route: route.fulfill(json=kept))
        console.press("Pause", first)
        expect(first).to_contain_text("paused")

        page.get_by_label("Name begins with").fill("t099")
        page.keyboard.press("Enter")
        expect(console.row("t099")).to_have_count(50)
        page.get_by_role("link", name="Next").click()
        page.get_by_role("link", name="t09999").click()
        expect(console.main.locator(".figures")).to_contain_text("of 32 allowed")
    finally:
        system.agents[0].kill()
