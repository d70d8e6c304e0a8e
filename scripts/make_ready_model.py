"""Prove a run of a built-in recipe, and ship it as the ready model: python scripts/make_ready_model.py NAME RUN"""

import argparse
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from maskdec.loading import load_model
from maskdec.proof import prove
from maskdec.ready import READY_MODELS, ready_model
from maskdec.training import ancestry, load_recipe
from maskdec.training.models import save_model
from maskdec.training.recipe import to_yaml

POINTERS_TO_CODE = ("auto_map", "custom_pipelines")  # the installed package has the code, so no copy of it ships


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=READY_MODELS)
    parser.add_argument("run", type=Path, help="the output of `maskdec train NAME --seed N`")
    args = parser.parse_args()
    recipe, (model, tokenizer) = load_recipe(args.run / "recipe.yaml"), load_model(args.run)
    if recipe != load_recipe(args.name, {"seed": recipe.seed}):
        parser.error(f"{args.run} differs from the recipe {args.name} in more than its seed")
    if not prove(model, tokenizer).passed:
        parser.error(f"{args.run} fails its proof")

    folder = Path(ready_model(args.name))
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory() as saved:
        save_model(model, tokenizer, Path(saved))
        for file in Path(saved).glob("*.json"):
            content = {
                key: value for key, value in json.loads(file.read_bytes()).items() if key not in POINTERS_TO_CODE
            }
            (folder / file.name).write_text(json.dumps(content, indent=2) + "\n")
        shutil.copy(Path(saved, "model.safetensors"), folder)
    for name in ("metrics.json", ancestry.FILE):
        shutil.copy(args.run / name, folder)
    (folder / "recipe.yaml").write_text(to_yaml(recipe))
    (folder / "origin.txt").write_text(f"maskdec train {args.name} --seed {recipe.seed} --output runs/{args.name}\n")


if __name__ == "__main__":
    main()
