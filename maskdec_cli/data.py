"""`maskdec data`: show the pairs of a file as they were read."""

import json
import re
import sys
from collections.abc import Sequence

from maskdec_cli import command_parser
from maskdec_cli.reading import add_format_options, format_options

# JSON allows these bare, but terminals obey the first, and many readers break lines at the last.
UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029]")


def main(argv: Sequence[str]) -> None:
    parser = command_parser("data")
    parser.add_argument(
        "file", metavar="FILE", help="a table, a lexicon, lines like 0+10=10, a datasets folder or a Hub dataset"
    )
    parser.add_argument("--split", help="which split of a datasets folder or a Hub dataset (default: test)")
    add_format_options(parser)
    args = parser.parse_args(argv)

    from maskdec_io.file_format import FileFormat
    from maskdec_io.pairs import read_and_describe

    file_format = FileFormat(**format_options(args))
    pairs, layout, *_ = read_and_describe(args.file, args.split, file_format)
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for source, target in pairs:
        record = {"source": source, "target": target}
        if file_format.feature_column is not None:
            record["source"], _, record["features"] = source.rpartition("\t")
        line = UNSAFE.sub(lambda mark: f"\\u{ord(mark[0]):04x}", encode(record))
        sys.stdout.buffer.write(f"{line}\n".encode())  # UTF-8, whatever the locale
    sys.stdout.buffer.flush()
    print(f"{len(pairs):,} {'pair' if len(pairs) == 1 else 'pairs'}: {layout}", file=sys.stderr)
