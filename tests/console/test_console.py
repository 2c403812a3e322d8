"""The console in a browser, on one system whose tests each have tenants of their own."""

import itertools
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.console.browser import sign_in
from tests.support.databases import new_database
from tests.support.systems import bare_system, start_services
from tests.support.waiting import wait_until

MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>&amp;</pre>'
TOMORROW = datetime.now(UTC) + timedelta(days=1)
SCRIPTS = {
    "echo": 'cat "$FAIRSHARE_PAYLOAD" > "$FAIRSHARE_RESULT"',
    "fail": 'echo "try $FAIRSHARE_ATTEMPT"; exit 3',
    "shout": r'printf "\033[31m%s\033[0m\n" "$TEXT"; cat "$FAIRSHARE_PAYLOAD" > "$FAIRSHARE_RESULT"',
    "gated": 'echo first; until [ -e "$GATES/$FAIRSHARE_JOB_ID" ]; do sleep 0.1; done; echo second',
    "flood": "seq 200000",
    "complain": 'cat "$FAIRSHARE_PAYLOAD" > "$FAIRSHARE_ERROR"; exit 1',
}
_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def system(browser, tmp_path_factory, postgres_url, template_url):
    with (
        new_database(postgres_url, template_url) as url,
        bare_system(tmp_path_factory.mktemp("system"), url) as system,
    ):
        env = {"TEXT": MARKUP, "GATES": str(system.directory)}
        shared = {"image": "none", "env": env, "max_attempts": 2, "retry_backoff_seconds": 0}
        types = {name: shared | {"command": ["sh", "-c", script]} for name, script in SCRIPTS.items()}
        types["missing"] = shared | {"command": [MARKUP]}
        system.apply({"job_types": types})
        yield start_services(system, "sm=4")


class Tenant:
    def __init__(self, system):
        self._system = system
        self.name = f"team-{next(_numbers):02}@example"
        self.key = system.add_tenant(self.name)

    def call(self, method, path, **options):
        return self._system.request(method, f"/v1/{path}", key=self.key, **options).raise_for_status().json()

    def submit(self, type, **fields):
        return self.call("POST", "jobs", json={"type": type, **fields})["id"]

    def submit_for_later(self, count, **fields):
        jobs = [{"type": "echo", "run_at": TOMORROW.isoformat(), **fields}] * count
        return self.call("POST", "batches", json={"jobs": jobs})["job_ids"]

    def state(self, job_id):
        return self.call("GET", f"jobs/{job_id}")["state"]

    def run(self, type, **fields):
        return self.call("GET", f"jobs/{self.submit(type, **fields)}?wait=25")["id"]


@pytest.fixture
def new_tenant(system):
    made = []
    yield lambda: made.append(Tenant(system)) or made[-1]
    for tenant in made:
        tenant.call("POST", "jobs/cancel?all=true")


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


