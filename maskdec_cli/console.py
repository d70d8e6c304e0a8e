"""How every process of every command writes."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def plain_output() -> Iterator[None]:
    """UTF-8 whatever the locale, and each warning on one line."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        yield
