"""A small made-up lexicon stands in for CMUdict."""

from itertools import product
from pathlib import Path

SHOWN = "hello HH AH0 L OW1\nhello(2) HH EH0 L OW1\nread R EH1 D\nread(2) R IY1 D\nit's IH1 T S\na AH0\n"
SHOWN += "small S M AO1 L\nworld W ER1 L D\n"
SOUNDS = {"b": "B", "l": "L", "m": "M", "p": "P", "t": "T", "i": "IH1", "e": "EH0"}
QUICK = ["--training.steps=40", "--model.d_model=32", "--model.ffn_dim=32", "--training.precision=fp32"]


def prepare(page, request):
    words = ["".join(letters) for letters in product("blmpt", "ie", "blmpt", ["", "et"])]
    Path("cmudict.dict").write_text(SHOWN + "".join(f"{word} {' '.join(map(SOUNDS.get, word))}\n" for word in words))
    Path("transcript.txt").write_text("Hello, blimpet!\n\nA small blimpet.\n")
    page.training_options = QUICK


def check(page):
    phones = {*SOUNDS.values(), *SHOWN.split()}
    assert set(page.printed["maskdec predict runs/english blimpet"].split() or ["nothing"]) <= phones
    (written,) = (output for command, output in page.printed.items() if "transcript.txt" in command)
    listed = dict.fromkeys(line.split("\t")[0] for line in written.splitlines())
    assert list(listed) == ["Hello,", "Hello", "blimpet!", "blimpet", "A", "small", "blimpet."]
