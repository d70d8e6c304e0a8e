"""`maskdec predict`: one line out for each line in, in order, as soon as it is ready."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from maskdec_cli import MODEL_HELP, command_parser
from maskdec_cli.answer_lines import Faults, Groups, numbered, write_answers
from maskdec_cli.console import quick_imports
from maskdec_cli.input_lines import arriving_lines, typed_lines
from maskdec_cli.lexicon_lines import write_lexicon
from maskdec_cli.options import add_answer_options, add_device_option, with_signed_texts
from maskdec_cli.reading import add_lexicon_options, lexicon_options
from maskdec_io.folder import is_export
from maskdec_io.lookup import read_lexicon
from modeling_maskdec.answering import Answerer
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.words import SpellOut

MOST_BEAMS = 256


def main(argv: Sequence[str]) -> int:
    args = _parse(argv)
    beams = args.beams or args.n_best or 1
    settings = {"num_beams": beams, "batch_size": MOST_BEAMS // beams, "num_return_sequences": args.n_best or 1}
    settings |= {"return_scores": bool(args.n_best), "sentences": args.sentences and not args.as_lexicon}
    settings |= {name: getattr(args, name) for name in ("align", "allow_unfamiliar", "max_new_tokens")}
    settings |= {"spell_out": _spelling_out(args.spell_out)} if args.spell_out else {}
    with ExitStack() as stack:
        file = sys.stdin if args.input in (None, "-") else stack.enter_context(Path(args.input).open(encoding="utf-8"))
        lexicon = read_lexicon(args.lexicon, **args.reading)
        answerer = stack.enter_context(loaded_answerer(args.model, args.device, lexicon=lexicon, **settings))
        groups: Groups = [args.texts] if args.texts else typed_lines() if file.isatty() else arriving_lines(file.buffer)
        faults = Faults("input" if args.texts else "line")
        if args.as_lexicon:
            write_lexicon(answerer, numbered(groups), faults, args.sentences)
        else:
            write_answers(answerer, numbered(groups), faults)
    return faults.status


@contextmanager
def loaded_answerer(location: str, device: str | None, **settings: Any) -> Iterator[Answerer]:
    """The settings are the pipeline's. torch is imported here, and nowhere else in this command."""
    if is_export(location):
        from maskdec_io.predictor import export_answerer

        if device not in (None, "cpu"):
            raise MaskDecError(f"An export runs on the CPU. For --device {device}, name the model itself.")
        yield export_answerer(location, **settings)
        return

    with quick_imports():
        from maskdec.loading import load_model
        from maskdec.threads import sharing_cores
        from modeling_maskdec.pipeline_maskdec import model_answerer

    model, tokenizer = load_model(location, device)
    with sharing_cores(model):
        yield model_answerer(model, tokenizer, **settings)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = command_parser("predict")
    parser.add_argument("model", metavar="MODEL", help=f"an export, {MODEL_HELP}")
    parser.add_argument("texts", metavar="TEXT", nargs="*", default=[], help="inputs, such as 1+100")
    parser.add_argument("--input", metavar="FILE", help="one input a line (default without TEXT: standard input)")
    parser.add_argument("--beams", type=_beam_count, metavar="N", help="search with N beams (default: greedy)")
    parser.add_argument(
        "--n-best", type=_beam_count, metavar="N", help="N answers a line, each with its log-probability, between tabs"
    )
    add_lexicon_options(parser)
    parser.add_argument("--spell-out", metavar="FILE:NAME", help="your function that gives the words for a number")
    parser.add_argument(
        "--as-lexicon", action="store_true", help="write a lexicon for Kaldi or the Montreal Forced Aligner"
    )
    parser.add_argument("--align", action="store_true", help="after each answer and a tab, each letter's symbols")
    add_answer_options(parser)
    add_device_option(parser)
    args = parser.parse_intermixed_args(with_signed_texts(argv))
    args.reading = lexicon_options(parser, args)
    if args.align and args.as_lexicon:
        parser.error("a lexicon has no column for --align")
    if args.spell_out and not (args.sentences or args.as_lexicon):
        parser.error("--spell-out is for the numbers of --sentences or --as-lexicon")
    if args.texts and args.input:
        parser.error("give TEXT or --input, not both")
    if args.n_best and args.beams and args.n_best > args.beams:
        parser.error(f"--n-best {args.n_best} needs at least as many --beams")
    if (args.n_best or 1) > 1 and args.sentences and not args.as_lexicon:
        parser.error("a sentence gets one answer; add --as-lexicon for the N best answers of each word")
    return args


def _spelling_out(reference: str) -> SpellOut:
    from maskdec.tasks.user_code import blaming, imported

    return blaming("--spell-out")(imported(reference, "--spell-out"))


def _beam_count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MOST_BEAMS:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to {MOST_BEAMS}, not {text!r}")
    return int(text)
