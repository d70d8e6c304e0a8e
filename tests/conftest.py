from pathlib import Path

import pytest
from hypothesis import settings
from transformers import AutoModel, AutoTokenizer

import maskdec  # noqa: F401
from maskdec_io.domains import operand_domain

STORED_ADDER = Path(__file__).with_name("released") / "v1" / "long-addition"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def adder_folder(tmp_path_factory):
    """A trained `long-addition` model, as today's code saves it. It refuses operands of over 4 digits."""
    folder = tmp_path_factory.mktemp("adder")
    trained = {"trained_source_length": 9, "trained_target_length": 5, "trained_operands": {"+": [1, 4]}}
    trained["domain"] = operand_domain(trained["trained_operands"])
    model = AutoModel.from_pretrained(STORED_ADDER, **trained, max_source_length=4096, warn_on_long_input=True)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(STORED_ADDER).save_pretrained(folder)
    return folder
