"""It is an ordinary torch model: it quantises, exports, and needs nothing that Apple's MPS lacks."""

from functools import cache
from importlib.resources import files
from pathlib import Path
from unittest import mock

import pytest
import torch
import yaml
from support import BOS, EOS, LOOPS, PAD, PLACE_MASKS, ROW_MASKS, only, tiny_model
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModel, AutoTokenizer

from maskdec import Global, Segments, Strided, Window
from maskdec.training import load_recipe
from maskdec.training.models import new_model
from modeling_maskdec import cache as caching
from modeling_maskdec import narrowing
from modeling_maskdec.pipeline_maskdec import model_answerer

ROOT = Path(__file__).parents[2]
RECIPES = sorted(path for path in ROOT.glob("configuration/*.yaml") if not path.name.startswith("launch_"))
recipes = pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.ao.quantization", "ignore:.*quantized tensor creation")


@cache
def small_model(recipe):
    """The recipe's masks and positions with random weights, and a function that gives rows of its data as a batch."""
    settings = yaml.safe_load(recipe.read_text(encoding="utf-8"))
    sizes = {"d_model": 16, "ffn_dim": 16, "num_attention_heads": 2, "decoder_layers": 1}
    sizes["encoder_layers"] = 1 if settings["model"]["encoder_layers"] else 0
    overrides = {f"model.{name}": size for name, size in sizes.items()}
    if settings["training"]["steps"] == "auto":  # it follows a file of pairs
        overrides |= {"data.train": ROOT / "tests" / "released" / "v1" / "words.tsv", "data.target_separator": " "}
    recipe = load_recipe(recipe, overrides)
    model, tokenizer = new_model(recipe)
    pairs = sorted(recipe.data.training_rows(0, 40), key=lambda pair: len(pair.source) + len(pair.target))

    def batch(*rows):
        chosen = [pairs[row] for row in rows]
        source = tokenizer([pair.source for pair in chosen], padding=True, return_tensors="pt")
        targets = list(map(torch.tensor, recipe.data.target_ids(chosen, tokenizer)))
        labels = nn.utils.rnn.pad_sequence(targets, batch_first=True, padding_value=PAD)
        return {**source, "decoder_input_ids": model.prepare_decoder_input_ids_from_labels(labels)}

    return model.eval(), batch


def linear_layers(model, kind):
    return {name for name, module in model.named_modules() if isinstance(module, kind)}


@recipes
def test_quantize_dynamic_converts_every_linear_layer(recipe):
    model, batch = small_model(recipe)
    quantised, inputs = torch.ao.quantization.quantize_dynamic(model, {nn.Linear}), batch(0, 39)
    assert linear_layers(quantised, torch.ao.nn.quantized.dynamic.Linear) == linear_layers(model, nn.Linear)
    left = [name for name, weight in quantised.named_parameters() if weight.ndim > 1]
    assert all("embed_" in name or "offset_bias" in name for name in left), left
    expected = model(**inputs).logits
    assert 0 < (quantised(**inputs).logits - expected).abs().max() < 0.1
    sequences = quantised.generate(inputs["input_ids"], max_new_tokens=3, allow_unfamiliar=True)
    assert sequences[:, 1].tolist() == expected[:, 0].argmax(-1).tolist()


@pytest.mark.parametrize(("loop", "beams"), [("stepwise", 1), ("in_parallel", 1), ("stepwise", 2)])
def test_a_quantised_model_still_adds(adder_folder, loop, beams):
    model = torch.ao.quantization.quantize_dynamic(AutoModel.from_pretrained(adder_folder), {nn.Linear})
    tokenizer = AutoTokenizer.from_pretrained(adder_folder)
    source = tokenizer(f"{3**50}+{7**20}", return_tensors="pt")
    with only(loop):
        sequences = model.generate(**source, num_beams=beams, allow_unfamiliar=True)
    assert tokenizer.decode(sequences[0], skip_special_tokens=True) == str(3**50 + 7**20)


