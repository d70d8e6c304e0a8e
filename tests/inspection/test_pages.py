"""The Python in the pages runs, and prints what the page says that it prints."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [
    "masks.md",
    "patterns.md",
    "inspection.md",
    "lessons.md",
    "audit.md",
    "audit-architectures.md",
    "model.md",
    "code.md",
]
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("page", PAGES)
def test_examples_print_what_the_page_shows(page, adder_folder, tmp_path, monkeypatch, capsys):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "long-addition").symlink_to(adder_folder)
    monkeypatch.chdir(tmp_path)
    examples = EXAMPLE.findall((DOCS / page).read_text(encoding="utf-8"))
    assert examples
    names = {}
    for code, shown in examples:
        exec(code, names)
        assert capsys.readouterr().out == shown, code


def test_the_pages_show_every_picture_and_no_other():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    assert set(re.findall(r"\(images/(.*?)\)", text)) == {path.name for path in (DOCS / "images").iterdir()}
