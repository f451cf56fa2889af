from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from bridge.web.service.state import RoutesSource
from tests.support.processes import require
from tests.support.queue import Clock, RunningQueue
from tests.web.page_service import RunningPage
from tests.web.tab import Tab

_FEATURES_OFF = (
    # Playwright turns these off too, but our list replaces its own.
    "AimEnabled,AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,LensOverlay,"
    "MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch,"
    # These start processes for every window, which takes a quarter of a test's time.
    "SpareRendererForSitePerProcess,WebUIOmniboxAimPopup,WebUIOmniboxPopup"
)
# The browser talks to the test's own server and to nothing else.
_FLAGS = (
    f"--disable-features={_FEATURES_OFF}",
    "--no-sandbox",
    "--no-proxy-server",
    "--no-pings",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@pytest.fixture
def queue(database_url):
    with RunningQueue(database_url, clock=Clock()) as running:
        yield running


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/queue.db"


@pytest.fixture
def service(sqlite_url):
    """For tests of the browser's part, which is the same on either database."""
    with RunningQueue(sqlite_url, clock=Clock()) as running:
        yield running


# Not for the session: Playwright keeps an event loop running, which would be in the way of async tests.
@pytest.fixture(scope="package")
def browser():
    chromium = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_FLAGS)


@pytest.fixture
def tab(browser):
    with browser.new_context(viewport={"width": 1200, "height": 600}) as context:
        opened = Tab(context.new_page())
        yield opened
        during_the_test = list(opened.errors)
        opened.page.close()
    opened.forgive("net::ERR_")  # the refresh after a test's last action may find its service stopped
    assert during_the_test + opened.errors == []


@pytest.fixture
def start_page(bridge):
    """Starts `sbridge web` with the settings of `bridge`. Keywords in capitals override them."""

    def start(**options):
        settings = {name: options.pop(name) for name in list(options) if name.isupper()}
        file = (bridge.settings | settings).get("BRIDGE_ROUTES_FILE")
        routes = RoutesSource(lambda: bridge.load_routes(**settings), Path(file) if file else None)
        return running.enter_context(closing(RunningPage(routes, **options)))

    with ExitStack() as running:
        yield start


@pytest.fixture
def web(start_page):
    return start_page()
