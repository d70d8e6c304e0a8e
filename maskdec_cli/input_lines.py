"""The lines that `maskdec predict` answers, in groups, as they arrive."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from modeling_maskdec.errors import MaskDecError

BLOCK_BYTES = 2**16
PROMPT = "> "
SAVE_AS_UTF_8 = "the input is UTF-16, as Excel's Unicode Text and PowerShell's > write it; save it as UTF-8"


def arriving_lines(stream: Any) -> Iterator[list[bytes]]:
    """The whole lines that have arrived: thousands at a time from a file, or one from a program that waits."""
    pending, is_first = bytearray(), True
    while block := stream.read1(BLOCK_BYTES):
        if is_first and _is_utf_16(block):
            raise MaskDecError(SAVE_AS_UTF_8)
        is_first = False
        whole, newline, rest = block.rpartition(b"\n")
        if newline:
            yield (bytes(pending) + whole + newline).splitlines()
            pending.clear()
        pending += rest
    yield bytes(pending).splitlines()


def typed_lines() -> Iterator[list[str]]:
    """What somebody types at a prompt, until Ctrl-D."""
    with suppress(ImportError):  # Windows has no readline, and its console edits lines itself
        import readline  # noqa: F401  (importing it gives input() editing and a history)
    while True:
        if not sys.stdout.isatty():  # input() would write its prompt among the answers
            print(PROMPT, end="", file=sys.stderr, flush=True)
        try:
            line = input(PROMPT if sys.stdout.isatty() else "")
        except EOFError:
            print(file=sys.stderr)
            return
        if line.strip():
            yield [line]


def decoded(line: str | bytes) -> str:
    try:
        return line if isinstance(line, str) else line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise MaskDecError("The input is not UTF-8 text.") from None


def _is_utf_16(start: bytes) -> bool:
    """It has a byte-order mark, or a zero in each of its first two characters."""
    return start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0\0" in (start[0:4:2], start[1:4:2])
