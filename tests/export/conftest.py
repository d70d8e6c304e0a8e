import gc
import json
import logging
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from torch._dynamo import config

SERVE = """
import importlib.util, json, sys, warnings

assert not any(map(importlib.util.find_spec, ["torch", "transformers", "onnx", "maskdec", "modeling_maskdec"]))
sys.path.insert(0, sys.argv[1])
from maskdec_exported.answering import shown_answer
from predict import Predictor

warnings.simplefilter("ignore")
predictor = Predictor(sys.argv[1], threads=2, allow_unfamiliar=True)
for texts in map(json.loads, sys.stdin):
    outputs = [output for (output,) in predictor.answerer.run(texts)]
    answers = [shown_answer(predictor.tokenizer, *both) for both in zip(outputs, texts)]
    print(json.dumps([outputs, answers]), flush=True)
"""


@pytest.fixture(autouse=True)
def quick_tracing(monkeypatch):
    """Halves the time of an export. pytest listens to torch's tracing log, which makes torch fill it."""
    monkeypatch.setattr("torch._logging._internal.trace_log", logging.Logger("unheard"))
    gc.freeze()
    with config.patch(fake_tensor_cache_enabled=False):
        yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """A real virtual environment that holds only numpy and onnxruntime."""
    home = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    (packages,) = home.glob("lib/*/site-packages")
    for installed in Path(np.__file__).parent, Path(onnxruntime.__file__).parent:
        (packages / installed.name).symlink_to(installed)
    return [home / "bin" / "python", "-E"]


@pytest.fixture
def serve(bare_python):
    """Opens an export in the bare environment, and gives a function from texts to their outputs and answers."""
    with ExitStack() as processes:

        def start(folder):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = processes.enter_context(subprocess.Popen([*bare_python, "-P", "-c", SERVE, folder], **pipes))

            def ask(texts):
                print(json.dumps(texts), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())

            return ask

        yield start
