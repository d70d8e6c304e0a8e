import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from support import STORED

from maskdec import At, Count, Global, MaskDecError, Place, Window, create_causal_mask, create_pad_mask
from maskdec.inspection import plot_attention, plot_mask, trace_attention, trace_model, view_mask
from maskdec.loading import load_model

PAD_MASK = create_pad_mask(torch.tensor([[1, 10, 12], [1, 12, 12]]), 12)
TOKENS = [["1", "+", "<pad>"], ["1", "<pad>", "<pad>"]]
ROOT = Path(__file__).parents[2]


def labels(ax):
    return [[label.get_text() for label in side] for side in (ax.get_yticklabels(), ax.get_xticklabels())]


def test_a_mask_mod_and_a_block_mask_show_as_their_tensor():
    from torch.nn.attention.flex_attention import create_block_mask

    def window(batch, head, query, key):
        return (key <= query) & (query - key < 3)

    shown = str(view_mask(Window(before=2, after=0).mask(8)))
    assert str(view_mask(window)) == str(view_mask(create_block_mask(window, None, None, 8, 8, "cpu"))) == shown
    assert labels(plot_mask(window, "abcd").axes[0]) == [list("abcd")] * 2
    with pytest.raises(MaskDecError, match="a mask_mod takes tensors of indices"):
        view_mask(lambda query, key: key <= query)


def test_a_mask_prints_the_same_in_each_of_its_forms():
    causal = create_causal_mask(torch.zeros(1, 3))
    additive = torch.zeros(3, 3).masked_fill(~causal[0, 0], -torch.inf)
    for mask in (causal, causal[0], causal[0, 0].float(), additive, causal.numpy()):
        assert str(view_mask(mask, "abc")) == "  a b c\na ■ · ·\nb ■ ■ ·\nc ■ ■ ■"


def test_a_broadcast_row_is_repeated_only_for_named_queries():
    assert str(view_mask(PAD_MASK[:1])).splitlines() == ["            0 1 2", "every query ■ ■ ·"]
    assert str(view_mask(PAD_MASK, TOKENS)).split("\n\n")[1].splitlines() == [
        "row 1",
        "      1 <pad> <pad>",
        "    1 ■     ·     ·",
        "<pad> ■     ·     ·",
        "<pad> ■     ·     ·",
    ]


def test_patterns_print_over_a_length_or_over_tokens():
    assert str(view_mask(Window(before=2, after=0))).splitlines()[2 + 5] == "5 · · · ■ ■ ■ · ·"
    by_place = str(view_mask(Place(before=0, after=0), 2, "21+3")).splitlines()
    assert by_place == ["Place(before=0, after=0)", "  2 1 + 3", "0 ■ · · ■", "1 · ■ · ·"]


def test_counters_are_shown_beside_their_tokens():
    counters = {"row": Count("<row>"), "column": 'Count(since="<row>")', "rest": Count(from_end=True)}
    steps = ["<bos>", "a", "<row>", "b"]
    assert str(view_mask(At(column="column", row="row-1"), steps, counters=counters)).splitlines()[1:] == [
        "              row     0 0     1 1",
        "           column     0 1     0 1",
        "row column        <bos> a <row> b",
        "  0      0  <bos>     · ·     · ·",
        "  0      1      a     · ·     · ·",
        "  1      0  <row>     ■ ·     · ·",
        "  1      1      b     · ■     · ·",
    ]
    source = ["x", "y", "z", "<pad>"]
    pattern = At(rest="row") | Global(tokens="x", sees_all=False)
    assert str(view_mask(str(pattern), steps[:3], source, counters=counters)).splitlines()[1:] == [
        "     rest 2 1 0",
        "row       x y z <pad>",
        "  0 <bos> ■ · ■     ·",
        "  0     a ■ · ■     ·",
        "  1 <row> ■ ■ ·     ·",
    ]
    (ax,) = plot_mask(pattern, steps[:3], source, counters=counters).axes
    assert [text.get_text() for text in ax.texts] == ["rest", "2", "1", "0", "", "row", "0", "0", "1"]


