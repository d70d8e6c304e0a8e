import re
import shutil
from pathlib import Path

from manual.brief import train_briefly
from support import STORED


def prepare(page, request):
    train_briefly(page, request)
    Path("my-recipe.yaml").write_text(re.search(r"```yaml\n(.*?)```", page.text, re.DOTALL)[1])
    shutil.copy(STORED / "words.tsv", "words.tsv")
    Path("fixes.tsv").write_text("box\tb o k\n")
    page.stand_in("runs/words", STORED / "words")
    page.training_options = []  # a saved model has its own sizes
    page.skipped.append("--output adder-7")  # the Python below trains into the same folder
    page.skipped.append("--data.operators=- ")  # it shows a warning, which tests/training/test_mask_checks.py checks


def check(page):
    assert all(Path(name, "model.safetensors").is_file() for name in ("adder-7", "mine", "wider", "runs/fixed"))
