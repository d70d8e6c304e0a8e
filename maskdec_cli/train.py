"""`maskdec train`."""

import argparse
import os
from collections.abc import Sequence
from functools import partial

from maskdec_cli import command_parser
from maskdec_cli.console import quick_imports
from maskdec_cli.launcher import run_in_processes
from modeling_maskdec.errors import MaskDecError


def main(argv: Sequence[str]) -> int | None:
    parser = command_parser("train")
    parser.allow_abbrev = False
    parser.usage = (
        "maskdec train RECIPE --output DIR [--seed N] [--resume | --overwrite] [--processes N] "
        "[--section.field VALUE ...]"
    )
    parser.epilog = (
        "Any field of the recipe can be overridden, as in --training.steps 500 or --model.dropout 0.1. "
        "The sections are model, tokenizer, data and training; a run's recipe.yaml lists every field."
    )
    parser.add_argument("recipe", metavar="RECIPE", help="a built-in one, such as long-addition, or a YAML file")
    parser.add_argument("--output", metavar="DIR", required=True, help="a new or empty folder for the model")
    parser.add_argument("--seed", metavar="N", type=int, help="seeds the weights, the dropout and the data")
    parser.add_argument("--resume", action="store_true", help="continue the run in DIR from its last checkpoint")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in DIR; other files there stay")
    parser.add_argument("--processes", metavar="N", type=int, default=1, help="train in N processes on this machine")
    # The recipe's loader knows the fields, but takes seconds to import: accept any dotted flag here.
    dotted = {flag for word in argv if (flag := word.partition("=")[0]).startswith("--") and "." in flag}
    for flag in dotted:
        parser.add_argument(flag, dest=flag[2:], metavar="VALUE", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    arguments = parser.parse_args(argv)
    if arguments.processes < 1:
        parser.error("--processes must be at least 1")

    overrides = {key: value for key, value in vars(arguments).items() if f"--{key}" in dotted}
    if arguments.seed is not None:
        overrides["seed"] = arguments.seed
    work = partial(_train, arguments.recipe, overrides, arguments.output, arguments.resume, arguments.overwrite)
    if arguments.processes == 1:
        return work()
    if "LOCAL_RANK" in os.environ:
        raise MaskDecError("a launcher has already started the processes: leave out --processes")
    return run_in_processes(work, arguments.processes)


def _train(recipe: str, overrides: dict[str, object], output: str, resume: bool, overwrite: bool) -> None:
    with quick_imports():
        import torch.distributed as dist

        from maskdec.training import load_recipe, train
        from maskdec.training.folder import summarise

    results = train(load_recipe(recipe, overrides), output, resume, overwrite=overwrite)
    if not dist.is_initialized() or dist.get_rank() == 0:
        print(summarise(results, output), flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()
