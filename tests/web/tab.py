"""The page as a user sees and works it."""

from playwright.sync_api import expect

from tests.support.waiting import PATIENCE, until

_REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (e) => console.error(e.violatedDirective))"
_HOLD_TIMERS = """{
    let last = 0;
    const timers = new Map();
    // The page ignores a click that comes too soon after a refresh. Here one is always late enough.
    performance.now = () => ++last * 1000;
    window.setTimeout = (run) => timers.set(++last, run) && last;
    window.clearTimeout = (id) => timers.delete(id);
    window.isPlanned = (name) => [...timers.values()].some((run) => run.name === name);
    window.fire = (name) =>
        [...timers].forEach(([id, run]) => run.name === name && timers.delete(id) && run());
}"""

expect.set_options(timeout=PATIENCE * 1000)


class Tab:
    """A browser tab whose timers wait for `tick` or `fire`."""

    def __init__(self, page):
        self.page, self.errors, self.requests = page, [], []
        self.main = page.get_by_role("main")
        self.title = page.get_by_role("heading", level=1)
        self.rows = page.locator("tbody tr")
        self.dialog = page.locator("dialog")
        self.notice = page.get_by_role("status")
        self.staleness = page.locator("footer").get_by_role("alert")
        page.set_default_timeout(PATIENCE * 1000)
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.add_init_script(_REPORT_VIOLATIONS)
        page.add_init_script(_HOLD_TIMERS)

    def open(self, service, view=""):
        self.page.goto(f"{service.url}/#/{view}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()

    def by_keyboard(self, name):
        """Presses Tab until the control of that name has the focus, and then Enter."""
        control = self.button(name).or_(self.page.get_by_role("link", name=name, exact=True)).first
        expect(control).to_be_enabled()
        for _ in range(100):
            if control.evaluate("element => element === document.activeElement"):
                return self.page.keyboard.press("Enter")
            self.page.keyboard.press("Tab")
        raise AssertionError(f"the keyboard does not reach {name}")

    def double_click(self, name, between):
        """As a slow hand does it: the page has time to react to the first click, until `between` returns."""
        self.press(name)
        between()
        self.page.mouse.down(click_count=2)
        self.page.mouse.up(click_count=2)

    def dialog_is_gone(self):
        """It is hidden a moment before the page has handled its answer."""
        expect(self.dialog).to_have_count(0)

    def follow(self, name):
        self.page.get_by_role("link", name=name).first.click()

    def search(self, text):
        field = self.page.get_by_role("searchbox")
        field.fill(text)
        field.press("Enter")

    def shows(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text)

    def says(self, text):
        expect(self.notice).to_contain_text(text)

    def refresh_is_planned(self):
        return self.page.evaluate("isPlanned('refresh')")

    def fire(self, timer):
        """Runs the timers whose function has this name, once there is one."""
        until(lambda: self.page.evaluate("isPlanned", timer), f"a timer for {timer}")
        self.page.evaluate("fire", timer)

    def tick(self):
        """Lets the next refresh happen, and waits until it has."""
        self.fire("refresh")
        until(self.refresh_is_planned, "the refresh to end")

    def until(self, condition):
        """Playwright delivers its events, such as a routed call, only while it is being called."""
        return until(lambda: self.page.evaluate("true") and condition())

    def forgive(self, words):
        """The browser itself logs every request that fails."""
        self.errors[:] = [error for error in self.errors if words not in error]


def short(job_id):
    return job_id[-8:]


def refresh(tab, web):
    web.clock.now += 2
    tab.tick()


def shows_soon(tab, web, *texts):
    def refreshed():
        refresh(tab, web)
        shown = tab.main.inner_text()
        return all(text in shown for text in texts)

    until(refreshed, lambda: f"{texts} in {tab.main.inner_text()}")


def confirm(tab, name):
    tab.double_click(name, between=lambda: tab.says("Started"))


def fits_a_phone(tab):
    tab.page.set_viewport_size({"width": 340, "height": 700})
    return tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
