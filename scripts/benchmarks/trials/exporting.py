"""Write the exports that are timed. This needs torch, so it has a process of its own."""

from pathlib import Path

import torch

from benchmarks.cases import Workload
from benchmarks.trials.models import EOS, build, longest_of
from maskdec import MaskDecTokenizer
from maskdec.export import export_model
from maskdec.loading import load_model
from maskdec.training import load_recipe
from maskdec_io.predictor import Predictor


def untrained(workload: Workload, folder: Path, int8: bool, **_unused: object) -> None:
    """The model that `generate()` is timed with. It never ends an answer, as the others may not."""
    if not folder.exists():
        model = build("MaskDec", workload.size, longest_of(workload)).network
        with torch.no_grad():
            model.lm_head.bias[EOS] = -1e4
        export_model(model, MaskDecTokenizer(), folder, int8=int8, texts=["1+1"])


def trained(model: Path, folder: Path, int8: bool = False, **_unused: object) -> None:
    if not folder.exists():
        export_model(*load_model(model), folder, int8=int8)
        if (task := load_model(model)[0].config.trained_task) and task["name"] == "words":
            _record_validation(model, folder)


def _record_validation(model: Path, folder: Path) -> None:
    """The export's score on the words that its run held out."""
    pairs = load_recipe(model / "recipe.yaml").data.held_out("validation")
    right = {(word, answer) for word, answer in pairs}
    words = sorted({word for word, _ in right})
    share = len(right.intersection(zip(words, Predictor(folder)(words), strict=True))) / len(words)
    (folder / "validation.txt").write_text(f"{share:.1%} right")
