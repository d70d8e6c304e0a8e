"""Untrained models of one size from each torch library, behind one interface.

All use ReLU, a key-value cache and torch's fused attention. Dropout follows the embeddings and each block.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.cases import Size, Workload
from maskdec import MaskDecConfig, MaskDecForConditionalGeneration
from maskdec.training.batches import IGNORED
from maskdec.training.tuning import tune_for_cpu

DEFAULTS = MaskDecConfig()
VOCABULARY, PAD, BOS, EOS = DEFAULTS.vocab_size, DEFAULTS.pad_token_id, DEFAULTS.bos_token_id, DEFAULTS.eos_token_id


class System(ABC):
    network: Any

    @abstractmethod
    def __init__(self, size: Size, longest: int, dropout: float) -> None: ...

    def forward(self, sources: Tensor, real: Tensor | None, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the logits. `real` is None where no source is padded."""
        output = self.network(input_ids=sources, attention_mask=real, labels=labels, use_cache=False)
        return output.loss, output.logits

    def generate(self, sources: Tensor, count: int) -> Tensor:
        mask = torch.ones_like(sources)
        return self.network.generate(input_ids=sources, attention_mask=mask, min_new_tokens=count, max_new_tokens=count)

    def count_tokens(self, generated: Tensor) -> list[int]:
        """How many tokens each row has before it ends."""
        return ((generated[:, 1:] == EOS).cumsum(1) == 0).sum(1).tolist()

    def start_training(self) -> None:
        self.network.train()

    def describe(self) -> dict[str, str]:
        return {"parameters": f"{sum(parameter.numel() for parameter in self.network.parameters()):,}"}


class MaskDec(System):
    def __init__(self, size: Size, longest: int, dropout: float, **settings: Any) -> None:
        config = MaskDecConfig(
            d_model=size.width,
            encoder_layers=size.encoder_layers,
            decoder_layers=size.decoder_layers,
            num_attention_heads=size.heads,
            ffn_dim=size.ffn,
            dropout=dropout,
            max_source_length=longest,
            **settings,
        )
        self.network = MaskDecForConditionalGeneration(config)

    def start_training(self) -> None:
        tune_for_cpu(self.network.train())  # as `maskdec train` does


class Bart(System):
    def __init__(self, size: Size, longest: int, dropout: float) -> None:
        from transformers import BartConfig, BartForConditionalGeneration

        config = BartConfig(
            vocab_size=VOCABULARY,
            max_position_embeddings=longest,
            d_model=size.width,
            encoder_layers=size.encoder_layers,
            decoder_layers=size.decoder_layers,
            encoder_attention_heads=size.heads,
            decoder_attention_heads=size.heads,
            encoder_ffn_dim=size.ffn,
            decoder_ffn_dim=size.ffn,
            activation_function="relu",
            dropout=dropout,
            pad_token_id=PAD,
            bos_token_id=BOS,
            eos_token_id=EOS,
            decoder_start_token_id=BOS,
            forced_eos_token_id=None,
            attn_implementation="sdpa",
        )
        self.network = BartForConditionalGeneration(config)

    @torch.inference_mode()
    def generate(self, sources: Tensor, count: int) -> Tensor:
        return super().generate(sources, count)


class XTransformers(System):
    def __init__(self, size: Size, longest: int, dropout: float) -> None:
        from x_transformers import XTransformer

        shared = {
            "num_tokens": VOCABULARY,
            "max_seq_len": longest,
            "heads": size.heads,
            "attn_dim_head": size.width // size.heads,  # its default is 64 at any width
            "attn_flash": True,
            "ff_mult": size.ffn / size.width,
            "ff_custom_activation": nn.ReLU(),
            "emb_dropout": dropout,
            "attn_sublayer_dropout": dropout,
            "ff_sublayer_dropout": dropout,
            "verbose": False,
        }
        settings = {f"{stack}_{name}": value for stack in ("enc", "dec") for name, value in shared.items()}
        self.network = XTransformer(
            dim=size.width, tie_token_emb=True, enc_depth=size.encoder_layers, dec_depth=size.decoder_layers, **settings
        )

    def forward(self, sources: Tensor, real: Tensor | None, labels: Tensor) -> tuple[Tensor, Tensor]:
        # XTransformer's own forward gives no logits, and would run the decoder on one position more than the others.
        steps = functional.pad(labels.masked_fill(labels == IGNORED, PAD), (1, -1), value=BOS)
        context = self.network.encoder(sources, mask=real, return_embeddings=True)
        logits = self.network.decoder.net(steps, context=context, context_mask=real)
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=IGNORED), logits

    @torch.inference_mode()
    def generate(self, sources: Tensor, count: int) -> Tensor:
        start = sources.new_full((len(sources), 1), BOS)
        return self.network.generate(sources, start, count, temperature=0.0, cache_kv=True)

    def count_tokens(self, generated: Tensor) -> list[int]:
        return [len(row) for row in generated]  # it was given no token to end on


def build(kind: str, size: Size, longest: int, dropout: float = 0.0, seed: int = 0) -> System:
    torch.manual_seed(seed)
    return globals()[kind](size, longest, dropout)


def random_digits(batch: int, length: int) -> Tensor:
    return torch.randint(10, (batch, length), generator=torch.Generator().manual_seed(length))


def longest_of(workload: Workload) -> int:
    return max(workload.source_length, workload.target_length + 1)