def test_only_the_admin_token_signs_in_and_a_link_survives_the_login(console, system, tenant):
    page = console.page
    console.load("types")
    for wrong in ("wröng", tenant.key):
        page.locator("#refusal").evaluate("element => element.textContent = ''")
        sign_in(page, wrong)
        expect(page.get_by_role("alert")).to_have_text("That is not the admin token.")
    sign_in(page, f" {system.admin_token} ")
    expect(console.row("echo")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0

    console.load("workers")
    expect(console.row(system.agents[0].name)).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Admin token")).to_have_value("")
    expect(console.main).to_be_empty()
    assert page.evaluate("sessionStorage.length") == 0
    assert system.admin_token not in system.apis[0].output()


def test_a_remembered_token_that_stops_working_is_forgotten(console, system):
    page = console.page
    console.load()
    page.get_by_label("Stay signed in").check()
    sign_in(page, system.admin_token)
    expect(console.card("Slots")).to_be_visible()
    page.evaluate("localStorage.setItem(localStorage.key(0), 'rotated')")
    expect(page.get_by_role("alert")).to_contain_text("revoked")
    assert page.evaluate("localStorage.length") == 0


def test_slots_take_their_tenants_colours_and_lead_to_their_jobs(console, new_tenant):
    large, small = new_tenant(), new_tenant()
    console.open()
    job = small.submit("gated")
    for _ in range(3):
        large.submit("gated")
    expect(console.card("Slots").locator("[data-state=running]")).to_have_count(4)
    expect(console.row(large.name)).to_contain_text("75%")

    colour = "(element, part) => getComputedStyle(element, part).backgroundColor"
    tiles = [console.card("Slots").get_by_role("link", name=t.name).first for t in (large, small)]
    dots = [console.row(t.name).locator(".tenant").evaluate(colour, "::before") for t in (large, small)]
    assert [tile.evaluate(colour) for tile in tiles] == dots
    assert dots[0] != dots[1]
    tiles[1].click()
    expect(console.main.locator(".heading")).to_contain_text(job)


def test_markup_in_labels_logs_results_and_errors_is_shown_as_text(console, tenant):
    labels = {"<i>name": MARKUP}
    shouted = tenant.run("shout", labels=labels, payload={MARKUP: MARKUP})
    broken = tenant.run("complain", labels=labels, payload={"message": f"No: {MARKUP}", "code": "<i>code"})
    error = tenant.call("GET", f"jobs/{broken}")["error"]
    assert "<b>bold</b>" in error
    elements = console.main.locator("img, i, b")

    console.open(f"jobs/{shouted}")
    expect(console.main.get_by_role("log")).to_have_text(MARKUP)
    for title in ("Payload", "Result"):
        assert json.loads(console.card(title).locator("pre").text_content()) == {MARKUP: MARKUP}
    expect(elements).to_have_count(0)

    console.go(f"jobs/{broken}")
    expect(console.card("Error").locator("pre")).to_have_text(error)
    expect(console.card("Error")).to_contain_text("<i>code")
    expect(console.card("Attempts")).to_contain_text(error)
    expect(elements).to_have_count(0)

    console.main.get_by_role("link", name=f"<i>name={MARKUP}").click()
    expect(console.row(f"<i>name={MARKUP}")).to_have_count(2)
    expect(console.row(error)).to_have_count(1)
    expect(elements).to_have_count(0)


def test_what_keeps_a_type_from_starting_is_shown_as_text_until_it_is_mended(console, system, tenant):
    job = tenant.submit("missing")
    console.open(f"jobs/{job}")
    expect(console.card("Why it waits")).to_contain_text("<b>bold</b>")
    for view in ("", "types"):
        console.go(view)
        expect(console.card("Jobs that cannot start").locator("tbody")).to_contain_text("<b>bold</b>")
    expect(console.row("broken")).to_contain_text("missing")
    assert console.main.locator("img, b").count() == 0

    system.apply({"job_types": {"missing": {"command": ["true"]}}})
    expect(console.card("Jobs that cannot start")).to_have_count(0)
    wait_until(lambda: tenant.state(job) == "completed")


def test_payload_and_result_keep_every_digit_and_their_order(console, tenant):
    payload = r'{"9":18446744073709551617,"1":[9007199254740993,1.10,-0,1e400,{}],"result":"}\",:\\"}'
    job = tenant.call("POST", "jobs", content=f'{{"type":"echo","payload":{payload}}}')["id"]
    console.open(f"jobs/{job}")
    for title in ("Payload", "Result"):
        shown = console.card(title).locator("pre").text_content()
        assert shown.startswith('{\n  "9": 18446744073709551617,\n')
        assert re.sub(r"\s", "", shown) == payload


def test_a_long_log_or_payload_is_shown_in_part_and_downloads_whole(console, tenant):
    payload = list(range(30_000))
    console.open(f"jobs/{tenant.run('flood', payload=payload)}")
    log = console.main.get_by_role("log")
    expect(log).to_contain_text("199999 200000")
    assert len(log.text_content()) == 200_000
    expect(console.card("Payload")).to_contain_text("only the start")

    def download(title):
        with console.page.expect_download() as saved:
            console.press("Download", console.card(title), confirm=False)
        return saved.value.path().read_text()

    assert json.loads(download("Payload")) == payload
    assert download("Output of attempt 1").split() == [str(n) for n in range(1, 200_001)]


def test_a_live_log_grows_without_losing_the_selection(console, system, tenant):
    job = tenant.submit("gated")
    console.open(f"jobs/{job}")
    log = console.main.get_by_role("log")
    expect(log).to_have_text("first")
    log.dblclick(position={"x": 20, "y": 18})
    (system.directory / job).touch()
    expect(log).to_have_text("first second")
    expect(console.main.locator(".heading")).to_contain_text("completed")
    assert console.page.evaluate("String(getSelection())") == "first"


def test_each_attempt_has_its_output_and_a_failed_job_can_be_retried(console, tenant):
    job = tenant.run("fail")
    console.open(f"jobs/{job}")
    expect(console.main.get_by_role("log")).to_have_text("try 2")
    console.main.get_by_role("link", name="#1").click()
    expect(console.main.get_by_role("log")).to_have_text("try 1")

    console.press("Retry job")
    expect(console.card("Details")).to_contain_text("Retry of")
    assert [it["retry_of"] for it in tenant.call("GET", "jobs")["items"]] == [job, None]


def test_a_retry_whose_reply_is_lost_makes_one_job(console, tenant):
    def lose_reply(route):
        route.fetch()
        route.abort()

    console.open(f"jobs/{tenant.run('echo')}")
    console.page.route("**/retry", lose_reply, times=1)
    console.press("Retry job")
    expect(console.card("Details")).to_contain_text("Retry of")
    assert len(tenant.call("GET", "jobs")["items"]) == 2


def test_cancel_asks_first_and_then_stops_a_running_job(console, tenant):
    job = tenant.submit("gated")
    console.open(f"jobs/{job}")
    expect(console.main.get_by_role("log")).to_have_text("first")
    console.press("Cancel job", confirm=False)
    console.page.keyboard.press("Enter")
    expect(console.page.get_by_role("dialog")).to_be_hidden()
    assert not [request for request in console.requests if request.method == "POST"]

    console.press("Cancel job")
    expect(console.main.locator(".heading")).to_contain_text("cancelled")
    assert tenant.state(job) == "cancelled"


def test_a_refused_action_says_why(console, system, tenant):
    job = tenant.submit("gated")
    console.open(f"jobs/{job}")
    console.press("Cancel job", confirm=False)
    (system.directory / job).touch()
    wait_until(lambda: tenant.state(job) == "completed")
    console.page.get_by_role("dialog").get_by_role("button", name="Cancel job").click()
    expect(console.page.get_by_role("status")).to_contain_text("already ended as completed")


@pytest.mark.parametrize(
    ("view", "action", "reason"),
    [
        ("tenants?name={tenant}", "Pause", "The tenant is paused."),
        ("types", "Pause", "The job type echo is paused."),
        ("workers", "Drain", "No worker that takes jobs"),
    ],
)
def test_pause_and_drain_hold_a_job_back_until_resumed(console, system, tenant, view, action, reason):
    view = view.format(tenant=tenant.name)
    row = console.row(re.compile(f"^(echo|{tenant.name})|{system.agents[0].name}"))
    console.open(view)
    console.press(action, row)
    expect(row).to_contain_text(re.compile("paused|draining"))

    job = tenant.submit("echo")
    console.go(f"jobs/{job}")
    expect(console.card("Why it waits")).to_contain_text(reason)
    console.go(f"tenants/{tenant.name}")
    expect(console.card("Why its newest queued job waits")).to_contain_text(reason)

    console.go(view)
    console.press("Resume", row, confirm=False)
    expect(row.get_by_role("button", name=action)).to_be_visible()
    wait_until(lambda: tenant.state(job) == "completed")


def test_search_pages_and_bulk_actions_take_only_what_matches(console, tenant):
    page, rows = console.page, console.row(tenant.name)
    tenant.submit_for_later(60, labels={"run": "a&b #1"})
    [spared] = tenant.submit_for_later(1)
    console.open("jobs")
    expect(console.main.get_by_role("button", name="Cancel all")).to_have_count(0)
    page.get_by_label("Tenant", exact=True).fill(tenant.name)
    page.get_by_label("Job id or label").fill(" run=a&b #1 ")
    page.get_by_label("Created from").fill("2020-01-01T00:00")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Clear")).to_be_visible()
    expect(console.row("run=")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(10)

    console.load(page.url.partition("#/")[2])
    expect(page.get_by_label("Created from")).to_have_value("2020-01-01T00:00")
    console.press("Cancel all")
    expect(page.get_by_role("status")).to_have_text("Cancelled 60 jobs.")
    assert tenant.state(spared) == "queued"
    console.press("Retry all")
    expect(page.get_by_role("status")).to_have_text("Retried 60 jobs.")

    page.get_by_label("Job id or label").fill(spared.upper())
    page.keyboard.press("Enter")
    expect(console.card("Why it waits")).to_contain_text(f"not due until {TOMORROW:%Y-%m-%d}")


def test_a_wrong_address_or_search_names_its_fault(console):
    console.open("constructor")
    expect(console.card("Slots")).to_be_visible()
    for view, fault in {
        "jobs/12": "an id is a UUID",
        "jobs?label=nightly": "a label as name=value",
        "jobs?tenant=nobody": "No tenant 'nobody'",
        "jobs?created_after=soon": "created_after",
        "tenants/nobody": "No tenant 'nobody'",
        r"tenants/..\workers": "Nothing here",
        "tenants?name=no%20such": "No such tenant",
        "workers/99": "No worker 99",
        "workers?name=%25&page=-1": "No such worker",
    }.items():
        console.go(view)
        expect(console.main.locator(".empty")).to_contain_text(fault, ignore_case=True)


def test_a_refresh_keeps_typing_focus_and_selection(console, tenant):
    page = console.page
    [first] = tenant.submit_for_later(1)
    console.open(f"jobs?tenant={tenant.name}")
    page.keyboard.press("/")
    page.keyboard.type("half=ty")
    tenant.submit_for_later(1)
    expect(console.row(tenant.name)).to_have_count(2)
    page.keyboard.type("ped")
    expect(page.get_by_label("Job id or label")).to_have_value("half=typed")

    console.row(first[-8:]).locator(".badge").dblclick()
    expect(page.locator("#pulse")).to_have_text("Held")
    tenant.call("POST", f"jobs/{first}/cancel")
    for _ in range(2):
        page.wait_for_event("requestfinished")
    assert page.evaluate("String(getSelection())") == "queued"
    console.main.get_by_role("heading").click()
    expect(console.row(first[-8:])).to_contain_text("cancelled")


def test_a_row_that_moves_keeps_the_focus(console, new_tenant):
    ahead, behind = new_tenant(), new_tenant()
    ahead.submit_for_later(2)
    behind.submit_for_later(1)
    console.open("tenants?sort=queued")
    button = console.row(behind.name).get_by_role("button")
    button.focus()
    behind.submit_for_later(2)
    expect(console.main.locator("tbody tr").first).to_contain_text(behind.name)
    expect(button).to_be_focused()


def test_keys_change_the_view_and_the_theme_is_kept(console):
    page = console.page
    console.open()
    for key, title in {"2": "Tenants", "3": "Jobs", "4": "Workers", "5": "Job types", "1": "Pool"}.items():
        page.keyboard.press(key)
        expect(console.main.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.locator("nav [aria-current]")).to_have_text(title)

    def background():
        return page.evaluate("getComputedStyle(document.documentElement).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_role("button", name="Theme").click()
    console.load()
    assert background() == light


def test_a_hidden_or_held_page_asks_for_nothing(console, tenant):
    page = console.page
    page.clock.install()
    console.open(f"jobs/{tenant.submit('gated')}")
    expect(console.main.get_by_role("log")).to_have_text("first")

    def requests_in_a_minute():
        page.evaluate("{ window.calls = 0; window.plainFetch ??= fetch; }")
        page.evaluate("void (window.fetch = (...all) => (calls++, plainFetch(...all)))")
        page.clock.run_for(60_000)
        return page.evaluate("calls")

    with page.expect_event("requestfailed", lambda request: "/logs" in request.url):
        console.set_hidden(True)
    assert requests_in_a_minute() == 0
    with page.expect_request(re.compile("/logs")):
        console.set_hidden(False)
    assert any(requests_in_a_minute() for _ in range(1_000))
    page.keyboard.press("h")
    assert requests_in_a_minute() == 0


def test_no_view_is_wider_than_a_phone(console, system, tenant):
    system.add_tenant("w" * 128)
    job = tenant.run("shout", labels={"w" * 64: "w" * 256}, payload="w" * 1_000)
    console.page.set_viewport_size({"width": 360, "height": 700})
    console.open("types")
    views = ["", "tenants?all=1", f"tenants/{'w' * 128}", "jobs", f"jobs?label=w={'w' * 200}", f"jobs/{job}"]
    for view in [*views, "workers", "workers/1", "types"]:
        console.go(view)
        assert not console.overflows(), view


def test_an_outage_is_plain_and_the_page_and_its_log_recover(console, system, tenant):
    page, job = console.page, tenant.submit("gated")
    console.open(f"jobs/{job}")
    log = console.main.get_by_role("log")
    expect(log).to_have_text("first")
    system.apis[0].kill()
    try:
        expect(page.get_by_role("alert")).to_contain_text("Cannot reach the API. This is how things stood at")
        expect(page).to_have_title("Offline · Fairshare")
        expect(log).to_have_text("first")
        (system.directory / job).touch()
    finally:
        system.apis[0].start()
    expect(log).to_have_text("first second")
    expect(page.locator("#pulse")).to_have_text("Live")
    expect(page.get_by_role("alert")).to_be_hidden()
