"""`maskdec evaluate`: score a model on pairs with known answers."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from maskdec_cli import command_parser
from maskdec_cli.reading import add_format_options, format_options
from maskdec_io.folder import is_export
from modeling_maskdec.answering import Answerer

if TYPE_CHECKING:
    from maskdec.evaluation import Evaluation

SHOWN_MISTAKES = 10
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def main(argv: Sequence[str]) -> None:
    parser = command_parser("evaluate")
    parser.add_argument("model", metavar="MODEL", help="a model's folder or its name on the Hub, or an export")
    parser.add_argument(
        "--data", required=True, metavar="FILE", help="a table, a lexicon, lines like 0+10=10 or a dataset"
    )
    parser.add_argument("--split", help="which split of a dataset (default: test)")
    parser.add_argument("--json", action="store_true", help="print only the scores, as JSON")
    parser.add_argument(
        "--plot", type=plot_path, metavar="FILE", help="draw exact match by length (.png, .svg or .pdf)"
    )
    add_format_options(parser)
    args = parser.parse_args(argv)

    from maskdec.accuracy_by_length import length_tables, operand_lengths, save_bar_chart, save_heat_map
    from maskdec.data.pairs import FileFormat, read_pairs
    from maskdec.evaluation import evaluate_answerer

    answerer = _load(args.model)
    tokenizer = answerer.tokenizer
    columns: dict[str, Any] = answerer.config.trained_columns or {}
    file_format = FileFormat(**columns | format_options(args))
    evaluation = evaluate_answerer(answerer, read_pairs(args.data, args.split, file_format))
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


def _load(location: str) -> Answerer:
    """Scores are asked for only if the model is calibrated."""
    from maskdec.loading import load_model
    from modeling_maskdec.pipeline_maskdec import model_answerer

    if is_export(location):
        from maskdec_io.predictor import Predictor

        predictor = Predictor(location)
        return predictor.unscored() if predictor.config.trained_temperature is None else predictor.answerer
    model, tokenizer = load_model(location)
    return model_answerer(model, tokenizer, return_scores=model.config.trained_temperature is not None)


def plot_path(text: str) -> Path:
    path = Path(text)
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text} must end in one of {', '.join(PLOT_SUFFIXES)}")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    return path


def _scores(evaluation: "Evaluation") -> str:
    from maskdec.evaluation import percent

    error = evaluation.calibration_error
    return (
        f"examples           {evaluation.examples:,}\n"
        f"exact match        {percent(evaluation.exact_match, 2)}%\n"
        f"symbol error rate  {100 * evaluation.symbol_error_rate:.3g}%"
    ) + ("" if error is None else f"\ncalibration error  {error:.1%}")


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
