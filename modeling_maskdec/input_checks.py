"""The checks on a source and the limit on its answer, which every route shares. They need no torch."""

import math
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from .domain import Domain, Tokens, is_reversed, named, widened
from .errors import MaskDecError, MaskDecWarning
from .spelling import is_tag

ALWAYS_AFFORDABLE = 4096  # tokens, even under full attention
MOST_MARK_PAIRS = 2**22
SPARE_TOKENS = 64
OVERRIDE = "To see its answer anyway, pass allow_unfamiliar=True or --allow-unfamiliar."
ADDED_TOKEN = "\ufffd"  # stands for any token that was added after the config's vocabulary was written


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:37]}...")


def checked_text(config: Any, tokenizer: Any, text: object, allow_unfamiliar: bool = False) -> str:
    """The text as the model should read it. Raises if the model cannot."""
    if not isinstance(text, str):
        raise MaskDecError(f"An input must be text, not {type(text).__name__}: {textwrap.shorten(repr(text), 60)}")
    _check_length(config, text, len(text), "characters")  # before any work on it
    text, domain = tokenizer.clean(text), domain_for(config, tokenizer)
    (tokens,) = tokenizer.split_texts([text])
    if not tokens:
        raise MaskDecError("The input is empty.")
    if tokenizer.framed and is_tag(tokens[0]):
        raise MaskDecError(f"The input {quoted(text)} has tags, but no letters.")
    _check_length(config, text, len(tokens) + 2 * tokenizer.framed, "symbols")
    check_symbols(domain, tokens, allow_unfamiliar, text)
    if tokenizer.arithmetic and (unseen := tokenizer.unseen(tokens)):  # such a sum has no answer to study
        raise MaskDecError(f"The input {quoted(text)} has a symbol that is unknown to this model: {named(unseen)}.")
    return text


def domain_for(config: Any, tokenizer: Any) -> Domain:
    return Domain(config, tokenizer.users_tokens())


def check_symbols(domain: Domain, tokens: Tokens, allow_unfamiliar: bool, text: str | None = None) -> None:
    """Refuse a source that is outside the domain, or that would cost too much."""
    if not allow_unfamiliar and (refusal := domain.refusal(tokens)):
        raise MaskDecError(f"The input {quoted(text or ''.join(tokens))} {refusal}. {OVERRIDE}")
    if len(tokens) > ALWAYS_AFFORDABLE:
        _check_cost(domain.config, text or "".join(tokens), tokens)
    if (working := domain.working_length(tokens)) > domain.most_working:
        raise MaskDecError(
            f"The input {quoted(text or ''.join(tokens))} needs up to {working:,} tokens of working, and this model's "
            f"limit is {domain.most_working:,} (max_working_length)."
        )


def warn_of_doubts(domain: Domain, sources: Iterable[Tokens]) -> None:
    """One warning for a whole call, which names the first doubtful input."""
    if doubts := [(tokens, doubt) for tokens in sources if (doubt := domain.doubt(tokens))]:
        tokens, doubt = doubts[0]
        others = f" {len(doubts) - 1:,} more inputs are in doubt too." if len(doubts) > 1 else ""
        message = f"The input {quoted(''.join(tokens))} {doubt}, so the result may be wrong.{others}"
        warnings.warn(message, MaskDecWarning, stacklevel=4)


def source_tokens(config: Any, rows: Iterable[Sequence[int]]) -> list[list[str]]:
    """Unpadded rows of ids as the symbols that were written, without the frame of a walking decoder's source."""
    names, order = dict(enumerate(config.tokens())), -1 if is_reversed(config) else 1
    if config.max_symbols_per_letter:
        rows = ([one for one in row if one not in (config.bos_token_id, config.eos_token_id)] for row in rows)
    return [[names.get(one, ADDED_TOKEN) for one in row[::order]] for row in rows]


def answer_limits(config: Any, sources: Iterable[Tokens]) -> list[int]:
    """How many tokens each answer may have when nobody sets a limit. It depends on its own source alone."""
    domain, per_symbol = Domain(config), (config.max_symbols_per_letter or 1) + 1
    source, target = config.trained_source_length or 1, config.trained_target_length or 0
    power = config.trained_growth or 1

    def limit(tokens: Tokens) -> int:
        grown = min(2 * target * (len(tokens) / source) ** power, domain.most_working)
        return max(domain.working_length(tokens), per_symbol * len(tokens), target, math.ceil(grown)) + SPARE_TOKENS

    return list(map(limit, sources))


def widen(config: Any, rows: Iterable[Sequence[int]], target_lengths: Iterable[int]) -> None:
    """Let the domain and the answer limit follow sources, as unpadded ids, that the model is being trained on."""
    sources = source_tokens(config, rows)
    config.domain = config.domain and widened(config.domain, sources)
    if config.trained_source_length is not None:
        config.trained_source_length = max([config.trained_source_length, *map(len, sources)])
    config.trained_target_length = max([config.trained_target_length or 0, *target_lengths])


def _check_cost(config: Any, text: str, tokens: Tokens) -> None:
    """A window gains keys with each mark that restarts its counter, and a global token is a key for every query."""
    marks = sum(map(set(config.source_marks).__contains__, tokens))
    if marks * len(tokens) > MOST_MARK_PAIRS:
        raise MaskDecError(
            f"The input {quoted(text)} is too costly: it has {len(tokens):,} symbols and {marks:,} operators or other "
            f"marks, and the limit for the two multiplied is {MOST_MARK_PAIRS:,}."
        )


def _check_length(config: Any, text: str, length: int, unit: str) -> None:
    if length > config.max_source_length:
        raise MaskDecError(
            f"The input {quoted(text)} has {length:,} {unit}, and this model's limit is "
            f"{config.max_source_length:,} (max_source_length)."
        )
