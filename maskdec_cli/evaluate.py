"""`maskdec evaluate`: score a model on pairs with known answers."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from maskdec_cli import MODEL_HELP, command_parser
from maskdec_cli.console import quick_imports
from maskdec_cli.options import add_device_option, positive
from maskdec_cli.predict import loaded_answerer
from maskdec_cli.reading import add_format_options, format_options
from maskdec_io.written import check_output
from modeling_maskdec.errors import MaskDecError

if TYPE_CHECKING:
    from maskdec.evaluation import Evaluation

SHOWN_MISTAKES = 10
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
QUESTION = re.compile(r"What is ([^?]*)\?")  # as GPT-3's arithmetic files ask
OPERATOR_WORDS = {"plus": "+", "minus": "-", "times": "*", "multiplied by": "*"}


def main(argv: Sequence[str]) -> None:
    parser = command_parser("evaluate")
    parser.add_argument("model", metavar="MODEL", help=f"an export, {MODEL_HELP}")
    parser.add_argument(
        "--data", required=True, metavar="FILE", help="a table, a lexicon, lines like 0+10=10 or a dataset"
    )
    parser.add_argument("--split", help="which split of a dataset (default: test)")
    parser.add_argument("--json", action="store_true", help="print only the scores, as JSON")
    parser.add_argument(
        "--plot", type=plot_path, metavar="FILE", help="draw exact match by length (.png, .svg or .pdf)"
    )
    parser.add_argument(
        "--problem",
        type=_expression,
        metavar="REGEX",
        help="picks the input out of a prompt: its first group, or all of it",
    )
    parser.add_argument("--max-new-tokens", type=positive, metavar="N", help="the longest answer")
    add_device_option(parser)
    add_format_options(parser)
    args = parser.parse_args(argv)

    with quick_imports():
        from maskdec.accuracy_by_length import length_tables, operand_lengths, save_bar_chart, save_heat_map
        from maskdec.evaluation import evaluate_answerer, read_test_pairs

    settings = {"return_scores": None, "max_new_tokens": args.max_new_tokens}
    with loaded_answerer(args.model, args.device, **settings) as answerer:
        tokenizer, pairs = (
            answerer.tokenizer,
            read_test_pairs(answerer.config, args.data, args.split, format_options(args)),
        )
        asked = [(problem_in(source, args.problem, tokenizer.arithmetic), target) for source, target in pairs]
        evaluation = evaluate_answerer(answerer, asked)
    problems = operand_lengths(evaluation.outcomes)
    if args.json:
        print(json.dumps(evaluation.summary()))
    else:
        tables = None if problems is None else length_tables(problems)
        parts = _scores(evaluation), tables, _confusions(evaluation), _unseen(evaluation), _mistakes(evaluation)
        print("\n\n".join(filter(None, parts)))
    if args.plot and problems is None:
        sources = tokenizer.split_texts(outcome.source for outcome in evaluation.outcomes)
        save_bar_chart(list(map(len, sources)), evaluation.outcomes, args.plot)
    elif args.plot and problems is not None:
        save_heat_map(problems, args.plot)


def problem_in(prompt: str, pattern: re.Pattern[str] | None, is_sum: bool) -> str:
    """The last match, since worked examples come first. A prompt without one stays whole."""
    pattern = pattern or (QUESTION if is_sum else None)
    for found in pattern.finditer(prompt) if pattern else ():
        prompt = found[min(found.re.groups, 1)] or ""
    return re.sub("|".join(OPERATOR_WORDS), lambda word: OPERATOR_WORDS[word[0]], prompt) if is_sum else prompt


def _expression(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def plot_path(text: str) -> Path:
    path = Path(text)
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text} must end in one of {', '.join(PLOT_SUFFIXES)}")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    try:
        check_output(path, path.suffix[1:].lower())
    except MaskDecError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return path


def _scores(evaluation: "Evaluation") -> str:
    from maskdec.evaluation import percent

    error, familiar = evaluation.calibration_error, evaluation.familiar_exact_match
    others = "" if familiar is None else f"; the others have {percent(familiar, 2)}% exact match"
    lines = {
        "examples": f"{evaluation.examples:,}",
        "exact match": f"{percent(evaluation.exact_match, 2)}%",
        "symbol error rate": f"{100 * evaluation.symbol_error_rate:.3g}%",
        "calibration error": error is not None and f"{error:.1%}",
        "unfamiliar": evaluation.unfamiliar and f"{evaluation.unfamiliar:,}{others}",
        "cut at the limit": evaluation.cut and f"{evaluation.cut:,}, which count as wrong",
        "refused": evaluation.refused and f"{evaluation.refused:,} more, which have no score",
    }
    return "\n".join(f"{name:19}{value}" for name, value in lines.items() if value)


def _confusions(evaluation: "Evaluation") -> str | None:
    lines = [f"commonest confusions ({evaluation.confusions.total():,} in all)"]
    for (right, wrong), count in evaluation.confusions.most_common(SHOWN_MISTAKES):
        edit = f"{right!r} left out" if not wrong else f"{wrong!r} added" if not right else f"{right!r} as {wrong!r}"
        lines.append(f"  {count:>5,}  {edit}")
    return "\n".join(lines) if evaluation.confusions else None


def _unseen(evaluation: "Evaluation") -> str | None:
    lines = ["symbols not seen in training (and the pairs that have each)"]
    for side, counts in (("sources", evaluation.unseen_sources), ("targets", evaluation.unseen_targets)):
        shown = ", ".join(f"{symbol!r} ({count:,})" for symbol, count in counts.most_common(SHOWN_MISTAKES))
        lines += [f"  {len(counts):,} in {side}: {shown}"] if counts else []
    return "\n".join(lines) if lines[1:] else None


def _mistakes(evaluation: "Evaluation") -> str | None:
    from rapidfuzz.distance import Prefix

    from modeling_maskdec.input_checks import quoted

    wrong = [outcome for outcome in evaluation.outcomes if not outcome.correct]
    lines = [f"wrong answers ({min(len(wrong), SHOWN_MISTAKES)} of {len(wrong):,})"]
    for source, target, answer, _ in wrong[:SHOWN_MISTAKES]:
        line = f"  {quoted(source)} gave {quoted(answer)}, not {quoted(target)}"
        if quoted(answer) == quoted(target):  # cut before they part
            line += f" (they differ from character {Prefix.similarity(answer, target) + 1:,})"
        lines.append(line)
    return "\n".join(lines) if wrong else None
