"""The package as users get it: installed outside the checkout, with nothing of the checkout on the path."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
CODE = "maskdec", "maskdec_audit", "maskdec_cli", "maskdec_io", "modeling_maskdec"
PACKAGES = {name: name for name in CODE} | {"configuration": "maskdec_configuration"}
TRAIN_AND_PREDICT = """
import sys
from maskdec_cli import main

small = ["--training.steps", "20", "--training.warmup_steps", "2"]
small += ["--data.validation_size", "8", "--data.test_size", "8"]
assert main(["train", "addition", "--output", "model", *small]) == 0
print("answers:")
assert main(["predict", "model", "1+100", "2+2"]) == 0
assert sys.modules["maskdec"].__file__.startswith(sys.argv[1])
"""


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}


@pytest.fixture
def source(tmp_path):
    """A copy, since a build leaves files behind."""
    generated = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=generated)


def wheel(source):
    """Built by way of the source distribution, as a release is."""
    call(sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check", source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=no"]
    for arguments in ["init"], ["add", "."], ["commit", "-m", "Copy"]:
        call(*git, *arguments)
    return f"git+{source.as_uri()}"


def test_an_installed_copy_trains_and_predicts(source, tmp_path):
    for route in git_url, wheel:  # they give the same files, so one is enough to run
        target = tmp_path / route.__name__
        call(*PIP, "install", *OFFLINE, "--no-compile", "--target", target, route(source))
        for folder, package in PACKAGES.items():
            assert files_in(target / package) == files_in(source / folder)
        assert (target / "bin" / "maskdec").exists()

    # -S skips the hook of an editable install, which would supply whatever the package left out.
    python = [sys.executable, "-S"]
    path = os.pathsep.join([str(target), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}}
    assert "usage: maskdec" in call(*python, target / "bin" / "maskdec", "--help", **options)
    output = call(*python, "-c", TRAIN_AND_PREDICT, target, **options)
    assert len(output.split("answers:\n")[1].splitlines()) == 2
