"""From the shape of a leak, and from how the attention calls were masked, to the mistake that most likely made it."""

import contextlib

import torch
from torch import Tensor
from torch.nn import functional

from maskdec_audit.instruments import Attention
from maskdec_audit.probe import End, Leak, NotRun, Probe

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
OVERFLOW = "an overflow (half precision ends at 65,504), or weights that are not finite"
INVERTED_PAD_MASK = "the pad mask is inverted; libraries differ on whether True means 'attend' or 'ignore'"
NO_PAD_MASK = "the pad mask is missing here, hides rows where it should hide columns, or is made from the wrong pad id"
OUTSIDE_ATTENTION = (
    "the attention masks look right, so something else mixes positions: a convolution, a pooling, a norm over the "
    "sequence, or positions and masks that are computed from the hidden tokens' ids"
)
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
BACKENDS_DIFFER = (
    "one backend lacks a mask, a window, a bias or a cap on the scores that the other applies; train and serve with "
    "the same one"
)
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
STATE_CROSSES = (
    "no attention mask lets this through, so something else does: a convolution, a recurrent state or a kernel that "
    "was not told the boundaries (seq_idx, cu_seq_lens)"
)
NO_LABELS = "truncation or a prompt mask has set every label to -100"
LABELLED_PADDING = "the labels were copied or padded with the pad id; set them to -100 at padding"
LABELLED_START = "the labels were joined like the ids; set the label of each document's first token to -100"
LABELLED_AFTER_PADDING = "the row is padded on the left; pad on the right, or set its first real label to -100"
UNSHIFTED_LABELS = "decoder_input_ids are not shifted; they must be the labels moved right, after a start token"
SHIFTED_TWICE = "most transformers decoders shift the labels themselves, and would learn the token after the next"


def safe_packing(ways: list[str]) -> str:
    if not ways:
        return "none of these ways keeps documents apart; give each its own row, or test your own way with batch="
    return f"the model hides other documents only in some calls. Safe: {'; or '.join(ways)}"


def of_cache(query: int, prompt: int) -> str:
    """By the first position that differs: in the prompt, in the step of two tokens, or after it."""
    if query < prompt:
        return CACHE_FIRST_PASS
    return CACHE_MISALIGNED if query < prompt + 2 else CACHE_LATER_STEP


def of_packing_leak(calls: list[Attention], across: Tensor, queries: Tensor, keys: Tensor, given_mask: bool) -> str:
    """`across` holds the pairs of real tokens in different documents; `queries` and `keys` number the documents."""
    culprit = _letting_through(calls, across)
    if culprit is None:
        return STATE_CROSSES
    if cause := _misapplied(culprit, across):
        return cause
    leaking = culprit.allowed & across
    # A plain mask, windowed or not, treats all pairs at one distance alike.
    distance = torch.arange(len(queries))[:, None] - torch.arange(len(keys))
    as_near = across & torch.isin(distance, distance[leaking].unique())
    if leaking[as_near].all() and leaking[distance > 1].any():
        return PLAIN_GIVEN_MASK if given_mask else PLAIN_CAUSAL_MASK
    inside = ~_at_boundary(queries)[:, None] & ~_at_boundary(keys)
    return WRONG_BLOCKS if (leaking & inside).any() else BOUNDARY_OFF_BY_ONE


def of_future_mask(calls: list[Attention], later: Tensor) -> str:
    """From the masks alone. `later` holds the pairs of real tokens whose key comes after the query."""
    culprit = _letting_through(calls, later)
    if culprit is None:
        return OUTSIDE_ATTENTION if calls else NO_CAUSAL_MASK
    return _misapplied(culprit, later) or _wrong_triangle(culprit.allowed) or NO_CAUSAL_MASK


def of_pad_mask(calls: list[Attention], forbidden: Tensor) -> str:
    culprit = _letting_through(calls, forbidden)
    if culprit is None:
        return OUTSIDE_ATTENTION if calls else NO_PAD_MASK
    return _misapplied(culprit, forbidden) or NO_PAD_MASK


def _at_boundary(documents: Tensor) -> Tensor:
    """The last token of each document and the first of the next."""
    changes = documents.diff() != 0
    return functional.pad(changes, (1, 0)) | functional.pad(changes, (0, 1))


def _wrong_triangle(reach: Tensor) -> str | None:
    if not reach.tril(-1).any():
        return TRANSPOSED
    return None if reach.triu(2).any() else ONE_TOO_FAR


def hidden_token(token: int, pad_token_id: int | None) -> str:
    pad = "" if pad_token_id in (None, token) else f", while the pad id is {pad_token_id}"
    return f"the mask is made from ids != {token}{pad}; make it from attention_mask, or from an id that only pads"


def of_future_leak(probe: Probe, leak: Leak) -> str:
    calls = _calls(probe, leak) if probe.sides_differ else []
    culprit = _letting_through(calls, leak.size > 0)
    if culprit and (cause := _misapplied(culprit, leak.size > 0)):
        return TRANSPOSED if cause == FINITE_FILL and not culprit.allowed.tril(-1).any() else cause
    if calls and not culprit:
        return OUTSIDE_ATTENTION
    # One layer's mask shows the mistake more plainly than the whole model, where each layer carries it further.
    if cause := _wrong_triangle(culprit.allowed if culprit else leak.reach):
        return cause
    return JOINED_BY_OR if _joined_by_or(probe) else NO_CAUSAL_MASK


def of_padding_leak(probe: Probe, leak: Leak) -> str:
    calls = _calls(probe, leak)
    if leak.query_side != leak.key_side and "source" not in probe.plain_outputs:
        calls = _calls(probe, Leak(leak.batch, "source", "source", leak.size, leak.reach)) + calls
    real = leak.batch.real[leak.key_side][0]
    for call in calls:
        queries = leak.batch.real["source" if len(call.allowed) != len(leak.size) else leak.query_side][0]
        forbidden = queries[:, None] & ~real
        if not (forbidden & (call.allowed | call.filled)).any():
            continue
        if cause := _misapplied(call, forbidden):
            return cause
        if not call.allowed[:, real].any():
            return INVERTED_PAD_MASK
        return JOINED_BY_OR if leak.key_side == "target" and _joined_by_or(probe) else NO_PAD_MASK
    return OUTSIDE_ATTENTION if calls else NO_PAD_MASK


def _calls(probe: Probe, leak: Leak) -> list[Attention]:
    with contextlib.suppress(NotRun):
        return probe.watch(leak.batch, leak.query_side, leak.key_side)
    return []


def _letting_through(calls: list[Attention], forbidden: Tensor) -> Attention | None:
    return next((call for call in calls if ((call.allowed | call.filled) & forbidden).any()), None)


def _misapplied(call: Attention, forbidden: Tensor) -> str | None:
    """The cause where the mask may have the right shape but is applied in the wrong way."""
    leaking = forbidden & (call.allowed | call.filled)
    if call.mask_added:
        return MASK_ADDED
    if call.filled[leaking].all():
        return FINITE_FILL
    if call.zeroed_after[leaking].all():
        return ZEROED_AFTER
    return MULTIPLIED if call.zero_score[leaking].all() else None


def _joined_by_or(probe: Probe) -> bool:
    """Under OR, padding is hidden only where it also lies in the future."""

    def leaks(end: End) -> bool:
        return probe.leak(lambda: probe.padded(probe.batch(), "target", 2, end, pad_id=False), "target") is not None

    with contextlib.suppress(NotRun):
        future_leaks = probe.leak(probe.batch, "target", future=True) is not None
        return future_leaks and probe.can_pad("target") and leaks("left") and not leaks("right")
    return False
