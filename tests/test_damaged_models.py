"""A damaged model gives the answers of the whole one, or one error. MASKDEC_LONG_TESTS=1 tries every damage."""

import json
import os
import shutil
import warnings
from pathlib import Path
from random import Random

import pytest
from damage import REMOVED, Damage, all_damage
from support import STORED
from training.runs import shortcuts
from transformers import AutoModel, AutoTokenizer

from maskdec import MaskDecError
from maskdec.loading import load_model
from maskdec.training import load_recipe, train
from modeling_maskdec.pipeline_maskdec import model_answerer

RELEASED = Path(__file__).parent / "released" / "v1"
FILES = "config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors"
SAMPLE = None if os.environ.get("MASKDEC_LONG_TESTS") == "1" else 40
SUMS = ["1+100", "4827+395", "9876543210+1"]
WORDS = ["box", "Dish", "mock"]
# Edits that describe another model, as good as the first, for the same weights.
VALID_SETTINGS = [
    *(("config.json", (f"{attention}_pattern",), None) for attention in ("encoder", "decoder", "cross")),
    *(("config.json", ("segment_token_id",), token) for token in (0, 1)),
    ("config.json", ("max_source_length",), 1),
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """`long-addition` as the first release saved it and as this one does, and a model that walks through words."""
    root = tmp_path_factory.mktemp("models")
    quick = {"training.steps": 1, "data.validation_size": 1, "data.test_size": 1, "training.batch_size": 2}
    recipe = load_recipe("long-addition", quick | {"training.start_from": str(RELEASED / "long-addition")})
    with shortcuts():
        train(recipe, root / "new")
    (root / "new" / "recipe.yaml").unlink()  # as on the Hub
    shutil.copytree(RELEASED / "long-addition", root / "released")
    shutil.copytree(STORED / "words", root / "words")
    return {folder.name: folder for folder in root.iterdir()}


def answers(folder):
    """Through the pipeline's path, and through the tokenizer's own."""
    model, tokenizer = load_model(folder)
    texts = WORDS if folder.name == "words" else SUMS
    with warnings.catch_warnings(action="ignore"):
        piped = [best[0]["generated_text"] for best in model_answerer(model, tokenizer)(texts)]
        generated = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"))
    return piped, tokenizer.batch_decode(getattr(generated, "sequences", generated), skip_special_tokens=True)


@pytest.mark.parametrize("name", ["new", "released", "words"])
def test_one_damaged_field_or_file_at_a_time(folders, name):
    folder, faults = folders[name], []
    intact, every = answers(folder), list(all_damage(folder, FILES))
    assert all(intact[0]) if name == "words" else intact == (["101", "5222", "9876543211"],) * 2
    for damage in Random(0).sample(every, SAMPLE or len(every)):
        with damage.done_to(folder):
            try:
                if answers(folder) != intact and damage not in VALID_SETTINGS:
                    faults.append((damage, "another answer"))
            except MaskDecError as error:
                if "\n" in str(error):
                    faults.append((damage, str(error)))
            except Exception as error:
                faults.append((damage, repr(error)))
    assert not faults, "\n".join(f"{tuple(damage)}: {fault:.100}" for damage, fault in sorted(faults, key=str))


@pytest.mark.parametrize("name", ["new", "released"])
@pytest.mark.parametrize(
    ("file", "field", "value", "cause"),
    [
        ("config.json", "pad_token_id", 0, "files disagree: pad_token_id is 0"),
        ("config.json", "trained_target_length", "9", "trained_target_length must be"),
        ("config.json", "dtype", "foo", "dtype must be"),
        ("config.json", "cross_pattern", " | ".join(["Strided(2)"] * 1000), "pattern.*parts"),
        ("generation_config.json", "decoder_start_token_id", 99, "decoder_start_token_id"),
        ("generation_config.json", "eos_token_id", REMOVED, "files disagree: eos_token_id"),
        ("tokenizer_config.json", "reverse", "false", "reverse must be true or false"),
        ("tokenizer_config.json", "reverse", REMOVED, "reverse must be true or false"),
        ("tokenizer_config.json", "eos_token", "1", "files disagree: eos_token_id"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_field_is_named_with_and_without_load_model(folders, name, file, field, value, cause):
    with Damage(file, (field,), value).done_to(folders[name]):
        with pytest.raises(MaskDecError, match=cause):
            load_model(folders[name])
        with pytest.raises(MaskDecError, match=cause):
            AutoModel.from_pretrained(folders[name]), AutoTokenizer.from_pretrained(folders[name])


@pytest.mark.parametrize("name", ["new", "released"])
@pytest.mark.parametrize("other", ["addition", "pairs"])
def test_another_models_tokenizer_settings(folders, tmp_path, name, other):
    folder = shutil.copytree(folders[name], tmp_path / "model")
    shutil.copy(RELEASED / other / "tokenizer_config.json", folder)
    with pytest.raises(MaskDecError, match="The files disagree"):
        (AutoTokenizer.from_pretrained if name == "new" else load_model)(folder)


@pytest.mark.parametrize(
    ("file", "settings", "cause"),
    [
        ("generation_config.json", {"max_length": "20"}, "max_length must be"),
        ("generation_config.json", {"num_beams": 0}, "num_beams must be"),
        ("generation_config.json", {"suppress_tokens": [3, 99]}, "suppress_tokens must be"),
        ("generation_config.json", {"cache_implementation": "foo"}, "not valid.*cache_implementation"),
    ],
)
def test_settings_that_cannot_work(folders, tmp_path, file, settings, cause):
    folder = shutil.copytree(folders["released"], tmp_path / "model")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | settings))
    with pytest.raises(MaskDecError, match=cause):
        load_model(folder)
