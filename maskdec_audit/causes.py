"""From the shape of a leak, and from how the attention calls were masked, to the mistake that most likely made it.

Where the evidence points to none, the cause is empty.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from maskdec_audit.batches import at_boundary
from maskdec_audit.instruments import Attention

TRANSPOSED = "the causal mask is transposed or inverted, so it shows the future and hides the past; keep key <= query"
ONE_TOO_FAR = "the causal mask is off by one and shows the next token; keep key <= query, as in tril(diagonal=0)"
ONE_TOO_SHORT = (
    "the causal mask is off by one and hides each token from itself; keep key <= query, as in tril(diagonal=0)"
)
NO_CAUSAL_MASK = "the causal mask is missing, or does not reach every layer"
JOINED_BY_OR = "the pad mask and the causal mask are joined by OR; a key must be real AND not in the future"
MULTIPLIED = "the scores are multiplied by the mask, and a score of 0 still gets weight; fill with -inf instead"
ZEROED_AFTER = "the weights are zeroed after the softmax, whose sum has counted the forbidden keys; mask before it"
MASK_ADDED = "a 0/1 mask is added to the scores, which hides nothing; pass a boolean mask, or add 0 and -inf"
FINITE_FILL = (
    "a query has no allowed key, and with a finite fill such as -1e9 the softmax averages the forbidden ones; "
    "give such a row zero weights"
)
EMPTY_ROW = "a query has no allowed key, and the softmax of a row of -inf is NaN; give such a row zero weights"
INVERTED_PAD_MASK = "the pad mask is inverted; libraries differ on whether True means 'attend' or 'ignore'"
NO_PAD_MASK = "the pad mask is missing here, hides rows where it should hide columns, or is made from the wrong pad id"
SOME_LATER_KEYS = (
    "the mask shows some later keys and hides others; if it is meant to, say so with expect= or with labels"
)
STRAY_IS_CAUSAL = (
    "the attention is causal {} padding and not {} it. An is_causal flag counts only when no mask is passed, so check "
    "that it agrees with the mask"
)
OTHER_MASK = "the real tokens get another mask when there is padding"
POOLING = "the pooling reads padded positions; average over the real ones, or take the last real one"
PADDING_COUNTED = "padding is counted: in a mean, a softmax's sum, a length or positions taken from the end"
THREE_DIMENSIONS = (
    "a mask of shape [batch, query, key] is broadcast over the heads, so head h gets the mask of row h; "
    "give it a head axis with mask[:, None]"
)
SHARED_MASK = "one row's mask, or its length, is used for another row"
MIXED_ROWS = "the batch axis is mixed with another: see batch_first, view and reshape, and norms over the batch"
ROW_NUMBER = "positions are counted along the batch axis: see batch_first in the position encoding"
CACHE_FIRST_PASS = "the output depends on how many tokens follow, or use_cache changes the mask"
CACHE_MISALIGNED = (
    "a cached step loses its place: positions restart at 0, the causal mask is aligned top-left (is_causal=True), "
    "or a cached state is not passed on"
)
CACHE_LATER_STEP = "a step of one token uses another mask or position than the full pass, as when it forgets a window"
CAUSAL_CROSS = "cross-attention has a causal mask; the whole source is known from the start, so hide only its padding"
POSITIONS_SHIFT = (
    "positions count padding too. Pad on the right, or pass position_ids that count real tokens (generate() does)"
)
CACHE_WINDOW = (
    "the cache or the full pass forgets the window: it shows keys that have left it, or drops those still in it"
)
NO_SOURCE = "the cross mask is empty, or the encoder's output never reaches the decoder"
ONLY_IN_TRAINING = "the model takes another path when self.training is set"
BATCH_STATISTICS = "a batch norm takes its statistics over all rows and positions, padding and later tokens included"
CACHE_STOPS_PACKING = (
    "with a cache, transformers ignores the restarts of position_ids; pass use_cache=False or set it in the config"
)
ONES_STOP_PACKING = "an attention_mask of all ones switches off packing by position_ids; leave it out of the batch"
PAD_MASK_STOPS_PACKING = (
    "a 2-D attention_mask switches off packing by position_ids; pad on the right and leave it out, or pass a 4-D "
    "block mask"
)
PLAIN_CAUSAL_MASK = (
    "the mask is a plain one that knows no documents, and restarting position_ids alone hides nothing in this model; "
    "pass a 4-D block mask"
)
PLAIN_GIVEN_MASK = "the mask is a plain one that knows no documents; AND it with document[query] == document[key]"
BOUNDARY_OFF_BY_ONE = "the block mask is off by one at a boundary, and counts a token to the document beside it"
WRONG_BLOCKS = "the blocks of the mask are not the documents"
UNTOLD_BOUNDARIES = "; a kernel or a recurrent state must be told the boundaries (seq_idx, cu_seq_lens)"
NO_LABELS = "truncation or a prompt mask has set every label to -100"
LABELLED_PADDING = "the labels were copied or padded with the pad id; set them to -100 at padding"
LABELLED_START = "the labels were joined like the ids; set the label of each document's first token to -100"
LABELLED_AFTER_PADDING = "the row is padded on the left; pad on the right, or set its first real label to -100"
UNSHIFTED_LABELS = "decoder_input_ids are not shifted; they must be the labels moved right, after a start token"
SHIFTED_TWICE = "most transformers decoders shift the labels themselves, and would learn the token after the next"


@dataclass(frozen=True)
class Evidence:
    calls: list[tuple[Attention, Tensor]]  # each attention call in the leak's row, with the pairs that it must hide
    measured: Tensor | None  # the first measured mask that shows the leak, if only attention can have made it
    convolves: bool
    pooled: bool  # the leak shows in a pooled output alone

    def cause(self, of_mask: Callable[[Tensor], str]) -> str:
        """`of_mask` judges a mask of the wrong shape."""
        for call, forbidden in self.calls:
            leaking = forbidden & (call.allowed | call.filled)
            if leaking.any():
                return _misapplied(call, leaking) or of_mask(call.allowed)
        return POOLING if self.pooled else outside_attention(self.convolves) if self.calls else ""


def _misapplied(call: Attention, leaking: Tensor) -> str | None:
    """The cause where the mask may have the right shape but is applied in the wrong way."""
    if call.mask_added:
        return MASK_ADDED
    if call.filled[leaking].all():
        return TRANSPOSED if call.allowed.triu(1).any() and not call.allowed.tril(-1).any() else FINITE_FILL
    if call.zeroed_after[leaking].all():
        return ZEROED_AFTER
    return MULTIPLIED if call.zero_score[leaking].all() else None


def outside_attention(convolves: bool) -> str:
    hint = ", and the model runs a convolution" if convolves else ""
    return f"no attention mask lets this through, so something else mixes positions{hint}"


def of_future(joined_by_or: bool, evidence: Evidence) -> str:
    def of_mask(allowed: Tensor) -> str:
        shown = allowed.any(0)  # all but the padding
        allowed = allowed[shown][:, shown] if allowed.diagonal().any() else allowed
        if not allowed.tril(-1).any():
            return TRANSPOSED
        if not allowed.triu(2).any() and allowed.diagonal(1).all():
            return ONE_TOO_FAR
        return JOINED_BY_OR if joined_by_or else NO_CAUSAL_MASK if torch.equal(allowed, allowed.mT) else SOME_LATER_KEYS

    return evidence.cause(of_mask) or ("" if evidence.measured is None else of_mask(evidence.measured))


def of_padding(real: Tensor, joined_by_or: bool, evidence: Evidence) -> str:
    shaped = JOINED_BY_OR if joined_by_or else NO_PAD_MASK
    return evidence.cause(lambda allowed: shaped if allowed[:, real].any() else INVERTED_PAD_MASK)


def of_packing(queries: Tensor, keys: Tensor, across: Tensor, given_mask: bool, evidence: Evidence) -> str:
    """`queries` and `keys` number the documents; `across` holds the pairs of real tokens in different ones."""

    def of_mask(allowed: Tensor) -> str:
        leaking = allowed & across
        # A plain mask, windowed or not, treats all pairs at one distance alike.
        distance = torch.arange(len(queries))[:, None] - torch.arange(len(keys))
        as_near = across & torch.isin(distance, distance[leaking].unique())
        if leaking[as_near].all() and leaking[distance > 1].any():
            return PLAIN_GIVEN_MASK if given_mask else PLAIN_CAUSAL_MASK
        inside = ~at_boundary(queries)[:, None] & ~at_boundary(keys)
        return WRONG_BLOCKS if (leaking & inside).any() else BOUNDARY_OFF_BY_ONE

    cause = evidence.cause(of_mask)
    return cause + UNTOLD_BOUNDARIES if cause == outside_attention(evidence.convolves) else cause


def of_other_masks(padded: list[Tensor], bare: list[Tensor], cause: str) -> str:
    """From the same real tokens' masks in a padded batch and in one without padding. Empty if they are the same."""
    for one, other in zip(padded, bare, strict=False):
        if one.shape == other.shape and one.triu(1).any() != other.triu(1).any():
            return STRAY_IS_CAUSAL.format(*(("without", "with") if one.triu(1).any() else ("with", "without")))
        if not torch.equal(one, other):
            return cause
    return ""


def safe_packing(ways: list[str]) -> str:
    if not ways:
        return "none of these ways keeps documents apart; give each its own row, or test your own way with batch="
    return f"the model hides other documents only in some calls. Safe: {'; or '.join(ways)}"


def of_cache(query: int, stops: list[int]) -> str:
    """By the first step that differs: the prompt, a step of several tokens, or a step of one."""
    step = bisect.bisect_right(stops, query)
    if not step:
        return CACHE_FIRST_PASS
    return CACHE_MISALIGNED if stops[step] - stops[step - 1] > 1 else CACHE_LATER_STEP


def hidden_token(token: int, pad_token_id: int | None) -> str:
    pad = "" if pad_token_id in (None, token) else f", while the pad id is {pad_token_id}"
    return f"the mask is made from ids != {token}{pad}; make it from attention_mask, or from an id that only pads"
