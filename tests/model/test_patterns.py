from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import batches, counters, cross_patterns, patterns
from support import BOS, PAD
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.functional import scaled_dot_product_attention

from maskdec import (
    At,
    Causal,
    Chunked,
    Count,
    Global,
    Layout,
    MaskDecError,
    Place,
    Prefix,
    Segments,
    Strided,
    When,
    Window,
)
from modeling_maskdec.bands import Both, Either
from modeling_maskdec.patterns import parse_counter, parse_pattern


def ids_of(tokens):
    return [{"+": 10, "=": 11}.get(token, token) for token in tokens]


def restarts(count, token):
    return token in ids_of(count.since) or (count.unbroken and count.tokens and token not in ids_of(count.tokens))


def naive_count(count, others):
    """`others` are the tokens on the counted side, nearest last."""
    value = 0
    for token in others:
        is_counted = not count.tokens or token in ids_of(count.tokens)
        value = 0 if restarts(count, token) else value + count.times * is_counted
    return value


def naive_tokens(ids, segments, packed, counters):
    """Each real token's coordinates, by walking along the row. None for padding."""
    tokens, position, run, previous = [], 0, 0, None
    for index, (token, segment) in enumerate(zip(ids, segments, strict=True)):
        if token == PAD:
            tokens.append(None)
            continue
        if packed and segment != previous:
            position = run = 0
        tokens.append(SimpleNamespace(id=token, position=position, place=run if token < 10 else None, segment=segment))
        position, run, previous = position + 1, run + 1 if token < 10 else 0, segment
        for name, count in counters.items():
            side = range(len(ids) - 1, index, -1) if count.from_end else range(index)
            others = [ids[i] for i in side if ids[i] != PAD and (not packed or segments[i] == segment)]
            setattr(tokens[-1], name, None if restarts(count, token) else naive_count(count, others))
    return tokens


def naive_is_at(target, query, key, before, after):
    have, counts = getattr(key, target.counter), {name: getattr(query, name) for _, name in target.terms}
    wanted = None if None in counts.values() else eval(repr(target).split("=")[1].strip("'"), counts)
    return None not in (have, wanted) and -before <= have - wanted <= after


def naive_sees(pattern, query, key):
    match pattern:
        case Either():
            return naive_sees(pattern.left, query, key) or naive_sees(pattern.right, query, key)
        case Both():
            return naive_sees(pattern.left, query, key) and naive_sees(pattern.right, query, key)
        case Window():
            return -pattern.before <= key.position - query.position <= pattern.after
        case Place():
            return None not in (query.place, key.place) and -pattern.before <= key.place - query.place <= pattern.after
        case At(targets=[first, *others]):
            in_window = naive_is_at(first, query, key, pattern.before, pattern.after)
            return in_window and all(naive_is_at(other, query, key, 0, 0) for other in others)
        case When():
            return all(getattr(query, name) in values for name, values in pattern.values)
        case Causal():
            return key.position <= query.position
        case Prefix():
            return key.position <= query.position or key.position < pattern.length
        case Chunked():
            return 0 <= query.position // pattern.size - key.position // pattern.size <= pattern.before
        case Strided():
            return (query.position - key.position) % pattern.stride == 0
        case Global():
            sides = (key, query) if pattern.sees_all else (key,)
            return any(side.position < pattern.first or side.id in ids_of(pattern.tokens) for side in sides)
        case Segments(sees=None):
            return query.segment == key.segment
        case Segments():
            return query.segment < len(pattern.sees) and key.segment in pattern.sees[query.segment]


@settings(max_examples=300)
@given(patterns, counters, batches(), st.booleans(), st.booleans())
def test_self_attention_masks_equal_a_double_loop(pattern, counters, ids, packed, causal):
    segments = (ids == 11).cumsum(1)
    mask = pattern.mask(Layout.of(ids, PAD, segment_ids=segments, packed=packed, counters=counters), causal=causal)
    assert mask.dtype == torch.bool and mask.shape == (len(ids), 1, ids.shape[1], ids.shape[1])
    for row, grid in enumerate(mask[:, 0].tolist()):
        tokens = naive_tokens(ids[row].tolist(), segments[row].tolist(), packed, counters)
        for i, query in enumerate(tokens):
            if query is not None:
                assert grid[i] == [
                    key is not None and naive_sees(pattern, query, key) and (j <= i or not causal)
                    for j, key in enumerate(tokens)
                ]


@settings(max_examples=150)
@given(cross_patterns, counters, batches(), st.lists(st.integers(0, 11), max_size=8))
def test_cross_masks_equal_a_double_loop(pattern, counters, ids, written):
    fed, of_steps = [BOS, *written], {name: counters[name] for name in ("row", "column")}
    steps = [SimpleNamespace(id=token, position=step, place=step, segment=0) for step, token in enumerate(fed)]
    for step in steps:
        vars(step).update({name: naive_count(count, written[: step.position]) for name, count in of_steps.items()})
    segments = (ids == 11).cumsum(1)
    source = Layout.of(ids, PAD, segment_ids=segments, counters=counters)
    mask = pattern.mask(Layout.of_steps(torch.tensor([fed]), counters=of_steps), source)
    for row, grid in enumerate(mask[:, 0].tolist()):
        keys = naive_tokens(ids[row].tolist(), segments[row].tolist(), False, counters)
        assert grid == [[key is not None and naive_sees(pattern, step, key) for key in keys] for step in steps]


