"""Each common mask mistake, planted in a model written as tutorials write them, is caught, located and named."""

import math

import pytest
import torch
from auditing import one_check
from torch import nn
from torch.nn import functional

from maskdec.inspection import audit_model
from maskdec_audit import causes

VOCAB, PAD, WIDTH, HEADS = 16, 12, 16, 4


class Attention(nn.Module):
    def __init__(self, mistake):
        super().__init__()
        self.mistake = mistake
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x, memory, mask):
        projected = (self.query(x), self.key(memory), self.value(memory))
        query, key, value = (each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in projected)
        scores = query @ key.mT / 2
        mask = mask if self.mistake == "3-D mask" else mask[:, None]
        match self.mistake:
            case "multiplied":
                mixed = (scores * mask).softmax(-1) @ value
            case "zeroed after":
                mixed = (scores.softmax(-1) * mask) @ value
            case "float mask":
                mixed = functional.scaled_dot_product_attention(query, key, value, mask.float())
            case "added mask":
                mixed = (scores + mask).softmax(-1) @ value
            case "finite fill" | "finite fill, window" | "transposed, finite fill":
                mixed = scores.masked_fill(~mask, -1e9).softmax(-1) @ value
            case "NaN":
                mixed = scores.masked_fill(~mask, -math.inf).softmax(-1) @ value
            case _:
                mixed = scores.masked_fill(~mask, -math.inf).softmax(-1).nan_to_num() @ value
        return self.out(mixed.transpose(1, 2).flatten(2))


class Tutorial(nn.Module):
    def __init__(self, mistake=None, scale=None):
        super().__init__()
        torch.manual_seed(0)
        self.mistake = mistake
        self.tokens, self.positions = nn.Embedding(VOCAB, WIDTH), nn.Embedding(64, WIDTH)
        self.encoder, self.decoder, self.cross = (nn.ModuleList(Attention(mistake) for _ in "12") for _ in "123")
        self.norm, self.dropout, self.head = nn.LayerNorm(WIDTH), nn.Dropout(0.2), nn.Linear(WIDTH, VOCAB)
        for weights in self.parameters() if scale else ():
            if weights.ndim == 2:
                nn.init.normal_(weights, std=scale)

    def embed(self, ids):
        positions = torch.arange(len(ids))[:, None] if self.mistake == "row positions" else torch.arange(ids.shape[1])
        return self.dropout(self.norm(self.tokens(ids) + self.positions(positions)))

    def pad_mask(self, ids, attention_mask):
        real = attention_mask.bool()
        wrong = {"pad id 0": ids != 0, "also hides 0": real & (ids != 0), "inverted pad": ~real, "row 0": real[:1]}
        return wrong.get(self.mistake, real)[:, None]

    def decoder_mask(self, ids, attention_mask):
        square = torch.ones(ids.shape[1], ids.shape[1], dtype=torch.bool)
        causal = {
            "transposed": square.triu(),
            "transposed, finite fill": square.triu(1),
            "one too far": square.tril(1),
            "one too short": square.tril(-1),
            "finite fill": square.tril(-1),
            "no causal mask": square,
        }.get(self.mistake, square.tril())
        pad = self.pad_mask(ids, attention_mask)
        return causal | pad if self.mistake == "or" else causal & pad

    def forward(self, source, attention_mask, target, decoder_attention_mask):
        memory, x, pad = self.embed(source), self.embed(target), self.pad_mask(source, attention_mask)
        for layer in self.encoder:
            memory = self.norm(memory + layer(memory, memory, pad))
        grid = torch.ones(target.shape[1], source.shape[1], dtype=torch.bool)
        cross = pad & grid
        match self.mistake:
            case "causal cross":
                cross = cross.tril()
            case "causal cross, square":
                cross = pad & torch.ones(target.shape[1], target.shape[1], dtype=torch.bool).tril()
            case "finite fill, window":
                cross = cross.tril(1).triu(-1)
            case "empty cross":
                cross = cross & False
            case "no cross mask":
                cross = grid[None]
        for own, other in zip(self.decoder, self.cross, strict=True):
            x = self.norm(x + own(x, x, self.decoder_mask(target, decoder_attention_mask)))
            x = self.norm(x + other(x, memory, cross))
        match self.mistake:
            case "batch mean":
                x = x - x.mean(0)
            case "sequence mean":
                x = x - x.mean(1, keepdim=True).detach()
            case "length":
                x = x * source.shape[1] ** -0.5
        return self.head(x)


