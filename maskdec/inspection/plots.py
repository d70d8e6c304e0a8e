"""Masks and attention weights as text and as pictures."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from maskdec.inspection.counters import Definitions
from maskdec.inspection.panels import Labels, Panel, mask_panels, weight_panels
from maskdec.inspection.tables import Axis, table
from maskdec.inspection.trace import Trace
from modeling_maskdec.bands import Pattern

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class MaskView:
    """Prints as a grid of characters, and shows as a picture in a notebook."""

    _panels: list[Panel]

    def __repr__(self) -> str:
        def text(panel: Panel) -> str:
            grid = table(panel.allowed, panel.queries, panel.keys, lambda allowed: "■" if allowed else "·", 40)
            return f"{panel.title}\n{grid}" if panel.title else grid

        return "\n\n".join(map(text, self._panels))

    def _repr_png_(self) -> bytes:
        return _draw(self._panels)._repr_png_()  # type: ignore[attr-defined]


def view_mask(
    mask: Tensor | Pattern | str, queries: Labels = None, keys: Labels = None, *, counters: Definitions | None = None
) -> MaskView:
    """A mask or a pattern to print in a terminal, or to leave as the last line of a notebook cell.

    Args:
        mask: A pattern or its text, or a boolean, 0/1 or additive mask of up to [batch, heads, queries, keys].
        queries: The rows' labels: tokens, a string, a list of tokens for each row of a batch, or just a length.
        keys: The columns' labels. Those of `queries` serve where they fit.
        counters: The counters that a pattern reads, by name. Their values are shown beside the tokens.
    """
    return MaskView(mask_panels(mask, queries, keys, counters))


def plot_mask(
    mask: Tensor | Pattern | str, queries: Labels = None, keys: Labels = None, *, counters: Definitions | None = None
) -> "Figure":
    """A figure with one grid for each row of the batch and each head. The arguments are those of `view_mask`."""
    return _draw(mask_panels(mask, queries, keys, counters))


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
        return _draw(weight_panels(weights, mask, queries, keys))
    trace = weights
    (panel,) = weight_panels(
        trace.weights, trace.mask if mask is None else mask, queries or trace.query_tokens, keys or trace.key_tokens
    )
    rows, columns = Axis(panel.queries.tokens, trace.query_counters), Axis(panel.keys.tokens, trace.key_counters)
    return _draw([panel._replace(title=trace.title, queries=rows, keys=columns)])


def _draw(panels: list[Panel]) -> "Figure":
    from maskdec.inspection.drawing import draw

    return draw(panels)
