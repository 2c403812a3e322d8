import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests.console.browser import chromium, go, load, sign_in
from tests.support.requirements import require_program
from tests.support.waiting import TIMEOUT_SECONDS

expect.set_options(timeout=TIMEOUT_SECONDS * 1_000)


# Not for the session: Playwright keeps an event loop running in this thread, which async tests cannot have.
@pytest.fixture(scope="module")
def browser():
    with chromium(require_program("chromium")) as browser:
        yield browser


class Console:
    def __init__(self, page, system):
        self.page, self.system = page, system
        self.main = page.locator("main")
        self.requests, self.faults = [], []
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda error: self.faults.append(error.message))
        page.on("console", self._note_violation)

    def _note_violation(self, message):
        if re.search("Content Security Policy|Trusted", message.text):
            self.faults.append(message.text)

    def load(self, view=""):
        load(self.page, f"{self.system.url}/console#/{view}")

    def open(self, view=""):
        self.load(view)
        sign_in(self.page, self.system.admin_token)
        expect(self.main.locator(".view")).to_be_visible()

    def go(self, view):
        go(self.page, view)

    def card(self, title):
        return self.main.get_by_role("region", name=title, exact=True)

    def row(self, text):
        return self.main.locator("tbody tr").filter(has_text=text)

    def press(self, label, within=None, confirm=True):
        (within or self.main).get_by_role("button", name=label, exact=True).click()
        if confirm:
            self.page.get_by_role("dialog").get_by_role("button", name=label).click()

    def set_hidden(self, hidden):
        """A headless browser never hides a page by itself."""
        self.page.evaluate(
            """hidden => {
                Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    def overflows(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")


@pytest.fixture
def console(browser, system):
    """Every test also fails on a script error, a breach of the page's policy, or a leak of the token."""
    with contextlib.closing(browser.new_context(viewport={"width": 1280, "height": 900})) as context:
        context.set_default_timeout(TIMEOUT_SECONDS * 1_000)
        console = Console(context.new_page(), system)
        yield console
        assert console.faults == []
        assert context.cookies() == []
        for request in console.requests:
            assert request.url.removeprefix("blob:").startswith(f"{system.url}/")
            assert system.admin_token not in request.url
