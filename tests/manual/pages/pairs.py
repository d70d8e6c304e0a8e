from pathlib import Path

from manual.brief import train_briefly
from support import STORED


def prepare(page, request):
    words = "fiets\tf i t s\nmaan\tm aː n\n" + (STORED / "words.tsv").read_text(encoding="utf-8")
    for name in "words.tsv", "test.tsv":
        Path(name).write_text(words, encoding="utf-8")
    Path("new-words.txt").write_text("box\ndish\n")
    train_briefly(page, request)
    page.stand_in("runs/words", STORED / "pairs")
    page.elsewhere["trust_remote_code"] = request.getfixturevalue("stranger")
    request.getfixturevalue("monkeypatch").setattr("datasets.config.HF_DATASETS_CACHE", Path("cache").resolve())


def check(page):
    assert Path("pronunciations.txt").read_text(encoding="utf-8") == "b o k s\nd i ʃ\n"
    assert Path("runs/from-python/model.safetensors").is_file()
