"""docs/lexicons.md runs on a small made-up lexicon, and prints what the page shows."""

import re
import shlex
from itertools import product
from pathlib import Path

from maskdec_cli import main

PAGE = (Path(__file__).parents[1] / "docs" / "lexicons.md").read_text(encoding="utf-8")
SHOWN = "hello HH AH0 L OW1\nhello(2) HH EH0 L OW1\nread R EH1 D\nread(2) R IY1 D\nit's IH1 T S\na AH0\n"
SHOWN += "small S M AO1 L\nworld W ER1 L D\n"
SOUNDS = {"b": "B", "l": "L", "m": "M", "p": "P", "t": "T", "i": "IH1", "e": "EH0"}
QUICK = ["--training.steps=40", "--model.d_model=32", "--model.ffn_dim=32", "--training.precision=fp32"]


def test_the_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = ["".join(letters) for letters in product("blmpt", "ie", "blmpt", ["", "et"])]
    Path("cmudict.dict").write_text(SHOWN + "".join(f"{word} {' '.join(map(SOUNDS.get, word))}\n" for word in words))
    Path("transcript.txt").write_text("Hello, blimpet!\n\nA small blimpet.\n")

    printed = {}
    for language, block in re.findall(r"```(sh|console)\n(.*?)```", PAGE, re.DOTALL):
        for command in re.findall(r"^(?:\$ )?maskdec (.*)", block, re.MULTILINE):
            assert main(shlex.split(command) + QUICK * command.startswith("train")) == 0, command
            printed[command] = capsys.readouterr().out
            if language == "console":
                assert printed[command] == block.partition("\n")[2], command

    phones = {*SOUNDS.values(), *SHOWN.split()}
    assert set(printed["predict runs/english blimpet"].split() or ["nothing"]) <= phones
    (written,) = (output for command, output in printed.items() if "transcript.txt" in command)
    assert list(dict.fromkeys(line.split("\t")[0] for line in written.splitlines())) == [
        "Hello",
        "blimpet",
        "A",
        "small",
    ]

    ((code, shown),) = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out == shown