def audit(model, kind="encoder-decoder", **options):
    return audit_model(model, kind=kind, vocab_size=VOCAB, pad_token_id=PAD, **options)


def check_of(name, model, **options):
    return one_check(name, model, kind="encoder-decoder", vocab_size=VOCAB, pad_token_id=PAD, **options)


def later(finding):
    return finding.attention == "decoder" and finding.key > finding.query


def padded_key(finding):
    return "cross" in finding.attention and finding.key in (6, 7)


MISTAKES = {
    "transposed": ("future", causes.TRANSPOSED, later),
    "transposed, finite fill": ("future", causes.TRANSPOSED, later),
    "one too far": ("future", causes.ONE_TOO_FAR, lambda found: found.key == found.query + 1),
    "one too short": ("hidden keys", causes.ONE_TOO_SHORT, lambda found: found.key == found.query),
    "no causal mask": ("future", causes.NO_CAUSAL_MASK, later),
    "or": ("future", causes.JOINED_BY_OR, later),
    "multiplied": ("future", causes.MULTIPLIED, later),
    "zeroed after": ("future", causes.ZEROED_AFTER, later),
    "float mask": ("future", causes.MASK_ADDED, later),
    "added mask": ("future", causes.MASK_ADDED, later),
    "finite fill": ("future", causes.FINITE_FILL, lambda found: later(found) and found.query == 0),
    "finite fill, window": ("padding", causes.FINITE_FILL, lambda found: "cross" in found.attention),
    "3-D mask": ("batch", causes.THREE_DIMENSIONS, lambda found: f"of {HEADS}" in found.summary),
    "pad id 0": ("padding", causes.NO_PAD_MASK, padded_key),
    "also hides 0": ("hidden tokens", causes.hidden_token(0, PAD), lambda found: found.key == 1),
    "inverted pad": ("padding", causes.INVERTED_PAD_MASK, padded_key),
    "no cross mask": ("padding", causes.NO_PAD_MASK, padded_key),
    "causal cross": ("hidden keys", causes.CAUSAL_CROSS, lambda found: (found.attention, found.query) == ("cross", 0)),
    "causal cross, square": ("hidden keys", causes.CAUSAL_CROSS, lambda found: found.attention == "cross"),
    "empty cross": ("source", causes.NO_SOURCE, lambda found: found.attention == "cross"),
    "row 0": ("batch", causes.SHARED_MASK, lambda found: "row 2 changes" in found.summary),
    "batch mean": ("batch", causes.MIXED_ROWS, lambda found: found.key == 0),
    "row positions": ("batch", causes.ROW_NUMBER, lambda found: found.query == 0),
    "length": ("padding amount", causes.PADDING_COUNTED, padded_key),
    "sequence mean": ("future", causes.outside_attention(False), later),
}


def decoder_only(model):
    def run(ids, attention_mask):
        x = model.embed(ids)
        for layer in model.decoder:
            x = model.norm(x + layer(x, x, model.decoder_mask(ids, attention_mask)))
        return model.head(x)

    return run


