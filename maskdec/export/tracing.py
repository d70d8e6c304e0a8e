"""The encoder and one decoding step, traced through the model's own forward pass."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from maskdec.export.narrow import OneStep, tiled
from modeling_maskdec.attention import fast_attention
from modeling_maskdec.cache import DecodingState, Source, still_needed
from modeling_maskdec.counters import Layout, names_with
from modeling_maskdec.layers import Attention
from modeling_maskdec.stacks import MaskDecEncoderOutput

# Example sizes. They differ, and none is 0 or 1, or the tracer would take them for fixed.
SIZES = {"batch": 3, "source": 7, "rows": 2, "block": 5, "past": 6}


def plain_copy(model: Any) -> Any:
    """In fp32 on the CPU, for inference, with fused attention."""
    model = copy.deepcopy(model).to("cpu", torch.float32).eval().requires_grad_(False)
    model.config.output_attentions = model.config.output_hidden_states = False
    model.set_attn_implementation("sdpa")
    return model


class Step(nn.Module):
    """One step for some `rows` of a batch, as a function of plain tensors.

    The state is each layer's `keys` and `values`, the table of the `kept` steps, and each counter of the `last` step.
    All three come back with the new steps. The encoder is part of the function, and is moved out of the loop later.
    """

    def __init__(self, model: Any, sparse: bool) -> None:
        super().__init__()
        self.model, config = plain_copy(model), model.config
        encoder, decoder = self.model.model.encoder, self.model.model.decoder
        self.names = names_with(decoder.counters)
        self.forgets = sparse and config.decoder_pattern is not None
        self.takes_blocks = self.forgets and config.cross_pattern is not None and not decoder.walks
        for module in self.model.modules():
            if isinstance(module, Attention):
                module.kernel = attention
        if sparse:
            encoder.narrow, decoder.narrow_cross = tiled(encoder.narrow), tiled(decoder.narrow_cross)
        if not self.takes_blocks:
            decoder.narrow = OneStep(**vars(decoder.narrow))

    def forward(self, input_ids: Tensor, rows: Tensor, tokens: Tensor, state: dict[str, Tensor]) -> dict[str, Tensor]:
        decoder = self.model.model.decoder
        last = Layout(torch.stack([state[f"last.{name}"] for name in self.names], dim=1), self.names)
        cache = ResumedState(last, dict(state))
        encoded = self._encode(input_ids, rows, cache)
        logits = self.model(decoder_input_ids=tokens, encoder_outputs=encoded, cache=cache, return_dict=True).logits
        outputs = {"logits": logits} | cache.state | {f"last.{name}": cache.new[name] for name in self.names}
        if self.forgets:
            outputs["needed"] = still_needed(decoder.narrow.pattern, decoder.counters, last, cache.steps)
        return outputs

    def _encode(self, input_ids: Tensor, rows: Tensor, cache: DecodingState) -> MaskDecEncoderOutput:
        """The source's keys are made before rows are picked, so that dropping finished rows only copies them."""
        model = self.model.model
        encoded = model.encoder(input_ids)
        layout = Layout(encoded.source_layout, names_with(model.encoder.counters))
        states, rotation = encoded.last_hidden_state, model.decoder.rotation(layout)
        for index, layer in enumerate(model.decoder.layers):
            key, value = (part.index_select(0, rows) for part in layer.encoder_attn.keys_and_values(states, rotation))
            cache.cross_attention_cache.update(key, value, index)
            cache.is_updated[index] = True
        layout = layout.map(lambda table: table.index_select(0, rows))
        cache.source = Source(states.index_select(0, rows), layout["ids"], layout, None)
        return encoded

    def shapes(self) -> dict[str, tuple[int | str, ...]]:
        """Each input's dimensions. The names are those of `SIZES`."""
        config = self.model.config
        heads, counted = config.num_attention_heads, "rows" if self.model.model.decoder.reads_ids else 1
        caches = [f"{kind}.{index}" for index in range(config.decoder_layers) for kind in ("keys", "values")]
        return {
            "input_ids": ("batch", "source"),
            "rows": ("rows",),
            "tokens": ("rows", "block" if self.takes_blocks else 1),
            **dict.fromkeys(caches, ("rows", heads, "past", config.d_model // heads)),
            "kept": (counted, len(self.names), "past"),
            **{f"last.{name}": (counted, 1) for name in self.names},
        }


class ResumedState(DecodingState):
    """A state that lives in the tensors of `state`. The loop around the step does its forgetting."""

    def __init__(self, last: Layout, state: dict[str, Tensor]) -> None:
        super().__init__()
        self.steps: Layout = last
        self.state, self.new = state, last
        self.self_attention_cache.update = self._extend

    def add(self, steps: Layout) -> Layout:
        self.state["kept"] = torch.cat([self.state["kept"], steps.table], dim=2)
        self.steps, self.new = Layout(self.state["kept"], steps.names), steps
        return self.steps

    def forget(self, *_unused: Any) -> None:
        pass

    def _extend(self, key: Tensor, value: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        for name, new in (f"keys.{layer}", key), (f"values.{layer}", value):
            self.state[name] = torch.cat([self.state[name], new], dim=2)
        return self.state[f"keys.{layer}"], self.state[f"values.{layer}"]


# As an operator of its own, attention stays in one piece.
attention = torch.library.custom_op("maskdec::attention", fast_attention, mutates_args=())
attention.register_fake(lambda query, *_: query.new_empty(query.shape))


def trace(step: Step) -> ExportedProgram:
    """The program's inputs are those of `step.shapes()`, in that order."""
    dimensions, examples, dynamic = {name: Dim(name) for name in SIZES}, {}, {}
    for name, shape in step.shapes().items():
        dtype = torch.float32 if name.startswith(("keys", "values")) else torch.long
        examples[name] = torch.zeros([SIZES[size] if isinstance(size, str) else size for size in shape], dtype=dtype)
        dynamic[name] = {axis: dimensions[size] for axis, size in enumerate(shape) if isinstance(size, str)}
    return torch.export.export(step, _arguments(examples), dynamic_shapes=_arguments(dynamic), strict=False)


def _arguments(inputs: dict[str, Any]) -> tuple[Any, ...]:
    state = dict(inputs)
    return state.pop("input_ids"), state.pop("rows"), state.pop("tokens"), state
