"""Browsers, driven so that a console error or a request to elsewhere fails the test."""

import os
import re
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

_QUIET = ("background-networking", "component-update", "sync", "quic", "gpu")
# Beyond what Playwright switches off. With no names to look up, only loopback can be reached.
_QUIET_FIREFOX = {
    "app.normandy.enabled": False,
    "browser.download.alwaysOpenPanel": False,
    "browser.region.network.url": "",
    "browser.region.update.enabled": False,
    "browser.topsites.contile.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.blocklist.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "messaging-system.rsexperimentloader.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.server": "",
    "toolkit.telemetry.unified": False,
}
_PATIENCE_MILLISECONDS = 120_000

# What arrives moves what is below it, and a press and its release would then fall on different
# things. Playwright waits for its target to take pointer events, so this makes each click wait.
_STILL_FOR_CLICKS = """{
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(`
        main:has(.waiting, [aria-busy=true]) { pointer-events: none }
        .waiting { pointer-events: auto }
    `);
    document.adoptedStyleSheets.push(sheet);
}"""
# The address changes at once, and the view only when the page hears of that.
_SHOW_ROUTE = """route => new Promise((shown) => {
    const before = location.href;
    addEventListener("hashchange", () => shown(), { once: true });
    location.hash = route;
    if (location.href === before) shown();
})"""
# Charts are drawn two frames after they are put on the page.
_SETTLE = """async () => {
    for (let calm = 0; calm < 3; ) {
        await new Promise(requestAnimationFrame);
        calm = document.querySelector(".waiting, .awaited, [aria-busy=true]") ? 0 : calm + 1;
    }
}"""


def _program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, f"The tests of the page need {' or '.join(names)} on PATH."
    return found


def _chromium(playwright, **options):
    program = _program("chromium", "chromium-browser")
    flags = [f"--disable-{feature}" for feature in _QUIET]
    return playwright.chromium.launch(executable_path=program, args=flags, **options)


def _firefox(playwright, **options):
    """A stock Firefox, which Playwright drives over WebDriver BiDi."""
    return playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=_program("firefox-esr", "firefox"),
        firefox_user_prefs=_QUIET_FIREFOX,
        # Without this, a release of Firefox ignores `services.settings.server`.
        env={**os.environ, "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
        **options,
    )


@contextmanager
def launched(name="chromium"):
    """Chromium or Firefox. Its `downloads` is the folder that it saves to."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_PATIENCE_MILLISECONDS)
    launch = {"chromium": _chromium, "firefox": _firefox}[name]
    with tempfile.TemporaryDirectory() as downloads, sync_playwright() as playwright:
        browser = launch(playwright, downloads_path=downloads)
        browser.downloads = Path(downloads)
        yield browser


def expect(subject):
    """Playwright's, which `make test` must be able to collect these tests without."""
    from playwright import sync_api

    return sync_api.expect(subject)


class Tab:
    def __init__(self, page, base):
        self.page = page
        self.base = base
        self.requests = []
        self.complaints = []
        self.statuses = set()
        """Error statuses that the test provokes. Chromium logs each as an error of its own."""
        page.set_default_timeout(_PATIENCE_MILLISECONDS)
        page.add_init_script(_STILL_FOR_CLICKS)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("dialog", lambda dialog: self.complaints.append(f"a dialog: {dialog.message}"))
        page.on("console", self._logged)

    def _logged(self, message):
        status = re.match(r"Failed to load resource: .* status of (\d+)", message.text)
        is_provoked = status and int(status[1]) in self.statuses
        if message.type in ("error", "warning") and not is_provoked:
            self.complaints.append(message.text)

    def open(self, view="", /, **query):
        """When this returns, nothing is left of the view before."""
        route = f"#/{view}?{urlencode(query)}"
        if self.page.url.partition("#")[0] == self.base:
            self.page.evaluate(_SHOW_ROUTE, route)
        else:
            self.page.goto(self.base + route)

    def settle(self):
        """Wait until all is fetched and drawn, before a read that does not wait by itself."""
        self.page.evaluate(_SETTLE)

    def answer_once(self, pattern, **reply):
        """Stand in for the service once. Ending the route could strand a request that it holds."""
        replies = [reply]
        self.page.route(
            re.compile(pattern),
            lambda route: route.fulfill(**replies.pop()) if replies else route.continue_(),
        )

    def role(self, role, name=None, **state):
        return self.page.get_by_role(role, name=name, exact=True, **state)

    def card(self, title):
        return self.role("region", title)

    def figure(self, label):
        return self.page.locator(f'.figures dt:text-is("{label}") + dd')

    def verdict(self):
        return self.page.locator(".callout").first

    def cells(self):
        return self.card("Values").locator("tbody td")

    def rows(self):
        return self.page.locator(".tree-row .label")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def download(self, label):
        with self.page.expect_download() as started:
            self.role("button", label).click()
        return started.value


@contextmanager
def tab_on(browser, client, prefix="", **options):
    """A fresh tab on the service that `client` talks to."""
    base = f"{str(client.base_url).rstrip('/')}{prefix}/"
    options.setdefault("viewport", {"width": 1360, "height": 860})
    with browser.new_context(**options) as context:
        tab = Tab(context.new_page(), base)
        yield tab
        assert tab.complaints == []
        assert [url for url in tab.requests if not url.startswith((base, "blob:"))] == []
