"""The lines that `maskdec predict` answers, in groups, as they arrive."""

import codecs
import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from modeling_maskdec.errors import MaskDecError

BLOCK_BYTES = 2**16
PROMPT = "> "
INVALID_BYTE = re.compile("[\ud800-\udfff]")  # Python keeps each as a lone surrogate


def arriving_lines(stream: Any) -> Iterator[list[str]]:
    """The whole lines that have arrived: thousands at a time from a file, or one from a program that waits."""
    block = stream.read1(BLOCK_BYTES)
    pending: list[str] = []
    by_mark = codecs.getincrementaldecoder(json.detect_encoding(block))("surrogateescape")  # by its byte-order mark
    decoder = io.IncrementalNewlineDecoder(by_mark, translate=True)
    while True:
        try:
            whole, newline, rest = decoder.decode(block, final=not block).rpartition("\n")
        except UnicodeError as error:
            raise MaskDecError(f"the input is not text ({error}); save it as UTF-8") from None
        if newline:
            yield "".join([*pending, whole]).split("\n")
            pending.clear()
        pending.append(rest)
        if not block:
            break
        block = stream.read1(BLOCK_BYTES)
    yield ["".join(pending)] if any(pending) else []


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


def valid_text(line: str) -> str:
    """The line, if all its bytes were text."""
    if INVALID_BYTE.search(line):
        raise MaskDecError("The input is not UTF-8 text.")
    return line.removeprefix("\ufeff")  # joined files have more byte-order marks
