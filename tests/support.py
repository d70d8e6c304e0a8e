"""Small models and inputs that many tests share."""

from pathlib import Path
from unittest import mock

import torch

from maskdec import At, Count, Global, MaskDecConfig, MaskDecForConditionalGeneration, Place, Window
from modeling_maskdec import decoding

STORED = Path(__file__).with_name("released") / "v2"  # trained models of the recipes
LOOPS = ["stepwise", "in_parallel"]
PAD, UNK, BOS, EOS = 12, 13, 14, 15
PLUS = Global(tokens=(10,), sees_all=False)
PLACE_MASKS = {
    "positions": "none",
    "offset_bias": True,
    "encoder_pattern": Place(before=0, after=0) | PLUS,
    "decoder_pattern": Window(before=1, after=0),
    "cross_pattern": Place(before=1, after=0) | PLUS,
}
# The decoder starts a new row with each 3 that it writes, and so moves its own masks.
ROW_MASKS = {
    "positions": "none",
    "offset_bias": True,
    "counters": {"row": Count("3"), "column": Count(since="3"), "rest": Count(from_end=True)},
    "encoder_pattern": Place(before=0, after=0),
    "decoder_pattern": At(column="column", row="row-1", after=1) | Global(first=1, sees_all=False),
    "cross_pattern": At(place="column", before=1) | At(rest="row"),
}


def tiny_model(seed=0, **overrides):
    """Random weights, in evaluation mode."""
    torch.manual_seed(seed)
    settings = {"d_model": 16, "num_attention_heads": 2, "ffn_dim": 32} | overrides
    return MaskDecForConditionalGeneration(MaskDecConfig(**settings)).eval()


def only(loop):
    """Within this, greedy decoding takes one of its `LOOPS`."""
    return mock.patch.multiple(decoding.Greedy, **dict.fromkeys(LOOPS, getattr(decoding.Greedy, loop)))
