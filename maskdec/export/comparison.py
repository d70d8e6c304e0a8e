"""Compare an export's answers with the model's."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import Any

import torch

from maskdec.export.narrow import DENSE_TO_LENGTH
from maskdec.tasks import recorded_task
from maskdec_io.network import Network
from modeling_maskdec.answering import batches_by_length
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.input_checks import checked_text
from modeling_maskdec.pipeline_maskdec import answer_logits, padded, sequence_scores
from modeling_maskdec.spelling import FIXED_TOKENS

SAMPLES = 200
LONGEST_SAMPLE = 12  # symbols, of an input that is made up
ROUNDING = 1e-3  # in a logit; the two runtimes add in different orders

Rows = list[list[int]]


def sample_texts(config: Any, tokenizer: Any) -> list[str]:
    """Problems of the model's task, if it makes its own. Else strings of the symbols that its sources had."""
    with suppress(MaskDecError):
        if (task := recorded_task(config)) is not None:
            return [pair.source for pair in itertools.islice(task.held_out("validation"), SAMPLES)]
    random, texts = Random(0), []
    symbols = tokenizer.source_symbols or sorted(
        tokenizer.get_vocab().keys() - {*FIXED_TOKENS[-4:], *tokenizer.working}
    )
    for _ in range(SAMPLES):
        with suppress(MaskDecError):
            text = "".join(random.choices(symbols, k=random.randint(1, LONGEST_SAMPLE)))
            text = text.removeprefix(tokenizer.source_separator or "")
            texts.append(checked_text(config, tokenizer, text, allow_unfamiliar=True))
    return texts


def in_batches(rows: Rows, has_long_form: bool) -> list[Rows]:
    """A batch for each way through the graph: one row alone, the others together, and a long one made of them."""
    first, *others = rows
    batches = [[others[index] for index in batch] for batch in batches_by_length(list(map(len, others)), 256)]
    filler = itertools.cycle(row[len(row) > 1] for row in rows)  # a first token may be <bos>
    long = [*first[:1], *itertools.islice(filler, max(DENSE_TO_LENGTH + 1 - len(first), 0)), *first[1:]]
    return [[first], *batches, *[[long]] * has_long_form]


@torch.no_grad()
def require_same(model: Any, network: Network, rows: Sequence[list[int]], most: int) -> None:
    """Each token must be the model's own choice after those before it, or tie with it. Scores must agree too."""
    config = model.config
    outputs, scores = zip(*network(list(rows), most), strict=True)
    tokens = padded(list(outputs), config.pad_token_id)
    logits = answer_logits(model, padded(list(rows), config.pad_token_id), tokens)
    ends = (tokens == config.eos_token_id).long()
    behind = (logits.amax(-1) - logits.gather(-1, tokens[..., None])[..., 0]).masked_fill(ends.cumsum(1) > ends, 0)
    expected = sequence_scores(logits / (config.trained_temperature or 1), tokens, config.eos_token_id)
    is_same = (behind <= ROUNDING).all(1) & torch.isclose(torch.tensor(scores), expected, ROUNDING, ROUNDING)
    if not is_same.all():
        raise MaskDecError(
            f"The graph does not answer as the model does, on {int((~is_same).sum())} of {len(rows)} inputs, so "
            "nothing was written."
        )
