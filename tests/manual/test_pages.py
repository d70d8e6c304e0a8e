"""Every page of the manual does what it says. `runner.py` has the rules."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from ecosystem.conftest import hub, hub_server, stranger  # noqa: F401  (no page can reach the real Hub)
from export.conftest import bare_python  # noqa: F401
from manual.runner import Page
from words.conftest import speaker_folder  # noqa: F401

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
pages = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pages
def test_a_page_does_what_it_says(path, request, adder_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    page, script = Page(path), Path(__file__).with_name("pages") / f"{path.stem}.py"
    steps = runpy.run_path(script) if script.exists() else {}
    page.stand_in("runs/long-addition", adder_folder)
    if "prepare" in steps:
        steps["prepare"](page, request)
    page.follow()
    if "check" in steps:
        steps["check"](page)
    for saved in tmp_path.glob("*.py"):
        sys.modules.pop(saved.stem, None)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages
def test_each_link_leads_somewhere(path):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = path.parent / file if file else path
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_pages_show_every_picture_and_the_readme_lists_every_page():
    text = "".join(path.read_text(encoding="utf-8") for path in PAGES)
    assert set(re.findall(r"images/([\w-]+\.png)\)", text)) == {path.name for path in ROOT.glob("docs/images/*")}
    assert set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text("utf-8"))) == {path.name for path in PAGES[1:]}
