"""Random patterns and batches for property tests."""

import operator

import torch
from hypothesis import strategies as st
from support import PAD

from maskdec import At, Causal, Chunked, Count, Global, Place, Prefix, Segments, Strided, When, Window

small = st.integers(0, 3)
tables = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=3, unique=True), min_size=1, max_size=3)
by_position = st.one_of(
    st.builds(Window, before=small, after=small),
    st.builds(Place, before=small, after=small),
    st.one_of(st.just(Causal()), st.builds(Prefix, small), st.builds(Chunked, st.integers(1, 3), small)),
    st.builds(Strided, st.integers(1, 5)),
    st.builds(Global, first=st.integers(1, 2), sees_all=st.booleans()),
    st.builds(Segments, st.none() | tables),
)
by_token = st.builds(Global, first=small, tokens=st.sampled_from([(10,), (0, "=")]), sees_all=st.booleans())

some_tokens = st.sampled_from([(), ("+",), (0, 1, 2), (3, "=")])
rarely = st.sampled_from([False, False, True])
forwards, any_way = (
    st.builds(Count, some_tokens, some_tokens, way, unbroken=rarely, times=st.sampled_from([1, 1, 2]))
    for way in (st.just(False), st.booleans())
)
counters = st.fixed_dictionaries({"row": forwards, "column": forwards, "rest": any_way})


def windows(queries, keys):
    name = st.sampled_from(queries)
    total = name | st.builds("{}{}{}".format, name, st.sampled_from("+-"), name) | name.map("2*{}".format)
    value = small | st.builds("{}{:+}".format, total, st.integers(-2, 1))
    targets = st.dictionaries(st.sampled_from(keys), value, min_size=1, max_size=3)
    return st.builds(lambda targets, **widths: At(**targets, **widths), targets, before=small, after=st.integers(0, 1))


def composed(queries, keys):
    def join(patterns):
        return st.builds(operator.and_, patterns, patterns) | st.builds(operator.or_, patterns, patterns)

    values = st.dictionaries(st.sampled_from(queries), small | st.just([0, 2]), min_size=1, max_size=2)
    conditions = values.map(lambda values: When(**values))
    return st.recursive(st.one_of(windows(queries, keys), by_position, by_token, conditions), join, max_leaves=4)


OF_STEPS = ["row", "column", "position"]
OF_SOURCE = [*OF_STEPS, "rest", "place"]
patterns, cross_patterns = composed(OF_SOURCE, OF_SOURCE), composed(OF_STEPS, OF_SOURCE)
decoder_patterns = composed(OF_STEPS, OF_STEPS)
architectures = st.fixed_dictionaries(
    {
        "counters": counters,
        "encoder_pattern": st.none() | patterns,
        "decoder_pattern": st.none() | decoder_patterns,
        "cross_pattern": st.none() | cross_patterns,
        "decoder_bias": st.none() | windows(OF_STEPS, OF_STEPS),
        "positions": st.sampled_from(["sinusoidal", "rotary", "alibi", "learned", "none"]),
        "place_embeddings": st.sampled_from([0, 3]),
        "segment_token_id": st.sampled_from([None, 11]),
        "null_key": st.booleans(),
        "pre_norm": st.booleans(),
        "offset_bias": st.booleans(),
        "seed": st.integers(0, 99),
    }
).filter(lambda chosen: not chosen["offset_bias"] or chosen["cross_pattern"] is not None)


@st.composite
def batches(draw, longest=12, rows=3):
    """Ids of digits, + and =, padded on one side."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    lengths = draw(st.lists(st.integers(1, longest), min_size=1, max_size=rows))
    sources = [torch.randint(0, 12, (length,), generator=generator) for length in lengths]
    return torch.nn.utils.rnn.pad_sequence(sources, True, PAD, draw(st.sampled_from(["left", "right"])))
