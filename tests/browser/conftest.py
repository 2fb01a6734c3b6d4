"""One Galaxy, and a headless Chromium in which one of its ordinary users is logged in."""

import shutil
from pathlib import Path

import pytest
from browser.pages import HELP_TEXT, Pages

from tpv_oom.harness import Galaxy


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", only_loopback])


@pytest.fixture(scope="package")
def pages(browser):
    tools = ["assembler", "at_the_ceiling", "delayed"]
    with Galaxy([Path(__file__).with_name("tpv.yml")], tools=tools, handler={"help_text": HELP_TEXT}) as galaxy:
        yield Pages(galaxy, browser.new_page(viewport={"width": 1280, "height": 800}))
