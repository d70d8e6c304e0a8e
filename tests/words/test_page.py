"""The examples of docs/words.md run, and print what the page shows."""

import re
import shlex
from pathlib import Path

from maskdec_cli import main

PAGE = (Path(__file__).parents[2] / "docs" / "words.md").read_text(encoding="utf-8")


def test_the_page_runs(speaker_folder, tmp_path, monkeypatch, capsys):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "words").symlink_to(speaker_folder)  # the fixture stands in for the page's training run
    monkeypatch.chdir(tmp_path)
    for command in re.findall(r"^maskdec (\w+ runs/words .*)", PAGE, re.MULTILINE):
        assert main(shlex.split(command)) == 0, command
    capsys.readouterr()
    ((command, shown),) = re.findall(r"```console\n\$ maskdec (.*?)\n(.*?)```", PAGE, re.DOTALL)
    assert main(shlex.split(command)) == 0 and capsys.readouterr().out == shown

    names = {}
    for code, shown in re.findall(r"```python\n(.*?)```\n\n(?:```text\n(.*?)```)?", PAGE, re.DOTALL):
        exec(code, names)
        assert capsys.readouterr().out == shown or not shown, code
    model, tokenizer, dialect = names["model"].eval(), names["tokenizer"], names["dialect"]
    written = model.generate(**tokenizer(list(dialect), return_tensors="pt"))
    assert tokenizer.batch_decode(written, skip_special_tokens=True) == list(dialect.values())
