"""A decoder that walks through its source: it writes a run of symbols for each letter, and <step> moves its head on.

The source is `<bos> letters <eos> tags`. The counter `head` is the <step>s so far, `run` the tokens since the last,
and `copies` the <unk>s among those.
"""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .counters import Layout, any_of
from .spelling import STEP

IMPOSSIBLE = -1e9  # finite, which keeps gradients finite
EARLINESS = 1e-6  # breaks ties, so that a double letter always writes at its first half


def letter_counts(source: Layout) -> Tensor:
    """[B, 1]. The counter `part` is 0 from <bos> through <eos>."""
    return (source["is_token"] * (source["part"] == 0)).sum(1, keepdim=True) - 2


def at_head(values: Tensor, steps: Layout, source: Layout) -> Tensor:
    """Picks [B, T, width] from the source's [B, S, width]: the values of each step's letter, or 0 beyond the source."""
    place, left_padding = 1 + steps["head"], (source["order"] < 0).sum(1, keepdim=True)
    index = (left_padding + place).clamp(max=source.length - 1)
    is_inside = place < source["is_token"].sum(1, keepdim=True)
    return torch.where(is_inside[..., None], values.gather(1, index[..., None].expand(-1, -1, values.shape[-1])), 0)


def allowed_tokens(config: Any, steps: Layout, source: Layout) -> Tensor:
    """[B, T, vocabulary]: what keeps the answer from skipping a letter, running away or staying empty."""
    token, left = torch.arange(config.vocab_size, device=steps.table.device), letter_counts(source) - steps["head"]
    is_step, is_end = token == config.vocabulary.index(STEP), token == config.eos_token_id
    is_copy = token == config.unk_token_id  # writing <unk> copies the letter at the head
    is_symbol = ~(is_step | is_end | is_copy | (token == config.pad_token_id) | (token == config.bos_token_id))
    must_copy = torch.zeros_like(left, dtype=torch.bool)
    if config.copies_unknown_letters:
        letter = at_head(source["ids"][..., None], steps, source)[..., 0]
        must_copy = (left > 0) & (letter == config.unk_token_id) & (steps["copies"] == 0)
    may_write = (left > 0) & (steps["run"] + must_copy.long() < config.max_symbols_per_letter)
    may_step = left > (steps["position"] == steps["head"]).long()  # the last letter cannot be silent if all others were
    rules = (is_symbol, may_write), (is_copy, must_copy), (is_step, may_step & ~must_copy), (is_end, left <= 0)
    return any_of(kind & when[..., None] for kind, when in rules)


class RunScores(NamedTuple):
    """Log-probabilities of what each letter does, [letters, B, symbols] or [letters, B, 1]."""

    first: Tensor  # it starts its run with this symbol of the answer
    later: Tensor  # it goes on with it
    silence: Tensor  # it writes nothing
    stop: Tensor  # it ends a run


def paths(
    scores: RunScores, accumulate: Callable[[Tensor], Tensor], join: Callable[[Tensor, Tensor], Tensor]
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Add up the alignments, or keep the best, a letter at a time. Running sums score all its runs at once.

    Yields the score of having written each number of symbols, where the letter is silent in it, and a rank for each
    symbol as the start of its run.
    """
    _, rows, symbols = scores.first.shape
    score = pad(scores.first.new_zeros(rows, 1), (0, symbols), value=IMPOSSIBLE)
    reward = EARLINESS * torch.arange(symbols + 1, device=score.device)
    for first, later, silence, stop in zip(scores.first, scores.later.cumsum(-1), *scores[2:], strict=True):
        silent, starts = score + silence, score[:, :-1] + first - later
        written = pad(accumulate(starts) + later + stop, (1, 0), value=IMPOSSIBLE)
        score = join(silent, written) + reward
        yield score, silent >= written, starts


def best_run_ends(scores: RunScores, lengths: Tensor) -> Tensor:
    """[B, letters]: how many of an answer's `lengths` symbols are written after each letter, on the likeliest path."""
    ends = [lengths[:, None]]
    for _, is_silent, starts in reversed(list(paths(scores, lambda ranks: ranks.cummax(1).values, torch.maximum))):
        start = pad(starts.cummax(1).indices, (1, 0)).gather(1, ends[-1])
        ends.append(torch.where(is_silent.gather(1, ends[-1]), ends[-1], start))
    return torch.cat(ends[-2::-1], dim=1)


@torch.no_grad()
def with_steps(model: Any, labels: Tensor, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
    """Put <step>s into plain labels, where the model finds them likeliest. Labels that have them stay as they are."""
    config = model.config
    step, end = config.vocabulary.index(STEP), config.eos_token_id
    if (labels == step).any():
        return labels
    is_symbol = (labels >= 0) & (labels != config.pad_token_id) & (labels != end)
    symbols = labels.clamp(min=0).gather(1, (~is_symbol).long().argsort(dim=1, stable=True))
    counters = model.get_encoder().counters
    source = Layout.of(input_ids, config.pad_token_id, attention_mask=attention_mask, counters=counters)
    lengths, letters = is_symbol.sum(1), letter_counts(source)

    # Training hides some outputs as <unk>. With all hidden, one pass tells how every letter would start and go on.
    fed = labels.new_tensor([step, config.unk_token_id]).repeat(len(labels), max(int(letters.max()), 1))
    fed[:, 0] = config.decoder_start_token_id
    hidden = model.model(input_ids, attention_mask, fed, use_cache=False, return_dict=True).last_hidden_state
    log_probabilities = model.lm_head(hidden).log_softmax(-1).transpose(0, 1).cpu().double()
    fresh, begun = log_probabilities[0::2], log_probabilities[1::2]
    index, beyond = symbols.cpu().expand(len(fresh), -1, -1), torch.arange(len(fresh))[:, None, None] >= letters.cpu()
    first, silence = fresh.gather(2, index).masked_fill(beyond, IMPOSSIBLE), fresh[..., [step]].masked_fill(beyond, 0)
    ends = best_run_ends(RunScores(first, begun.gather(2, index), silence, begun[..., [step]]), lengths.cpu())

    rows = []
    for row, run_ends, count in zip(symbols.tolist(), ends.tolist(), letters[:, 0].tolist(), strict=True):
        rows.append(labels.new_tensor([*stepped(row, run_ends[:count], step), end]))
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)


def longest_run(config: Any, targets: list[list[int]]) -> int:
    """The most symbols that one letter writes."""
    ends = config.vocabulary.index(STEP), config.eos_token_id
    runs = (run for target in targets for is_end, run in groupby(target, ends.__contains__) if not is_end)
    return max((len(list(run)) for run in runs), default=0)


def stepped(symbols: list[int], run_ends: list[int], step: int) -> list[int]:
    """Each letter's run, followed by `step`."""
    return [
        token for start, end in zip([0, *run_ends], run_ends, strict=False) for token in (*symbols[start:end], step)
    ]
