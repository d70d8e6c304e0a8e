"""The form that all the sources have. A mask is evidence about no other, so the model will refuse those."""

import re
from typing import Any

import numpy as np

from maskdec.contexts import Array
from maskdec.finding.keys import Steps
from maskdec.finding.mask import Mask

SURE = 12  # a symbol that chance would have put first this often, and that never is, cannot come first


def form_of(mask: Mask, pairs: Array) -> dict[str, str]:
    """The `form` and `takes` of a recipe's data section, from the sources of these pairs."""
    steps, source = mask.steps, mask.steps.sources
    if steps.marks and not steps.mark_count:
        counts = np.bincount(source.pair, np.isin(source.ids, steps.marks)).astype(int)[pairs] + 1
        start, length = source.part(steps.marks, np.repeat(pairs, counts), _ranges(0 * counts, counts))
        operand, phrase = _operand(steps, start, length, is_bounded=length.min() == length.max())
        takes = f"{phrase}, any number of times with {_listed(steps, steps.marks, ' or ')} between"
        return {"form": f"{operand}(?:{_one_of(steps, steps.marks)}{operand})*", "takes": takes}

    parts = [source.part(steps.marks, pairs, number) for number in range(steps.mark_count + 1)]
    followed = {steps.tracks[key.track].operand for key in mask.keys if key.clock}
    longest, pieces = max(length.max() for _, length in parts), []
    for number, (start, length) in enumerate(parts):
        if number:
            marks = np.unique(source.ids[start - 1])
            pieces.append((_one_of(steps, marks), _listed(steps, marks, " or ")))
        if length.any():  # a short operand that the steps do not move along, such as a factor, stays short
            is_bounded = length.max() < longest and (number not in followed or length.min() == length.max())
            pieces.append(_operand(steps, start, length, is_bounded))
    expressions, phrases = zip(*pieces[:: -1 if steps.tokenizer.reverse else 1], strict=True)
    return {"form": "".join(expressions), "takes": ", then ".join(phrases)}


def _operand(steps: Steps, start: Array, length: Array, is_bounded: bool) -> tuple[str, str]:
    """As a regular expression, and in words."""
    counts = np.bincount(steps.sources.ids[_ranges(start, length)])
    least, most = (length.min(), length.max()) if is_bounded else (min(length.min(), 1), "")
    symbol, amount = _one_of(steps, counts.nonzero()[0]), f"{least} to {most}" if most else f"{least} or more"
    expression = f"{symbol}{{{least},{most}}}"
    phrase = f"{least if least == most else amount} of {_listed(steps, counts.nonzero()[0], ' ')}"

    firsts = steps.sources.ids[(start + (length - 1) * steps.tokenizer.reverse)[length > 1]]
    late = np.setdiff1d((counts * len(firsts) > SURE * counts.sum()).nonzero()[0], firsts)
    if not len(late):
        return expression, phrase
    return f"(?!{_one_of(steps, late)}{symbol}){expression}", f"{phrase} (no leading {_listed(steps, late, ' or ')})"


def _ranges(start: Array, length: Array) -> Array:
    return np.repeat(start - length.cumsum() + length, length) + np.arange(length.sum())


def _one_of(steps: Steps, tokens: Any) -> str:
    """A domain reads a source as its tokens, and a separated symbol's token starts with the separator."""
    spelled, separator = list(map(re.escape, steps.spelled(tokens))), steps.tokenizer.source_separator
    return f"[{''.join(spelled)}]" if separator is None else f"(?:(?:{'|'.join(spelled)})(?={re.escape(separator)}|$))"


def _listed(steps: Steps, tokens: Any, joint: str) -> str:
    symbols = [steps.symbols[token].replace(" ", "space") for token in tokens]
    return joint.join(symbols if len(symbols) <= 16 else [*symbols[:8], "...", symbols[-1]])
