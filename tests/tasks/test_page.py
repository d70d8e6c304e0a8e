"""docs/own-tasks.md does what it says, from an empty folder."""

import re
import shlex
import sys
from pathlib import Path

from maskdec_cli import main

PAGE = (Path(__file__).parents[2] / "docs" / "own-tasks.md").read_text(encoding="utf-8")
BLOCK = re.compile(r"(?:Save \w+ as `([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def test_the_page_leads_from_an_empty_folder_to_a_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "changes", raising=False)
    names, printed = {}, ""
    for file, language, text in BLOCK.findall(PAGE):
        if file:
            Path(file).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "sh":
            for command in text.replace("\\\n", "").splitlines():
                assert main(shlex.split(command)[1:]) == 0
                printed = capsys.readouterr().out
        elif language == "text":  # the control's scores at short lengths depend on the processor's rounding
            assert printed.splitlines()[:3] == text.splitlines()[:3], printed
            assert printed.split()[-1] == text.split()[-1] == "0"
    assert all(Path(name).is_file() for name in ("changes.png", "brief.png", "squares/model.safetensors"))
