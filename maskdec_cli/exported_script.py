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
from maskdec_cli.reading import add_lexicon_options, lexicon_options
from maskdec_io.lookup import read_lexicon
from maskdec_io.predictor import Predictor


def main() -> int:
    parser = argparse.ArgumentParser(description="answer inputs, one a line")
    parser.add_argument("texts", metavar="TEXT", nargs="*", default=[], help="inputs (default: standard input)")
    parser.add_argument("--scores", action="store_true", help="after each answer and a tab, its log-probability")
    add_lexicon_options(parser)
    add_answer_options(parser)
    args = parser.parse_intermixed_args(with_signed_texts(sys.argv[1:]))
    settings = {name: getattr(args, name) for name in ("sentences", "allow_unfamiliar", "max_new_tokens")}
    lexicon = read_lexicon(args.lexicon, **lexicon_options(parser, args))
    predictor = Predictor(Path(__file__).parent, lexicon=lexicon, **settings)
    groups = [args.texts] if args.texts else typed_lines() if sys.stdin.isatty() else arriving_lines(sys.stdin.buffer)
    faults = Faults("input" if args.texts else "line")
    write_answers(predictor.answerer if args.scores else predictor.unscored(), numbered(groups), faults)
    return faults.status


if __name__ == "__main__":
    with plain_output():
        sys.exit(exit_status(main))
