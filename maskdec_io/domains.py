"""The domains that tasks give their models. They need no torch, since stored models and exports get them too."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from modeling_maskdec.spelling import DIGITS

GUESSED_LENGTH = 1.5  # times the longest source in training: natural text has rare long words, and they are worth a try


def operand_domain(operands: dict[str, list[int]]) -> dict[str, Any]:
    """One operator between two whole numbers. `operands` has the fewest and the most digits for each operator."""
    rules: list[dict[str, Any]] = [
        {"search": "[^0-9](?:(?<![0-9].)|$)", "fault": "lacks a number beside an operator"},
        {"search": "[^0-9][0-9]+[^0-9]", "fault": "has a second operator"},
        {"search": "^[0-9]+$", "fault": "has no operator"},
        {"search": "0(?<![0-9]0)[0-9]", "fault": "has a number with a leading zero"},
    ]
    for operator, (fewest, most) in operands.items():
        sign = f"[{operator}]"
        search = f"^(?=[0-9]*{sign})[0-9]{{LIMIT}}[0-9]|{sign}[0-9]{{LIMIT}}[0-9]"
        rules.append(
            {"search": search, "limit": most, "long_input": True, "fault": "has a number of over LIMIT digits"}
        )
        if fewest > 1:
            search = f"^[0-9]{{1,{fewest - 1}}}(?={sign})|{sign}[0-9]{{1,{fewest - 1}}}$"
            rules.append({"search": search, "fault": f"has a number of under {fewest} digits"})
    takes = f"{' or '.join(f'a{operator}b' for operator in operands)}, where a and b are whole numbers"
    return {"takes": takes, "symbols": sorted([*DIGITS, *operands]), "rules": rules}


def symbol_domain(symbols: Iterable[str], longest: int) -> dict[str, Any]:
    """For a task whose answers follow a rule, so that a guess is of no use."""
    return {"takes": "only the symbols and the lengths of its training", "symbols": sorted(symbols), "longest": longest}


def text_domain(symbols: Iterable[str], longest: int, *, has_tags: bool, has_words: bool) -> dict[str, Any]:
    """For natural text, where a rare letter is guessed at."""
    rules = [{"search": "^[^\t]*$", "fault": "has no tags"}] if has_tags else []
    rules += [{"search": "^[ -@]*(?:\t|$)", "fault": "has no letter"}] if has_words else []
    takes = "inputs like those of its training" + ", with tags after a tab" * has_tags
    domain = symbol_domain(symbols, math.ceil(GUESSED_LENGTH * longest))
    return domain | {"takes": takes, "guesses": True, "rules": rules}


def pairs_domain(symbols: Collection[str], longest: int, *, has_tags: bool, has_words: bool) -> dict[str, Any]:
    """Sources that have no letter, such as dates or expressions, are no natural text."""
    if has_tags or any(map(str.isalpha, "".join(symbols))):
        return text_domain(symbols, longest, has_tags=has_tags, has_words=has_words)
    return symbol_domain(symbols, longest)


def growth(source_lengths: Sequence[int], target_lengths: Sequence[int]) -> int:
    """The power of a source's length that its target's grows with, from the longest and those half as long."""
    longest, pairs = max(source_lengths), list(zip(source_lengths, target_lengths, strict=True))
    source, target = max((pair for pair in pairs if pair[0] <= longest / 2 and min(pair) > 0), default=min(pairs))
    if not 0 < source < longest or target == 0:
        return 1
    return min(max(math.ceil(math.log(max(target_lengths) / target, longest / source) - 0.2), 1), 3)