@pytest.mark.parametrize("scale", [None, 0.02], ids=["strong weights", "faint weights"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake_is_caught_located_and_named(mistake, scale):
    check, cause, in_place = MISTAKES[mistake]
    outcome = check_of(check, Tutorial(mistake, scale))
    assert outcome.status == "failed", outcome
    finding = outcome.findings[0]
    assert finding.cause == cause
    assert in_place(finding), finding
    assert (finding.effect > 0) == (mistake not in ("one too short", "empty cross"))


@pytest.mark.parametrize(
    ("scale", "dtype"), [(None, torch.float32), (0.02, torch.bfloat16), (3.0, torch.float16), (3.0, torch.float64)]
)
def test_the_model_without_a_mistake_passes(scale, dtype):
    report = audit(Tutorial(scale=scale).to(dtype))
    assert report.passed, report
    assert {finding.check for finding in report.findings} <= {"padding side"}


@pytest.mark.parametrize("mistake", ["one too far", "multiplied", "no cross mask"])
def test_leaks_are_caught_in_half_precision(mistake):
    assert check_of(MISTAKES[mistake][0], Tutorial(mistake, 0.02).bfloat16()).status == "failed"


@pytest.mark.parametrize("mistake", ["multiplied", "zeroed after", "float mask"])
def test_a_misapplied_mask_is_named_for_padding_too(mistake):
    finding = check_of("padding", Tutorial(mistake)).findings[0]
    assert padded_key(finding)
    assert finding.cause == MISTAKES[mistake][1]


@pytest.mark.parametrize(("mistake", "status"), [("causal cross", "passed"), ("one too short", "failed")])
def test_an_expected_cross_mask_excuses_only_itself(mistake, status):
    assert check_of("hidden keys", Tutorial(mistake), expect={"cross": "Causal()"}).status == status


def test_a_model_that_ignores_its_source_fails():
    assert audit(Tutorial("empty cross")).verdict == "failed"


def test_nan_from_an_empty_row_is_found_and_leaves_the_padding_check_not_run():
    report = audit(decoder_only(Tutorial("NaN").eval()), "decoder")
    finding = report.checks["finite"].findings[0]
    assert (finding.query, finding.cause) == (0, causes.EMPTY_ROW)
    assert "left" in finding.summary
    assert report.checks["padding"].status == "not run"
    assert not report.passed


def test_a_finite_fill_that_only_an_empty_source_reaches_is_a_warning():
    model = Tutorial()
    for layer in model.cross:
        layer.mistake = "finite fill"
    report = audit(model)
    assert report.passed
    assert report.checks["empty source"].findings[0].cause == causes.FINITE_FILL


@pytest.mark.parametrize("assumed_pad", [PAD, 0])
def test_a_model_that_makes_its_masks_from_the_ids(assumed_pad):
    model = Tutorial().eval()
    report = audit(lambda source, target: model(source, source != assumed_pad, target, target != assumed_pad))
    statuses = {report.checks[name].status for name in ("padding", "hidden tokens")}
    assert statuses == {"passed" if assumed_pad == PAD else "failed"}, report


@pytest.mark.parametrize(("mistake", "status"), [(None, "passed"), ("one too far", "failed")])
def test_dropout_inside_a_function_neither_alarms_nor_hides(mistake, status):
    model = decoder_only(Tutorial(mistake).train())
    report = audit(lambda ids, attention_mask: functional.dropout(model(ids, attention_mask)), "decoder")
    assert report.checks["future"].status == status
    assert report.checks["padding amount"].reason is None
    assert report.passed == (mistake is None)


@pytest.mark.parametrize("diagonal", [1, 2])
@pytest.mark.filterwarnings("ignore:.*nested.tensor")
def test_torch_transformer(diagonal):
    class Wrapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Embedding(VOCAB, WIDTH)
            self.transformer = nn.Transformer(WIDTH, HEADS, 1, 1, 32)

        def forward(self, source, target):
            future = torch.ones(target.shape[1], target.shape[1], dtype=torch.bool).triu(diagonal)
            masks = {"src_key_padding_mask": source == PAD, "memory_key_padding_mask": source == PAD}
            x = self.transformer(self.tokens(source.T), self.tokens(target.T), tgt_mask=future, **masks)
            return x.transpose(0, 1)

    torch.manual_seed(0)
    report = audit(Wrapped())
    assert {finding.cause for finding in report.checks["future"].findings} == (
        set() if diagonal == 1 else {causes.ONE_TOO_FAR}
    )
    assert report.passed == (diagonal == 1), report
