"""Drive the console in Chromium."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support.peers import program

expect.set_options(timeout=30_000)


@contextmanager
def console_page():
    """A page that says yes to dialogs, keeps their words in `asked`, and reaches only loopback."""
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=[rules])
        page, faults = browser.new_context().new_page(), []
        page.asked = []

        def accept(dialog):
            page.asked.append(dialog.message)
            dialog.accept()

        page.on("dialog", accept)
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "console", lambda line: "Content Security" in line.text and faults.append(line.text)
        )
        yield page
        assert not faults


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def visit(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def says(page, words):
    expect(page.locator("body")).to_contain_text(words, use_inner_text=True)


def log_in(page, node, path):
    page.goto(node.url)
    page.get_by_label("API token").fill(node.token)
    press(page, "Log in")
    page.goto(node.url + path)


def refresh(page):
    """Make the page refresh itself now."""
    page.evaluate("import('/static/refresh.js').then((module) => module.refresh())")
