"""A text file as lines."""

import io
import json
import lzma
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from maskdec_io.file_format import COMPRESSIONS
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.words import SAMPLED_LINES

WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # of .xlsx, .ods and .zip; of .xls
NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # a zero is valid, but never typed; the others stand for invalid bytes


class Lines:
    """Each pass reads the file again, so that a stream of any size takes no memory."""

    def __init__(self, path: Path, encoding: str, skipped: int) -> None:
        self.path, self.encoding = path, encoding
        self.skipped = skipped  # these come out blank, so that the other lines keep their numbers
        self._piped = None if path.is_file() else path.read_bytes()

    def __iter__(self) -> Iterator[str]:
        number, encoding = 0, self.encoding
        with self.path.open("rb") if self._piped is None else io.BytesIO(self._piped) as stored:
            unpack = COMPRESSIONS.get(self.path.suffix.lower())
            file: Any = unpack(stored) if unpack else stored
            try:
                if (start := file.read(4)) in WORKBOOK_STARTS:
                    raise MaskDecError("this is a workbook or an archive, whatever its name; save it as TSV or CSV")
                file.seek(0)
                encoding = json.detect_encoding(start) if encoding == "utf-8" else encoding  # by its byte-order mark
                with io.TextIOWrapper(file, encoding, "surrogateescape") as text:
                    for number, line in enumerate(text, 1):
                        if NOT_TEXT.search(line):
                            raise _not_text(f"line {number}", encoding)
                        yield "" if number <= self.skipped else line.strip("\ufeff\n")  # joined files have more marks
            except UnicodeError:
                raise _not_text(f"line {number + 1} or a later one", encoding) from None
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise MaskDecError(f"this is not a whole {self.path.suffix} file ({error})") from None


def filled_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def first_lines(lines: Iterable[str]) -> list[str]:
    """Enough lines to tell a format by."""
    return list(islice(filter(str.strip, lines), SAMPLED_LINES))


def title_hint(lines: Lines, number: int) -> str:
    """The end of a message about a bad line, if that line is the first."""
    return f", or --data.skip_rows {number} if it is a title" if number == next(filled_lines(lines))[0] else ""


def _not_text(place: str, encoding: str) -> MaskDecError:
    return MaskDecError(
        f"{place} is not {encoding.removesuffix('-sig')} text; save it as UTF-8, or give --data.encoding, "
        "such as cp1252 for the original cmudict-0.7b, or for Excel's CSV in Western Europe and the Americas"
    )
