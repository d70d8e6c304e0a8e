"""The code that a model carries, where maskdec is not installed."""

import shutil
from pathlib import Path

import pytest
from support import STORED

import modeling_maskdec
from maskdec.loading import load_model

CODE = {file.name: file.read_bytes() for file in Path(modeling_maskdec.__file__).parent.glob("[a-z]*.py")}
STALE = b"raise SystemExit('code of an earlier release')"


def old_folder(folder):
    shutil.copytree(STORED / "long-subtraction", folder)
    for name in *CODE, "masker.py", "tiles.py", "coordinates.py":
        (folder / name).write_bytes(STALE)
    return folder


@pytest.mark.parametrize("part", [0, 1], ids=["the model", "the tokenizer"])
def test_saving_either_part_over_an_old_model_leaves_no_mix_of_code(part, tmp_path):
    folder = old_folder(tmp_path / "model")
    load_model(folder)[part].save_pretrained(folder)
    assert {name: (folder / name).read_bytes() for name in CODE} == CODE


def test_remote_code_answers_but_refuses_labels_that_it_cannot_give_their_working(stranger, tmp_path):
    folder = old_folder(tmp_path / "model")
    load_model(folder)[0].save_pretrained(folder)
    script = f"""
        from transformers import AutoModel, AutoTokenizer
        model = AutoModel.from_pretrained({str(folder)!r}, trust_remote_code=True)
        tokenizer = AutoTokenizer.from_pretrained({str(folder)!r}, trust_remote_code=True)
        batch = tokenizer(["5-12"], text_target=["-7"], return_tensors="pt")
        print(tokenizer.batch_decode(model.generate(batch.input_ids), skip_special_tokens=True))
        try:
            model(**batch)
        except ValueError as error:
            print(error)
    """
    answer, refusal = stranger(script).splitlines()
    assert answer == "['-7']"
    assert "would ruin it. Install maskdec" in refusal
