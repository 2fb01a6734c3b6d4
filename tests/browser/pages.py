"""The pages of Galaxy's web client on which a user looks for what became of a job."""

from galaxy.security.passwords import hash_password
from support.galaxy import query

USER = "scientist@example.org"
# The address would vanish if a page took it for a tag.
HELP_TEXT = "Questions? Write to <help@example.org>."

_PASSWORD = "only for this test"
_TIMEOUT_MS = 60_000
# The characters that can be read without scrolling the box.
_TEXT_IN_SIGHT = """box => {
    const edge = box.getBoundingClientRect(), range = document.createRange();
    const nodes = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
    let text = "";
    for (let node; (node = nodes.nextNode()); ) {
        for (let at = 0; at < node.length; at++) {
            range.setStart(node, at);
            range.setEnd(node, at + 1);
            const place = range.getBoundingClientRect();
            if (/\\s/.test(node.data[at]) || (place.bottom <= edge.bottom && place.right <= edge.right)) {
                text += node.data[at];
            }
        }
    }
    return text.replace(/\\s+/g, " ").trim();
}"""


class Pages:
    def __init__(self, galaxy, page):
        self.galaxy = galaxy
        self.page = page
        self._url = galaxy._processes[0].url
        page.set_default_timeout(_TIMEOUT_MS)
        self._log_in()

    def submit(self, tool, **options):
        return self.galaxy.submit(tool, user=USER, **options)

    def error_tab(self, job):
        self._go(f"datasets/{job.dataset['id']}/error")
        self.page.locator("#dataset-error-tool-id").wait_for()
        return self.page.locator("#center")

    def photograph_error_report(self, file):
        """Save the open Error tab, from its heading to the last of the job's messages."""
        top = self.page.get_by_role("heading", name="Dataset Error Report").bounding_box()
        last = self.page.locator("#dataset-error-job-messages").bounding_box()
        margin, height = 8, last["y"] + last["height"] - top["y"]
        clip = {"x": top["x"] - margin, "y": top["y"] - margin, "width": top["width"] + 2 * margin}
        self.page.screenshot(path=file, clip={**clip, "height": height + 2 * margin})

    def job_information(self, job):
        self._go(f"datasets/{job.dataset['id']}/details")
        self.page.locator("#encoded-job-id").wait_for()
        return self.page.locator("#job-information")

    def info_box(self, job):
        """Open the job's dataset in the history panel, and return the box with its info."""
        self.page.evaluate("sessionStorage.clear(); localStorage.clear()")  # Or a dataset might be open already.
        self._go("")
        item = self.page.locator(f".content-item[data-hid='{job.dataset['hid']}']")
        item.locator(".content-title").click()
        box = item.locator(".summary .info", has_not_text="Loading")
        box.wait_for()
        return box

    def _go(self, path):
        self.page.goto(f"{self._url}/{path}")

    def _log_in(self):
        history_id = self.galaxy.history_of(USER)
        change = "UPDATE galaxy_user SET password = :password WHERE email = :email RETURNING id"
        query(self.galaxy, change, password=hash_password(_PASSWORD), email=USER)
        self._go("login/start")
        self.page.locator("input[name=login]").fill(USER)
        self.page.locator("input[name=password]").fill(_PASSWORD)
        with self.page.expect_response("**/user/login"):
            self.page.locator("button[name=login]").click()
        self.page.locator("#current-history-panel").wait_for()
        assert self.page.request.get(f"{self._url}/history/set_as_current?id={history_id}").ok


def text_in_sight(box):
    return box.evaluate(_TEXT_IN_SIGHT)
