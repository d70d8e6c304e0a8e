"""Masks and attention weights as text and as pictures."""

from typing import TYPE_CHECKING

from torch import Tensor

from maskdec.inspection.counters import Definitions
from maskdec.inspection.panels import Labels, Mask, mask_panels, weight_panels
from maskdec.inspection.trace import Trace
from maskdec_audit.tables import Axis, MaskView, figure_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def view_mask(
    mask: Mask, queries: Labels = None, keys: Labels = None, *, counters: Definitions | None = None
) -> MaskView:
    """A mask or a pattern to print in a terminal, or to leave as the last line of a notebook cell.

    Args:
        mask: A pattern or its text, a FlexAttention `mask_mod` or `BlockMask`, or a boolean, 0/1 or additive mask of
            up to [batch, heads, queries, keys].
        queries: The rows' labels: tokens, a string, a list of tokens for each row of a batch, or just a length.
        keys: The columns' labels. Those of `queries` serve where they fit.
        counters: The counters that a pattern reads, by name. Their values are shown beside the tokens.
    """
    return MaskView(mask_panels(mask, queries, keys, counters))


def plot_mask(
    mask: Mask, queries: Labels = None, keys: Labels = None, *, counters: Definitions | None = None
) -> "Figure":
    """A figure with one grid for each row of the batch and each head. The arguments are those of `view_mask`."""
    return figure_of(mask_panels(mask, queries, keys, counters))


def plot_attention(
    weights: Tensor | Trace, queries: Labels = None, keys: Labels = None, *, mask: Tensor | None = None
) -> "Figure":
    """A figure of attention weights, with forbidden cells hatched.

    Args:
        weights: A trace, or weights of shape [queries, keys], with heads and then a batch in front if there are any.
        queries: The rows' labels, as for `view_mask`.
        keys: The columns' labels.
        mask: What was allowed. Without it, a weight of exactly 0 is drawn as forbidden.
    """
    if not isinstance(weights, Trace):
        return figure_of(weight_panels(weights, mask, queries, keys))
    trace = weights
    (panel,) = weight_panels(
        trace.weights, trace.mask if mask is None else mask, queries or trace.query_tokens, keys or trace.key_tokens
    )
    rows, columns = Axis(panel.queries.tokens, trace.query_counters), Axis(panel.keys.tokens, trace.key_counters)
    return figure_of([panel._replace(title=trace.title, queries=rows, keys=columns)])
