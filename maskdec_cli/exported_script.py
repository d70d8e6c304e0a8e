"""Answer inputs with the exported model in this folder: `python predict.py 1+100`. It needs onnxruntime and numpy.

From Python, with this folder on `sys.path`:

    from predict import Predictor
    Predictor(folder)(["1+100"])
"""

import argparse
import sys
from pathlib import Path

from maskdec_cli.answer_lines import Faults, numbered, write_answers
from maskdec_cli.console import exit_status, plain_output
from maskdec_cli.input_lines import arriving_lines, typed_lines
from maskdec_cli.options import add_answer_options, with_signed_texts
from maskdec_io.predictor import Predictor


def main() -> int:
    parser = argparse.ArgumentParser(description="answer inputs, one a line")
    parser.add_argument("texts", metavar="TEXT", nargs="*", default=[], help="inputs (default: standard input)")
    parser.add_argument("--scores", action="store_true", help="after each answer and a tab, its log-probability")
    parser.add_argument("--lexicon", metavar="FILE", help="look words up here, and ask the model only for the others")
    parser.add_argument("--sentences", action="store_true", help="answer each word of a line, and keep its punctuation")
    add_answer_options(parser)
    args = parser.parse_intermixed_args(with_signed_texts(sys.argv[1:]))
    settings = {name: getattr(args, name) for name in ("lexicon", "sentences", "allow_unfamiliar", "max_new_tokens")}
    predictor = Predictor(Path(__file__).parent, **settings)
    groups = [args.texts] if args.texts else typed_lines() if sys.stdin.isatty() else arriving_lines(sys.stdin.buffer)
    faults = Faults("input" if args.texts else "line")
    write_answers(predictor.answerer if args.scores else predictor.unscored(), numbered(groups), faults)
    return faults.status


if __name__ == "__main__":
    with plain_output():
        sys.exit(exit_status(main))
