"""Store the fixtures of a release: `python tests/released/store.py FOLDER`, run with that release's code.

Each recipe gives a small model with its logits and answers. One model is exported. One run is stopped half way, and
also run to its end.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import save_file

from maskdec.export import export_model
from maskdec.loading import load_model
from maskdec.training import load_recipe, train
from maskdec.training.learner import Learner

SUMS = ["1+100", "999+1", "58+7", "407+86"]
WORDS = [first + vowel + last for first in "bcdlmpst" for vowel in "aeiou" for last in ("t", "x", "ck", "sh")]
SMALL = {"model.d_model": 24, "model.ffn_dim": 32, "training.steps": 200, "training.batch_size": 32}
MODELS = {
    "addition": (SMALL, SUMS),
    "words": (SMALL | {"data.train": "words.tsv"}, ["box", "dish", "MOCK"]),
}
STOPPED = SMALL | {"model.d_model": 16, "training.steps": 12, "training.warmup_steps": 2, "training.evaluate_every": 4}
LEFT_OUT = shutil.ignore_patterns("*.py", "*.png", "*.lock", ".lock")


def phones(word):
    return " ".join(word.replace("ck", "k").replace("sh", "ʃ").replace("x", "ks").replace("c", "k"))


@torch.no_grad()
def store_model(name, overrides, sources, folder):
    with torch.enable_grad():
        train(load_recipe(name, overrides), name)
    shutil.copytree(name, folder, ignore=LEFT_OUT)
    shutil.rmtree(folder / "checkpoints")
    model, tokenizer = load_model(name)
    batch = tokenizer(sources, padding=True, return_tensors="pt")
    sequences = model.generate(**batch)
    logits = model(**batch, decoder_input_ids=sequences[:, :-1]).logits
    save_file({"input_ids": batch.input_ids, "sequences": sequences, "logits": logits}, folder / "expected.safetensors")
    answers = dict(zip(sources, tokenizer.batch_decode(sequences, skip_special_tokens=True), strict=True))
    (folder / "answers.json").write_text(json.dumps(answers, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")


def store_stopped_run(folder):
    update = Learner.update

    def interrupted(learner, step, *others):
        update(learner, step, *others)
        if step == 5:
            signal.raise_signal(signal.SIGINT)

    recipe = load_recipe("long-addition", STOPPED | {"data.validation_size": 20, "data.test_size": 20})
    with suppress(KeyboardInterrupt), mock.patch.object(Learner, "update", interrupted):
        train(recipe, "stopped")
    shutil.copytree("stopped", folder, ignore=LEFT_OUT)
    train(recipe, "stopped", resume=True)
    shutil.copy("stopped/model.safetensors", folder.with_name("stopped-run-finished.safetensors"))


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("words.tsv").write_text("".join(f"{word}\t{phones(word)}\n" for word in WORDS), encoding="utf-8")
        for name, (overrides, sources) in MODELS.items():
            store_model(name, overrides, sources, release / name)
        export_model(*load_model("words"), "exported-words")
        shutil.copytree(
            "exported-words", release / "exported-words", ignore=shutil.ignore_patterns("*.py", "maskdec_*")
        )
        store_stopped_run(release / "stopped-run")
        shutil.copy("words.tsv", release)
