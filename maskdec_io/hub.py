"""Names on the Hugging Face Hub, what a failed request means, and whether to make it again.

`huggingface_hub` is imported where it is used, since reading a plain file does not need it.
"""

import re
import time
import warnings
from collections.abc import Callable
from typing import TypeVar

from modeling_maskdec.errors import MaskDecWarning

T = TypeVar("T")

# `owner/name`, then a dataset's `:configuration` and an `@revision`, if they are not the default ones.
HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<configuration>[^@/]+))?(?:@(?P<revision>\S+))?", re.ASCII)
HOW_TO_LOG_IN = "run `hf auth login`, or set HF_TOKEN"
BUSY = {429, 502, 503, 504}
PAUSES = 2, 6, 18  # seconds
LONGEST_PAUSE = 600  # the Hub counts requests in windows of five minutes


def retrying(request: Callable[[], T]) -> T:
    """The client itself repeats downloads and the upload of a large file, but no other request."""
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils import parse_ratelimit_headers

    for pause in PAUSES:
        try:
            return request()
        except HfHubHTTPError as error:
            status, limit = error.response.status_code, parse_ratelimit_headers(error.response.headers)
            wait = limit.reset_in_seconds + 1 if limit and status == 429 else pause
            if status not in BUSY or wait > LONGEST_PAUSE:
                raise
            warnings.warn(f"the Hub is busy (HTTP {status}); trying again in {wait} s", MaskDecWarning, stacklevel=2)
            time.sleep(wait)
    return request()


def explain(error: BaseException, missing: str = "the Hub has no such repository") -> str:
    """Why a request failed. `missing` is the reason to give if the repository does not exist, or is private."""
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return f"it is gated on the Hub: ask for access on its page there, and {HOW_TO_LOG_IN}"
    if isinstance(error, errors.RevisionNotFoundError):
        return "its repository on the Hub has no such branch, tag or commit"
    if isinstance(error, errors.RepositoryNotFoundError):
        return missing
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        answer = " ".join(f"HTTP {status} {error.server_message or ''}".split())
        if status == 401:
            return f"the Hub did not accept the token ({answer}); {HOW_TO_LOG_IN}"
        if status == 403:
            return f"the token has no permission for that repository ({answer})"
        if status == 429:
            return f"the Hub has had too many requests from you ({answer}); wait a few minutes and try again"
        return f"the Hub had an error ({answer}); try again later" if status >= 500 else f"the Hub refused ({answer})"
    if isinstance(error, ValueError) and isinstance(error.__cause__, errors.BadRequestError):  # of a card's metadata
        return f"the Hub refused ({' '.join(str(error).split()):.300})"
    if isinstance(error, RuntimeError | OSError) and error.__cause__:  # how the clients wrap a failure
        return explain(error.__cause__, missing)
    return f"the Hub gave no usable answer ({type(error).__name__}: {' '.join(str(error).split())})"
