"""How every process of every command writes."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from modeling_maskdec.errors import MaskDecError


@contextmanager
def plain_output() -> Iterator[None]:
    """UTF-8 whatever the locale, and each warning on one line."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        yield


@contextmanager
def quick_imports() -> Iterator[None]:
    """torch and transformers make a million objects that stay. Searching them for garbage is a quarter of the start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def exit_status(command: Callable[[], int | None]) -> int:
    """A user's mistake gets one line, and no traceback."""
    try:
        return command() or 0
    except BrokenPipeError:  # as under `| head`; Python's last flush would fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (MaskDecError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