def test_a_window_counts_before_and_after():
    window = Window(before=2, after=0)
    assert window.mask(8)[0, 0, 5].nonzero().flatten().tolist() == [3, 4, 5]
    assert torch.equal(window.mask(2, 8), window.mask(8)[:, :, -2:])


def test_targets_take_multiples_sums_and_differences():
    def seen(target):
        return At(position=target).mask(Layout.of_range(3, 4), 12).flatten().nonzero().flatten().tolist()

    assert [seen(target) for target in ("2*position+1", "position + place", "3*position-place-1")] == [[7], [6], [5]]
    assert repr(At(row="11*row-1*column")) == "At(row='11*row-column')"


def test_a_condition_leaves_each_band_its_own_offset():
    steps = Layout.of_range(0, 4)
    pattern = (At(position="position-1") | At(position=0)) & When(position=3) | At(position=2) & When(position=1)
    assert pattern.offset_count() == 3
    assert pattern.offsets(steps.as_rows(), steps.as_columns())[0, 3, [2, 0]].tolist() == [0, 1]


def test_the_segment_table_is_directional():
    layout = Layout.of(torch.zeros(1, 3, dtype=torch.long), segment_ids=torch.tensor([[0, 1, 1]]))
    assert Segments([[0], [0, 1]]).mask(layout)[0, 0].int().tolist() == [[1, 0, 0], [1, 1, 1], [1, 1, 1]]


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(
    "pattern",
    [Window(before=3, after=1) | Global(tokens=(10,)), Place(before=1, after=0) & Strided(2), Segments([[0], [0, 1]])],
    ids=repr,
)
def test_boolean_additive_and_flex_masks_attend_alike(pattern):
    torch.manual_seed(0)
    ids = torch.randint(0, 11, (2, 300))
    ids[1, :140] = PAD
    layout = Layout.of(ids, PAD, segment_ids=(torch.arange(300) >= 200).long().expand(2, -1))
    states = torch.randn(3, 2, 2, 300, 16)
    mask, block_mask = pattern.mask(layout, causal=True), pattern.flex_mask(layout, causal=True)
    expected = scaled_dot_product_attention(*states, mask)
    additive = pattern.additive_mask(layout, causal=True)
    torch.testing.assert_close(scaled_dot_product_attention(*states, additive), expected)
    torch.testing.assert_close(flex_attention(*states, block_mask=block_mask), expected)
    blocks = torch.nn.functional.max_pool2d(mask.float(), 128, ceil_mode=True)
    assert torch.equal(block_mask.to_dense().bool(), blocks.bool())


@given(patterns)
def test_a_pattern_is_a_value_that_survives_as_text(pattern):
    copy = parse_pattern(repr(pattern))
    assert copy == pattern and hash(copy) == hash(pattern)


@given(counters)
def test_a_counter_survives_as_text(counters):
    assert parse_counter(repr(counters["rest"])) == counters["rest"]


def test_tokens_can_be_spelled():
    source = Layout.of(torch.tensor([[7, 16, 2]]), counters={"operand": Count("-")})
    assert Global(tokens=["-"]).mask(1, source).flatten().tolist() == [False, True, False]
    assert At(operand=1).mask(1, source).flatten().tolist() == [False, False, True]
    assert parse_pattern("Global(tokens=['x'])", ["a", "x"]) == Global(tokens=[1])
    with pytest.raises(MaskDecError, match="'x' is not in the vocabulary"):
        Global(tokens=["x"]).mask(1, source)


def test_patterns_refuse_and_or_and_changes():
    window = Window(before=1, after=1)
    with pytest.raises(TypeError, match="&"):
        window and Strided(2)
    with pytest.raises(AttributeError):
        window.before = 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Window(1, 1)", r"Window\(before=1, after=0\)"),
        ("At(before=1)", "one to three counters"),
        ("When()", "a value for one counter"),
        ("At(row='row*2')", "a counter such as"),
        (" | ".join(["Strided(2)"] * 1000), "more than 128 parts"),
        ("Window(before=-1, after=0)", "before takes whole numbers from 0"),
        ("Window(before=1.5, after=0)", "whole numbers"),
        ("Strided(0)", "from 1"),
        ("Global()", "first= or tokens="),
        ("Segments([[]])", "no segment"),
        ("Strided(2) or Strided(3)", r"joined by & and \|"),
        ("print('hello')", "expected Window"),
        ("Strided(len('ab'))", "Cannot read"),
        ("Strided(2", "never closed"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_pattern_text(text, cause):
    with pytest.raises(MaskDecError, match=cause):
        parse_pattern(text)
