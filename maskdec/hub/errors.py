"""What a failed request to the Hugging Face Hub means, and whether to make it again."""

import time
import warnings
from collections.abc import Callable
from typing import TypeVar

from huggingface_hub.errors import HfHubHTTPError

from modeling_maskdec.errors import MaskDecWarning

T = TypeVar("T")

HOW_TO_LOG_IN = "run `hf auth login`, or set HF_TOKEN, with a token that may write"
BUSY = {429, 502, 503, 504}
PAUSES = 2, 6, 18  # seconds


def retrying(request: Callable[[], T]) -> T:
    """The client itself repeats downloads and the upload of a large file, but no other request."""
    for pause in PAUSES:
        try:
            return request()
        except HfHubHTTPError as error:
            if (status := error.response.status_code) not in BUSY:
                raise
            warnings.warn(f"the Hub is busy (HTTP {status}); trying again in {pause} s", MaskDecWarning, stacklevel=2)
            time.sleep(pause)
    return request()


def explain(error: BaseException) -> str:
    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        answer = " ".join(f"HTTP {status} {error.server_message or ''}".split())
        if status == 401:
            return f"the Hub did not accept the token ({answer}); {HOW_TO_LOG_IN}"
        if status == 403:
            return f"the token has no permission for that repository ({answer})"
        if status == 429:
            return f"the Hub has had too many requests from you ({answer}); wait a few minutes and try again"
        return f"the Hub had an error ({answer}); try again later" if status >= 500 else f"the Hub refused ({answer})"
    if isinstance(error, RuntimeError | FileNotFoundError) and error.__cause__:  # how the client wraps a failure
        return explain(error.__cause__)
    return f"the Hub gave no usable answer ({type(error).__name__}: {' '.join(str(error).split())})"