@pytest.mark.parametrize(
    ("recipe", "text", "attention"),
    [
        ("long-subtraction", "12-345", "cross"),
        ("long-multiplication", "12*34", "decoder"),
        ("words", "backdish", "encoder"),  # its source starts with <bos>, as a decoder's steps do
        ("words", "backdish", "cross"),
    ],
)
def test_a_recipes_pattern_is_drawn_as_its_model_applies_it(recipe, text, attention):
    model, tokenizer = load_model(STORED / recipe)
    trace, config = trace_model(model, tokenizer, text, attention), model.config
    keys = trace.key_tokens if attention == "cross" else None
    view = view_mask(getattr(config, f"{attention}_pattern"), trace.query_tokens, keys, counters=config.counters)
    assert [cell == "■" for cell in str(view) if cell in "■·"] == trace.mask.flatten().tolist()


def test_wide_invisible_and_control_characters_keep_the_columns_straight():
    lines = str(view_mask(torch.ones(1, 4), "a", ["한", "\u0303", " ", "\x1b"])).splitlines()
    assert lines == ["  한 ◌\u0303 ␣ \\x1b", "a  ■ ■ ■    ■"]


def test_notebooks_get_a_picture():
    assert view_mask(Window(before=1, after=1), 3)._repr_png_().startswith(b"\x89PNG")


def test_each_row_of_a_batch_gets_a_panel_with_its_own_tokens():
    figure = plot_mask(PAD_MASK, TOKENS)
    assert [labels(ax) for ax in figure.axes] == [[row, row] for row in TOKENS]
    assert figure.axes[1].images[0].get_array().mask.tolist() == [[False, True, True]] * 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tokens", [["1"], ["$\\oops$", "ʃ", "한", "\U000f0000"], ["7"] * 200], ids=len)
def test_any_tokens_draw_without_a_warning(tokens):
    count = len(tokens)
    for figure in (plot_mask(torch.ones(count, count), tokens), plot_attention(torch.eye(count), tokens)):
        figure.draw_without_rendering()
        assert labels(figure.axes[0])[0][0] == tokens[0]


def test_a_forbidden_cell_looks_unlike_a_weight_of_nearly_zero():
    keys = torch.tensor([[0.0], [-200.0], [0.0]])
    trace = trace_attention(torch.ones(1, 1), keys, keys, torch.tensor([True, True, False]))
    assert trace.weights.tolist() == [[1, 0, 0]]
    figure = plot_attention(trace)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1, :, :3]
    corners = figure.axes[0].transData.transform([(column - 0.3, -0.3) for column in range(3)]).astype(int)
    full, faint, forbidden = (pixels[y - 2 : y + 2, x - 2 : x + 2].mean() for x, y in corners)
    assert full < 100 < forbidden < 240 < faint


def test_weights_of_several_heads_in_half_precision():
    weights = torch.ones(2, 2, 3, 3, dtype=torch.bfloat16, requires_grad=True) / 3
    titles = [ax.get_title() for ax in plot_attention(weights, TOKENS, mask=PAD_MASK).axes[:4]]
    assert titles == ["row 0, head 0", "row 0, head 1", "row 1, head 0", "row 1, head 1"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: view_mask(torch.ones(3, 3), "ab"), "do not fit"),
        (lambda: view_mask(torch.ones(3, 1, 3, 3), TOKENS), "do not fit"),
        (lambda: view_mask(torch.ones(3, 3), [["a"], ["a", "b"]]), "as many for each row"),
        (lambda: view_mask(torch.full((2, 2), 0.5)), "must be boolean"),
        (lambda: view_mask(torch.ones(3, 3), counters={"row": Count("+")}), "counters go with a pattern"),
        (lambda: view_mask(At(row="row"), "ab"), "no counter 'row'"),
        (lambda: view_mask(At(position="rest"), 2, "ab", counters={"rest": Count(from_end=True)}), "from the end"),
        (lambda: view_mask(torch.ones(0, 3)), "cannot show"),
        (lambda: plot_mask(torch.ones(65, 1, 2, 2)), "pass a slice"),
        (lambda: plot_attention(torch.ones(3, 3), mask=torch.ones(2, 2)), "does not fit"),
    ],
)
def test_what_cannot_be_shown(call, message):
    with pytest.raises(MaskDecError, match=message):
        call()


def test_the_script_draws_the_guides_masks(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["draw_guide.py", "--output", str(tmp_path)])
    runpy.run_path(str(ROOT / "scripts" / "draw_guide.py"), run_name="__main__")
    assert [(ROOT / "docs" / "images" / path.name).exists() for path in tmp_path.iterdir()] == [True] * 3
