"""Trains an example task under each position scheme and under its own masks, and plots exact match against length.

python scripts/compare_positions.py runs/positions --plot docs/images/positions.png
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

from maskdec import MaskDecWarning
from maskdec.lengths import lengths_table, measure_lengths, plot_lengths
from maskdec.training import load_recipe, train

SCHEMES = ("sinusoidal", "learned", "rotary", "alibi", "none")
# A model that has to find out where to look gets a second decoder layer, and more steps than the recipe's.
PLAIN_MASKS = {
    **{f"model.{attention}_pattern": None for attention in ("encoder", "decoder", "cross")},
    "model.decoder_layers": 2,
    "training.evaluate_every": 200,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the runs; those that are there already are kept")
    parser.add_argument("--task", default="copy", choices=("copy", "reverse", "parity"))
    parser.add_argument("--schemes", nargs="*", default=SCHEMES, choices=SCHEMES)
    parser.add_argument("--steps", type=int, default=600, help="for the models with plain masks")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--lengths", type=int, nargs="+", default=[5, 10, 11, 13, 16, 20, 30, 100])
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()

    variants: dict[str, dict[str, Any]] = {"windows": {}}
    plain = PLAIN_MASKS | {"training.steps": args.steps}
    variants |= {scheme: plain | {"model.positions": scheme} for scheme in args.schemes}
    curves = []
    for name, overrides in variants.items():
        runs = [args.folder / f"{args.task}-{name}-{seed}" for seed in range(args.seeds)]
        for seed, run in enumerate(runs):
            with warnings.catch_warnings(action="ignore", category=MaskDecWarning):  # some controls cannot work
                train(load_recipe(args.task, overrides | {"seed": seed}), run, resume=True)
        (curve,) = measure_lengths(runs, args.lengths, args.count)
        curve.name = "windows, no positions" if name == "windows" else f"plain masks, {name}"
        curves.append(curve)
    print(lengths_table(curves))
    if args.plot:
        plot_lengths(curves, args.plot, title=args.task)


if __name__ == "__main__":
    main()
