"""A text file as lines."""

import gzip
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from modeling_maskdec.errors import MaskDecError

SAMPLED_LINES = 200
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # of .xlsx, .ods and .zip; of .xls
CMUDICT_START = b";;; # CMUdict"  # version 0.7b is published in Latin-1, for one word's sake


def read_lines(path: Path, encoding: str) -> list[str]:
    content = path.read_bytes()
    if path.suffix.lower() == ".gz":
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise MaskDecError(f"this is not a whole gzip file ({error})") from None
    if content.startswith(WORKBOOK_STARTS):
        raise MaskDecError("this is a workbook or an archive, whatever its name; export or unpack it as TSV or CSV")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        if content.startswith(CMUDICT_START):
            return _split(content.decode("latin-1"))
        before = error.object[: error.start].decode(encoding, "replace")
        raise _not_text(before, encoding, f"it has the byte {error.object[error.start]:#04x}") from None
    if "\0" in text:  # valid in UTF-8, but never typed
        raise _not_text(text.partition("\0")[0], encoding, "it has a zero byte")
    return _split(text)


def filled_lines(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def first_lines(lines: Iterable[str]) -> list[str]:
    """Enough lines to tell a format by."""
    return list(islice(filter(str.strip, lines), SAMPLED_LINES))


def title_hint(lines: Sequence[str], number: int) -> str:
    """The end of a message about a bad line, if that line is the first."""
    first_number, _ = next(filled_lines(lines))
    return f", or --data.skip_rows {number} if it is a title" if number == first_number else ""


def _split(text: str) -> list[str]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n")  # joined files have byte-order marks inside
    return text.split("\n")  # not splitlines, which also breaks at form feeds and U+2028


def _not_text(before: str, encoding: str, cause: str) -> MaskDecError:
    return MaskDecError(
        f"line {len(_split(before))} is not {encoding} text ({cause}); save it as UTF-8, or give --data.encoding: "
        "utf-16 for Excel's Unicode Text, cp1252 for its CSV in Western Europe and the Americas"
    )
