"""The machine's own Chromium, which can reach nothing but loopback."""

import contextlib

from playwright.sync_api import Error, sync_playwright

_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


def load(page, url):
    """Chromium drops its pending requests when a network interface changes, as with each container."""
    dropped = []

    def note(request):
        if request.resource_type != "fetch" and "NETWORK_CHANGED" in request.failure:
            dropped.append(request)

    page.on("requestfailed", note)
    for _ in range(20):
        dropped.clear()
        try:
            page.goto("about:blank")
            page.goto(url)
        except Error as error:
            if "NETWORK_CHANGED" not in error.message and "chrome-error" not in error.message:
                raise
        else:
            if not dropped:
                return
    raise AssertionError(f"the machine's network changed during every load of {url}")


def sign_in(page, token):
    page.get_by_label("Admin token").fill(token)
    page.keyboard.press("Enter")


def go(page, view):
    """Change to another view. Returns the milliseconds until it was drawn."""
    return page.evaluate(
        """view => new Promise((resolve) => {
            const [main, began] = [document.querySelector("main"), performance.now()];
            const drawn = () => requestAnimationFrame(() => resolve(performance.now() - began));
            new MutationObserver((_, observer) => {
                if (main.ariaBusy) return;
                observer.disconnect();
                drawn();
            }).observe(main, { attributeFilter: ["aria-busy"] });
            location.hash = `#/${view}`;
        })""",
        view,
    )
