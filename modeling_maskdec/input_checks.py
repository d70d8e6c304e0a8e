"""Why a text cannot be answered, or why its answer may be wrong. It needs no torch or transformers."""

import ast
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from .errors import MaskDecError
from .spelling import TAGS_START

ALWAYS_AFFORDABLE = 4096  # tokens, even under full attention
MOST_MARK_PAIRS = 2**22


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:37]}...")


def checked_text(config: Any, tokenizer: Any, text: object) -> str:
    """The text as the model should read it. Raises if the model cannot."""
    if not isinstance(text, str):
        raise MaskDecError(f"An input must be text, not {type(text).__name__}: {textwrap.shorten(repr(text), 60)}")
    _check_length(config, text, len(text), "characters")  # before any work on it
    cleaned = tokenizer.clean(text)
    (tokens,) = tokenizer.split_texts([cleaned])
    if not tokens:
        raise MaskDecError("The input is empty.")
    if tokenizer.framed and tokens[0][:-1].startswith(TAGS_START):
        raise MaskDecError(f"The input {quoted(text)} has tags, but no letters.")
    _check_length(config, text, len(tokens) + 2 * tokenizer.framed, "symbols")
    _check_cost(config, tokenizer, text, tokens)
    answer_limit(config, len(tokens), working_rows(config, tokenizer, tokens))
    # A sum with a stray character has no answer. A word with a rare letter still has a likely one, and gets a warning.
    if tokenizer.arithmetic and (unseen := tokenizer.unseen(tokens)):
        raise MaskDecError(f"The input {quoted(text)} has a character that is unknown to this model: {named(unseen)}.")
    return cleaned


def answer_limit(config: Any, source_length: int, rows: int = 0) -> int:
    """How many tokens `generate()` allows when nobody sets a limit. `rows` of working come before the answer's."""
    if rows and (rows + 1) * source_length > config.max_working_length:
        raise MaskDecError(
            f"An input needs up to {(rows + 1) * source_length:,} tokens of working, and this model's limit is "
            f"{config.max_working_length:,} (max_working_length)."
        )
    return (
        max(max(rows + 1, (config.max_symbols_per_letter or 1) + 1) * source_length, config.trained_target_length or 0)
        + 64
    )


def working_rows(config: Any, tokenizer: Any, tokens: list[str]) -> int:
    """How many rows of working a source takes, given its tokens in written order."""
    mark, ordered = config.row_for_each_token_before, tokens[::-1] if tokenizer.reverse else tokens
    return 0 if mark is None else [*ordered, mark].index(mark)


def _check_cost(config: Any, tokenizer: Any, text: str, tokens: list[str]) -> None:
    """A window gains keys with each mark that restarts its counter, and a global token is a key for every query."""
    if len(tokens) <= ALWAYS_AFFORDABLE:
        return
    patterns, counters = [config.encoder_pattern or "", config.cross_pattern or ""], (config.counters or {}).values()
    listed, ids = _arguments("tokens", patterns) | _arguments("since", counters), tokenizer.get_vocab()
    reads_places = "place" in "".join(patterns).lower()  # which start again after any other token than a digit
    marks = sum(one in listed or ids.get(one) in listed or (reads_places and not one.isdigit()) for one in tokens)
    if marks * len(tokens) > MOST_MARK_PAIRS:
        raise MaskDecError(
            f"The input {quoted(text)} is too costly: it has {len(tokens):,} symbols and {marks:,} operators or other "
            f"marks, and the limit for the two multiplied is {MOST_MARK_PAIRS:,}."
        )


def _arguments(keyword: str, calls: Iterable[str]) -> set[object]:
    """The values that the text of patterns or counters lists under a keyword."""
    nodes = [node for text in calls for node in ast.walk(ast.parse(text.strip()))]
    lists = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == keyword]
    return {node.value for one in lists for node in ast.walk(one) if isinstance(node, ast.Constant)}


def _check_length(config: Any, text: str, length: int, unit: str) -> None:
    if length > config.max_source_length:
        raise MaskDecError(
            f"The input {quoted(text)} has {length:,} {unit}, and this model's limit is "
            f"{config.max_source_length:,} (max_source_length)."
        )


def named(symbols: Sequence[str]) -> str:
    """The first few, with the Unicode names of single characters, which may be invisible or look like others."""
    names = [f"{one!r} ({unicodedata.name(one, 'unnamed').lower()})" if len(one) == 1 else repr(one) for one in symbols]
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def too_long(config: Any, length: int) -> str | None:
    longest = config.trained_source_length
    if config.warn_on_long_input and longest is not None and length > longest:
        return f"is longer than any seen in training ({length:,} symbols against {longest:,})"
    return None


def unfamiliarity(config: Any, tokenizer: Any, text: str) -> str | None:
    """How a cleaned text differs from everything in training, as the end of a sentence about it."""
    (tokens,) = tokenizer.split_texts([text])
    if not tokenizer.arithmetic and (unseen := tokenizer.unseen(tokens)):
        return f"has a symbol that no source had in training: {named(unseen)}"
    if tokenizer.feature_separator is not None and TAGS_START not in text:
        return "has no tags, which this model expects after a tab"
    return too_long(config, len(tokens)) or _task_warning(config, text)


def _task_warning(config: Any, text: str) -> str | None:
    """From the first of the task's rules whose regular expression is found in the text."""
    for rule in config.trained_warnings or ():
        if (config.warn_on_long_input or not rule.get("long_input")) and (found := re.search(rule["search"], text)):
            return rule["warning"].replace("{length}", f"{len(found[0]):,}")
    return None


def is_rule(rule: dict[str, Any]) -> bool:
    try:
        return isinstance(re.compile(rule["search"]).pattern, str) and isinstance(rule["warning"], str)
    except (KeyError, TypeError, OverflowError, RecursionError, re.error):
        return False
