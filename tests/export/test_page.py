"""The examples of docs/export.md run, and print what the page shows."""

import re
import shlex
import subprocess
from pathlib import Path

from maskdec_cli import main

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "export.md").read_text(encoding="utf-8")


def test_the_page_runs(bare_python, tmp_path, monkeypatch):
    (tmp_path / "runs").symlink_to(ROOT / "tests" / "released" / "v1")
    monkeypatch.chdir(tmp_path)
    for command in re.findall(r"^maskdec (.*)", PAGE, re.MULTILINE):
        assert main(shlex.split(command)) == 0, command

    def printed(*arguments):
        return subprocess.run([*bare_python, *arguments], capture_output=True, text=True, check=True).stdout

    ((command, shown),) = re.findall(r"```console\n\$ python (.*?)\n(.*?)```", PAGE, re.DOTALL)
    assert printed(*shlex.split(command)) == shown
    ((code, shown),) = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)
    assert printed("-c", code) == shown
