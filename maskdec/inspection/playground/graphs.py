"""The encoder and the decoder as two ONNX graphs that show their attention, and whose masks can be edited.

Both are traced from the model's own forward pass. Hooks on its attention modules edit each mask and keep each result.
"""

from functools import partial
from types import SimpleNamespace
from typing import Any

import onnx
import torch
import torch._dynamo
from torch import Tensor, nn
from torch.export import Dim
from transformers import DynamicCache, EncoderDecoderCache

from maskdec.export.graph import Value, depends_on, to_model
from maskdec.export.lowering import Lowering
from maskdec.export.tracing import plain_copy
from maskdec.inspection.recording import attention_modules, counters_shown
from maskdec.inspection.report.sentences import shown_name

# Example sizes. They differ, and none is 0 or 1, or the tracer would take them for fixed.
SIZES = {"source": 7, "steps": 5, "past": 3, "keys": 8}
Tensors = dict[str, Tensor]


class Watched(nn.Module):
    """A pass over some steps, after those whose keys and values are `past`. Whole numbers travel as floats.

    An attention's `edits` are 1 to show a key to a query, -1 to hide it, and 0 to leave the model's mask as it is.
    The decoder takes the encoder's `states` as an input, so that the graph falls into two.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = plain_copy(model)
        self.model.get_decoder().register_forward_pre_hook(self._keep_counters)
        for attention, module in attention_modules(self.model):
            module.register_forward_pre_hook(partial(self._edit_mask, attention), with_kwargs=True)
            module.register_forward_hook(partial(self._keep_weights, attention))
        self.current = SimpleNamespace()  # the tracer would take a module's own tensors for buffers

    def forward(self, inputs: Tensors) -> Tensors:
        self.current.inputs, self.current.outputs = inputs, {}
        input_ids, past = inputs["source"].long(), [tensor for name, tensor in inputs.items() if "past" in name]
        states = self.model.get_encoder()(input_ids, output_attentions=True).last_hidden_state
        cache = EncoderDecoderCache(DynamicCache(zip(past[::2], past[1::2], strict=True)), DynamicCache())
        given = {"decoder_input_ids": inputs["steps"].long(), "encoder_outputs": (inputs["states"],), "cache": cache}
        logits = self.model(input_ids, **given, output_attentions=True, return_dict=True).logits
        present = {f"next.{name}": tensor for name, tensor in _cached(cache).items()}
        return self.current.outputs | present | {"encoder.states": states, "probabilities": logits.softmax(-1)}

    def _edit_mask(self, attention: str, _module: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        mask, edits = kwargs["mask"], self.current.inputs[f"{attention}.edits"]
        edited = (mask.allowed | (edits > 0)) & (edits >= 0)
        self.current.outputs |= {
            f"{attention}.mask": edited,
            f"{attention}.uneditedMask": mask.allowed.expand_as(edited),
        }
        return args, kwargs | {"mask": mask._replace(allowed=edited)}

    def _keep_weights(self, attention: str, module: Any, _args: Any, output: Any) -> None:
        for name in "scores", "weights":
            self.current.outputs[f"{attention}.{module.layer_index}.{name}"] = getattr(output[1], name)

    def _keep_counters(self, _decoder: Any, args: Any) -> None:
        _, steps, source, *_ = args
        for side, layout in ("source", source.layout), ("steps", steps.layout):
            for name in counters_shown(self.model.config, side):
                self.current.outputs[f"{side}.{shown_name(name)}"] = layout[name].float()


def _cached(cache: EncoderDecoderCache) -> Tensors:
    layers = enumerate(cache.self_attention_cache.layers)
    return {f"past.{index}.{name}": getattr(layer, name) for index, layer in layers for name in ("keys", "values")}


def trace_graphs(model: Any) -> tuple[list[bytes], dict[str, list[int]]]:
    """The encoder and the decoder, and the shape of each `past` tensor before the first step."""
    ids, cache = torch.zeros(1, 2, dtype=torch.long), EncoderDecoderCache(DynamicCache(), DynamicCache())
    plain_copy(model)(ids, decoder_input_ids=ids, cache=cache)
    past = {name: [1, tensor.shape[1], 0, tensor.shape[3]] for name, tensor in _cached(cache).items()}
    shapes: dict[str, list[Any]] = {
        "source": [1, "source"],
        "steps": [1, "steps"],
        **{name: [size or "past" for size in shape] for name, shape in past.items()},
        "states": [1, "source", model.config.d_model],
        "encoder.edits": [1, 1, "source", "source"],
        "decoder.edits": [1, 1, "steps", "keys"],
        "cross.edits": [1, 1, "steps", "source"],
    }
    examples = {name: torch.zeros([SIZES.get(size, size) for size in shape]) for name, shape in shapes.items()}
    dims = {name: Dim(name) for name in SIZES} | {"keys": Dim.DYNAMIC}  # the past and the steps together
    lengths = {name: [dims.get(size, Dim.STATIC) for size in shape] for name, shape in shapes.items()}
    with torch._dynamo.config.patch(fake_tensor_cache_enabled=False):  # with these lengths, it costs more than it saves
        program = torch.export.export(Watched(model), (examples,), dynamic_shapes=(lengths,), strict=False)
    outputs = Lowering(program).run(list(map(Value, shapes)))

    def graph(names: list[str]) -> bytes:
        used, declare = depends_on(outputs[name] for name in names), onnx.helper.make_tensor_value_info
        inputs = [declare(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items() if name in used]
        return to_model(inputs, [(onnx.ValueInfoProto(name=name), outputs[name]) for name in names]).SerializeToString()

    encoder = [name for name in outputs if name.startswith("encoder.")]
    return [graph(encoder), graph([name for name in outputs if name not in encoder])], past