@recipes
@torch.no_grad()
def test_export_takes_a_dynamic_batch_and_dynamic_lengths(recipe):
    """Named dimensions make torch refuse a graph that would hold for only some of their sizes."""
    model, batch = small_model(recipe)
    rows, source, steps = torch.export.dims("rows", "source", "steps")
    shapes = {"input_ids": (rows, source), "attention_mask": (rows, source), "decoder_input_ids": (rows, steps)}
    exported = torch.export.export(model, (), batch(15, 20), dynamic_shapes=shapes, strict=False).module()
    long = {name: tensor.repeat(1, 300 // tensor.shape[1] + 1) for name, tensor in batch(39).items()}  # eager is sparse
    first_step = batch(5, 30) | {"decoder_input_ids": torch.full((2, 1), BOS)}
    for inputs in batch(0), batch(0, 10, 39), long, first_step:
        torch.testing.assert_close(exported(**inputs).logits, model(**inputs).logits)


@cache
def native_functions():
    """torch's own list of its operations, with the backends that have a kernel for each."""
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text(encoding="utf-8")
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}


def runs_on_mps(name):
    entry = native_functions()[name]
    if "structured_delegate" in entry and runs_on_mps(entry["structured_delegate"]):
        return True
    is_composite = not entry.keys() & {"dispatch", "structured_delegate", "structured"}
    backends = {backend.strip() for key in entry.get("dispatch", ()) for backend in key.split(",")}
    return is_composite or any(backend == "MPS" or backend.startswith("Composite") for backend in backends)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.in_float64 = set(), set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        with self:  # under inference_mode, an operation that is made of others arrives whole
            result = function.decompose(*args, **(kwargs or {}))
        if result is NotImplemented:
            result, name = function(*args, **(kwargs or {})), function.name().removeprefix("aten::")
            self.names.add(name)
            if any(getattr(leaf, "dtype", None) == torch.float64 for leaf in tree_leaves(result)):
                self.in_float64.add(name)
        return result

    def lacking_on_mps(self):
        return {name for name in self.names if not runs_on_mps(name)} | self.in_float64


def test_the_check_for_mps_finds_what_it_lacks():
    with torch.inference_mode(), Operations() as operations:
        torch.ones(3).take(torch.tensor(0)).double()
    assert operations.lacking_on_mps() == {"take", "_to_copy"}


ARCHITECTURES = {
    "plain": {"dropout": 0.1, "place_embeddings": 3},
    "rotary": {"positions": "rotary", "cross_bias": Window(before=1, after=1), "pre_norm": False},
    "alibi": {"positions": "alibi", "encoder_pattern": Window(before=20, after=20) & Strided(2) | Global(first=1)},
    "learned": {"positions": "learned", "segment_token_id": 10, "encoder_pattern": Segments()},
    "place": PLACE_MASKS,
    "rows": ROW_MASKS,
}


def use_in_every_way(model, ids, labels):
    short = {"min_new_tokens": 2, "max_new_tokens": 4, "allow_unfamiliar": True}
    model.train()(ids, labels=labels).loss.backward()
    model.eval()(ids, labels=labels, output_attentions=True, cross_attention_mask=torch.ones(1, 1, 1, ids.shape[1]))
    for settings in {"num_beams": 2}, {"do_sample": True, "cache_implementation": "dynamic"}:
        model.generate(ids, **short, **settings)
    for loop in LOOPS:
        with only(loop):
            model.generate(ids, **short)
    with (
        mock.patch.multiple(narrowing, SPARSE_FROM_PAIRS=0, SEARCH_FROM_KEYS=0, SPARSE_UP_TO_SHARE=torch.inf),
        mock.patch.object(caching, "FORGET_EVERY", 1),
    ):
        model(ids, labels=labels).loss.backward()
        model.generate(ids, **short)


def test_every_operation_has_a_kernel_for_mps(adder_folder):
    ids, labels = torch.tensor([[3, 1, 4] * 4 + [10, 7], [5, 10, 3] + [PAD] * 11]), torch.tensor([[3, 0, EOS]] * 2)
    models = [tiny_model(**settings, encoder_layers=1, decoder_layers=1) for settings in ARCHITECTURES.values()]
    adder = AutoModel.from_pretrained(adder_folder), AutoTokenizer.from_pretrained(adder_folder)
    by_recipe = [(model, batch(0, 39)) for model, batch in map(small_model, RECIPES)]
    with sdpa_kernel(SDPBackend.MATH), Operations() as operations:  # the fused kernel for a CPU is chosen by the device
        for model in models:
            use_in_every_way(model, ids, labels)
        for model, inputs in by_recipe:
            model(**inputs).logits.sum().backward()
            model.generate(inputs["input_ids"], max_new_tokens=2, allow_unfamiliar=True)
        with only("stepwise"):  # which drops the rows that have ended
            model_answerer(*adder, return_scores=True)(["1+1", "2+2", "3+3", "9999+1"])
    assert {"searchsorted.Tensor", "native_layer_norm_backward", "topk", "sin"} <= operations.names
    assert operations.lacking_on_mps() == set()
