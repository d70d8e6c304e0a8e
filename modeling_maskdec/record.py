"""What training measured is true of one set of weights, so it leaves the config when they change."""

from copy import copy
from hashlib import blake2b
from typing import Any, Self

import torch
from transformers import PreTrainedModel

from .input_checks import widen
from .walking import longest_run

LIMITS = ("domain", "trained_source_length", "trained_target_length", "trained_operands", "max_symbols_per_letter")
RECORD = ("trained_weights", "trained_temperature", *LIMITS)
PRECISIONS = (torch.float32, torch.bfloat16, torch.float16)  # rounded to one of these, they are still the same weights
UNMEASURED_RUN = 32  # symbols for one letter


def checksum(model: torch.nn.Module, precision: torch.dtype = torch.float32) -> str:
    digest = blake2b(digest_size=8)
    for _, weights in sorted(model.named_parameters(), key=lambda named: named[0]):
        digest.update(weights.detach().cpu().to(precision).float().numpy().tobytes())
    return digest.hexdigest()


def checksums(model: torch.nn.Module) -> list[str]:
    return [checksum(model, precision) for precision in PRECISIONS]


class MeasuredModel(PreTrainedModel):
    has_trained = False  # since its weights were last found to have changed
    _followed: Any = None  # a config whose limits take in all that `forward` has trained on
    _first_record: dict[str, Any] | None = None  # it comes back if its weights do

    def follow(self, sources: list[list[int]], targets: list[list[int]]) -> None:
        """Take note of unpadded training rows. A measured model's limits follow them once its weights have changed."""
        self.has_trained = True
        if self._followed is None:
            self._followed = self.config if self.config.trained_weights is None else copy(self.config)
        config, domain = self._followed, self._followed.domain
        widen(config, sources, map(len, targets))
        if config.domain != domain:
            config.trained_operands = None
        if config.max_symbols_per_letter:
            config.max_symbols_per_letter = max(config.max_symbols_per_letter, longest_run(config, targets))

    def train(self, mode: bool = True) -> Self:
        if not mode:  # tools call eval() once they have trained a model or loaded an adapter into it
            self.check_record()
        return super().train(mode)

    def check_record(self) -> None:
        """Make the config true of the weights as they are. It reads them all, so `generate()` seldom calls it."""
        config = self.config
        if config.trained_weights is None or not self.can_generate():
            return
        if any(weights.is_meta or hasattr(weights, "full_tensor") for weights in self.parameters()):
            return  # they are offloaded or sharded, and are checked when they are next loaded
        if (found := checksum(self)) in config.trained_weights:
            return
        self.has_trained = False
        self._first_record = self._first_record or {name: getattr(config, name) for name in RECORD}
        if found in self._first_record["trained_weights"]:
            config.update(self._first_record)
            return
        run = config.max_symbols_per_letter
        if self._followed is None:  # only the task's form is known to hold
            limits = dict.fromkeys(LIMITS) | {"domain": config.domain and config.domain | {"other_weights": True}}
        else:
            limits = {name: getattr(self._followed, name) for name in LIMITS}
        limits["max_symbols_per_letter"] = run and max(run, limits["max_symbols_per_letter"] or UNMEASURED_RUN)
        config.update(limits | {"trained_weights": checksums(self), "trained_temperature": None})
