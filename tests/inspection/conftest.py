import contextlib
import functools
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

DEVICES = {
    "desktop": {"viewport": {"width": 1200, "height": 1100}},
    "phone": {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True},
}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-smooth-scrolling"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def tab_of(browser):
    """One tab for each device, since opening one costs more than most tests do."""
    return functools.cache(lambda device: browser.new_page(**DEVICES[device]))


@pytest.fixture
def open_page(tab_of):
    """Opens an address, and afterwards checks that the page logged nothing and asked for nothing but itself."""
    complaints, requests, opened = [], set(), set()
    listeners = dict.fromkeys(("console", "pageerror", "dialog"), lambda complaint: complaints.append(str(complaint)))
    listeners["request"] = lambda request: requests.add(request.url.partition("#")[0])

    def open_page(url, fragment="", device="desktop", **colours):
        page = tab_of(device)
        page.set_viewport_size(DEVICES[device]["viewport"])
        page.emulate_media(**{"color_scheme": "light", "forced_colors": "none", "media": "null"} | colours)
        page.mouse.move(0, 0)
        page.goto("about:blank")
        for event, listener in listeners.items() if page not in listening else ():
            page.on(event, listener)
            cleanup.callback(page.remove_listener, event, listener)
        listening.add(page)
        opened.add(url)
        page.goto(url + fragment)
        return page

    listening = set()
    with contextlib.ExitStack() as cleanup:
        yield open_page
    assert (complaints, {url for url in requests if not url.startswith(("blob:", "data:"))}) == ([], opened)
