#!/usr/bin/env bash
# The audit where the rest of maskdec cannot go: with torch alone, and beside transformers 4.57.
#
# Run `make install` first. Both environments link to its torch, and get maskdec as docs/audit.md says to install it.
set -euo pipefail
cd "$(dirname "$0")/.."
export OMP_NUM_THREADS=1 PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

python=$(realpath -s "${VENV:-.venv}/bin/python")
tests=$PWD/tests
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
alone=$scratch/environment/bin/python

"$python" -m venv --without-pip "$scratch/environment"
packages=$("$alone" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')

# Installing by --target leaves every other environment as it is.
add() {
    "$python" -m pip install --quiet --no-compile --target "$1" "${@:2}"
}

mkdir "$scratch/source" # a build leaves files behind
cp -r setup.py pyproject.toml README.md configuration maskdec* modeling_maskdec "$scratch/source"
add "$packages" --no-deps --no-build-isolation "$scratch/source"

# torch and what it requires, and nothing else of the project's environment.
"$python" - "$packages" <<'END'
import sys
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

wanted = ["torch"]
for name in wanted:
    package = distribution(name)
    needs = map(Requirement, package.requires or ())
    wanted += [need.name for need in needs if need.name not in wanted and (not need.marker or need.marker.evaluate())]
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if not (link := Path(sys.argv[1], top)).exists():
            link.symlink_to(package.locate_file(top))
END

cd "$scratch"
PYTHONPATH=$tests "$alone" -P "$tests/audit/standalone.py" none

add "$scratch/transformers" "transformers==4.57.*"
PYTHONPATH=$tests:$scratch/transformers "$alone" -P "$tests/audit/standalone.py" 4.57
