"""The page as a user sees and works it."""

from playwright.sync_api import expect

from tests.support.waiting import PATIENCE, until

_REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (e) => console.error(e.violatedDirective))"
_HOLD_TIMERS = """{
    let last = 0;
    window.timers = new Map();
    window.setTimeout = (run) => (run.name === "refresh" && timers.set(++last, run) ? last : 0);
    window.clearTimeout = (id) => timers.delete(id);
}"""

expect.set_options(timeout=PATIENCE * 1000)


class Tab:
    """A browser tab whose timers wait for `tick`."""

    def __init__(self, page):
        self.page, self.errors, self.requests = page, [], []
        self.main = page.get_by_role("main")
        self.rows = page.locator("tbody tr")
        self.dialog = page.get_by_role("dialog")
        self.notice = page.get_by_role("status")
        page.set_default_timeout(PATIENCE * 1000)
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.add_init_script(_REPORT_VIOLATIONS)
        page.add_init_script(_HOLD_TIMERS)

    def open(self, service, view=""):
        self.page.goto(f"{service.url}/#/{view}")

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def follow(self, name):
        self.page.get_by_role("link", name=name).first.click()

    def shows(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text)

    def refresh_is_planned(self):
        return self.page.evaluate("timers.size > 0")

    def tick(self):
        """Lets the next refresh happen, and waits until it has."""
        until(self.refresh_is_planned, "a refresh to be planned")
        self.page.evaluate("timers.forEach((run, id) => timers.delete(id) && run())")
        until(self.refresh_is_planned, "the refresh to end")

    def forgive(self, words):
        """The browser itself logs every request that fails."""
        self.errors[:] = [error for error in self.errors if words not in error]
