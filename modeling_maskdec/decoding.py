"""Greedy decoding without the overhead of transformers' loop: one step at a time, or many steps at once."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .cache import DecodingState
from .stacks import MaskDecEncoderOutput

ENCODER_ELEMENTS = 2**20  # in the feed-forward block, at one time
LARGEST_BLOCK = 4096  # steps of all rows in one pass, few enough to stay in the processor's cache
PASSES_TO_SETTLE, PASSES_TO_GIVE_UP = 8, 4
STALLED_UP_TO = 4  # tokens that settle in a pass
PARALLEL_FROM_FREE_STEPS = 8
LOGITS_ONLY = {"return_dict": False, "output_attentions": False, "output_hidden_states": False}
WASTE = 0.25  # of a pass, spent on guessing even while no guess is right


@dataclass
class Greedy:
    """Greedy decoding of one batch: from `least` to `most` tokens for each row, through `eos`."""

    model: Any
    encoded: MaskDecEncoderOutput
    eos: int
    least: int
    most: int

    def step(self, tokens: Tensor, state: DecodingState) -> Tensor:
        """The likeliest token after each of [B, N] `tokens`, which join the steps in `state`."""
        too_early = self.least - state.fed
        logits = self.model(decoder_input_ids=tokens, encoder_outputs=self.encoded, cache=state, **LOGITS_ONLY)[0]
        if too_early > 0:
            logits[:, :too_early, self.eos] = -torch.inf
        return logits.argmax(-1)

    def stepwise(self, tokens: Tensor) -> Tensor:
        """What follows the [B, 1] `tokens`. Finished rows leave the batch, so any token may follow their `eos`."""
        state, written = DecodingState(), []
        latest, rows = tokens, torch.arange(len(tokens), device=tokens.device)
        ended: set[int] = set()  # among the rows that are left
        while state.fed < self.most:
            tokens = self.step(tokens, state)
            written.append(tokens if len(rows) == len(latest) else latest.index_put((rows,), tokens))
            ended.update(row for row, (token,) in enumerate(tokens.tolist()) if token == self.eos)
            if len(ended) == len(rows):
                break
            is_worth_copying = len(ended) > len(rows) // 2 and len(rows) > 2
            if is_worth_copying:
                live = rows.new_tensor([row for row in range(len(rows)) if row not in ended])
                rows, tokens, ended = rows[live], tokens[live], set()
                state.batch_select_indices(live)
                self.encoded = MaskDecEncoderOutput(**{name: value[live] for name, value in self.encoded.items()})
        return torch.cat(written, dim=1)

    def free_steps(self) -> float:
        """How many more steps double the time of a pass. Most of one step's time is spent on calls, not arithmetic."""
        batch_size, _, width = self.encoded.last_hidden_state.shape
        return max(64 * 64 / width, 8) / batch_size

    def in_parallel(self, tokens: Tensor) -> Tensor:
        """Jacobi decoding (arXiv 2305.10427): guess a block of tokens, and predict each one from the guess.

        Up to the first wrong guess, the predictions are those of stepwise decoding. The rest are the next guess.
        """
        state, written = DecodingState(), []
        guess, ended = tokens[:, :0], torch.zeros_like(tokens, dtype=torch.bool)
        # The block follows how fast tokens settle, so that little is wasted where guessing does not work.
        progress = deque([self.encoded.last_hidden_state.shape[1] // 4 + 2], maxlen=PASSES_TO_SETTLE)
        end, stalled = self.most, 0
        while state.fed < self.most and not ended.all():
            affordable = 1 + int((sum(progress) / len(progress) - 1 + WASTE) * self.free_steps())
            size = min(affordable, 2 * sum(progress), max(LARGEST_BLOCK // len(tokens), 1), end - state.fed)
            guess = torch.cat([guess, tokens.expand(-1, size)], dim=1)[:, : size - 1]
            predicted = self.step(torch.cat([tokens, guess], dim=1), state)
            has_ended = ended | ((predicted == self.eos).cumsum(1) > 0)
            wrong = (predicted[:, :-1] != guess) & ~has_ended[:, :-1]
            settled = 1 + int((wrong.any(0).cumsum(0) == 0).sum())
            end = self.most
            if has_ended[:, -1].all():  # nothing is worth guessing beyond the place where all rows seem to end
                end = min(state.fed - int(has_ended.sum(1).min()) + 2, end)
            state.crop(settled - size)
            written.append(predicted[:, :settled].clone())  # a view would keep the whole block alive
            tokens, guess = predicted[:, settled - 1 : settled], predicted[:, settled:]
            ended = has_ended[:, settled - 1 : settled]
            progress.append(settled)
            stalled = stalled + 1 if settled <= STALLED_UP_TO else 0
            if stalled == PASSES_TO_GIVE_UP:  # a wrong guess can breed another, a few steps on, for ever
                guess, stalled = guess[:, :0], 0
        return torch.cat(written, dim=1)


def decode_greedily(
    model: Any, source: dict[str, Tensor], start: int, eos: int, pad: int, least: int, most: int
) -> Tensor:
    """What transformers' greedy loop returns: `start`, each row's tokens through `eos`, then `pad`."""
    greedy = Greedy(model, _encode(model, source), eos, least, most)
    first = torch.full_like(source["input_ids"][:, :1], start, dtype=torch.long)
    # A guess settles quickly only where each step depends on little of what came before, and on no head.
    decoder = model.model.decoder
    is_local = decoder.narrow.pattern is not None and decoder.narrow_cross.pattern is not None and not decoder.walks
    guesses = is_local and greedy.free_steps() >= PARALLEL_FROM_FREE_STEPS
    answers = greedy.in_parallel(first) if guesses else greedy.stepwise(first)
    is_end = (answers == eos).long()
    after_end = is_end.cumsum(1) > is_end
    longest = int((~after_end).sum(1).max())
    return torch.cat([first, answers.masked_fill(after_end, pad)[:, :longest]], dim=1)


def _encode(model: Any, source: dict[str, Tensor]) -> MaskDecEncoderOutput:
    """On a CPU, a few rows at a time: their states stay in its cache, and their memory is used again."""
    encoder, ids = model.get_encoder(), source["input_ids"]
    rows = max(ENCODER_ELEMENTS // (model.config.ffn_dim * ids.shape[1]), 1)
    if rows >= len(ids) or not ids.is_cpu:
        return encoder(**source)
    keep_freed_memory()
    starts = range(0, len(ids), rows)
    parts = [encoder(**{name: value[first : first + rows] for name, value in source.items()}) for first in starts]
    return MaskDecEncoderOutput(**{name: torch.cat([part[name] for part in parts]) for name in parts[0]})


def keep_freed_memory() -> None:
    """Until glibc has freed one large block, it hands every large tensor back, and each new one faults its pages in."""
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
