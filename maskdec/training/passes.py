"""A batch is cut into forward passes of bounded size, so that its longest row does not set the memory of the rest."""

from torch import Tensor

from maskdec.training.batches import Examples
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

SHORT_ROW = 256  # in a longer row, attention takes more memory than all else, and grows with the square of the length
SHOWN_TOKENS = 30


def row_cost(length: int) -> int:
    """What a row of `length` source and target tokens counts for against `training.max_tokens`."""
    return length * max(length, SHORT_ROW) // SHORT_ROW


def cut_into_passes(examples: Examples, rows: Tensor, max_tokens: int | None) -> list[Tensor]:
    """`rows` as they are if they fit in one pass. Otherwise in groups of similar length, shortest first."""
    sources, targets = examples.sources.lengths[rows], examples.targets.lengths[rows]
    if max_tokens is None or len(rows) * row_cost(int(sources.max() + targets.max())) <= max_tokens:
        return [rows]
    order = (sources + targets).argsort(stable=True)
    sizes, source_width, target_width = [0], 0, 0
    for source, target in zip(sources[order].tolist(), targets[order].tolist(), strict=True):
        source_width, target_width = max(source_width, source), max(target_width, target)
        if sizes[-1] and (sizes[-1] + 1) * row_cost(source_width + target_width) > max_tokens:
            sizes.append(0)
            source_width, target_width = source, target
        sizes[-1] += 1
    return list(rows[order].split(sizes))


def require_rows_to_fit(examples: Examples, split: str, tokenizer: MaskDecTokenizer, max_tokens: int | None) -> None:
    lengths = examples.sources.lengths + examples.targets.lengths
    length, longest = int(lengths.max()), int(lengths.argmax())
    if max_tokens is not None and row_cost(length) > max_tokens:
        source = tokenizer.decode(examples.sources.take(slice(longest, longest + 1)).padded(0)[0].tolist())
        raise MaskDecError(
            f"the {split} pair whose source starts with {source[:SHOWN_TOKENS]!r} has {length:,} tokens, which do not "
            f"fit in training.max_tokens ({max_tokens:,}); leave it out, or if you have the memory, "
            f"pass --training.max_tokens {row_cost(length)}"
        )
