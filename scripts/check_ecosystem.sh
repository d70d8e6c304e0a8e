#!/usr/bin/env bash
# Checks that need downloads: other releases of transformers, and the tests in its source distribution.
#
#   scripts/check_ecosystem.sh [oldest] [newest] [mixin]      (default: all three)
#
# Run `make install` first. The project's environment stays as it is; what is downloaded goes into .venv-ecosystem.
set -euo pipefail
cd "$(dirname "$0")/.."
export OMP_NUM_THREADS=1 PIP_DISABLE_PIP_VERSION_CHECK=1
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1  # the project's huggingface_hub names a plugin that older ones lack

python=${VENV:-.venv}/bin/python
side=$PWD/.venv-ecosystem
tests=(
    tests/model/test_{masks,model,decoding,tokenizer,pipeline}.py
    tests/ecosystem/test_{remote_code,generation}.py
    tests/ecosystem/test_hub.py::test_{a_stranger_gets_identical_logits_and_text,push_to_hub_of_the_model_and_the_tokenizer}
    tests/inspection/test_audit_models.py::test_the_leaks_of_transformers_5_17
)

version() {
    "$1" -c 'from importlib.metadata import version; print(version("transformers"))'
}

packages() {
    "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

# An environment that holds one transformers, and takes all that still fits, torch above all, from the project's.
test_release() {
    local layer=$side/$1/bin/python
    "$python" -m venv --without-pip "$side/$1"
    echo "import site; site.addsitedir('$(packages "$python")')" >"$(packages "$layer")/project.pth"
    "$layer" -m pip install --quiet --no-compile --no-warn-conflicts --upgrade "$2"
    if [ "$(version "$layer")" = "$(version "$python")" ]; then
        echo "transformers $(version "$layer"), the $1 release, is the one that \`make test\` uses"
    else
        echo "transformers $(version "$layer"), the $1 release"
        "$layer" -m pytest -q -p no:cacheprovider --disable-warnings --tb=short "${tests[@]}"
    fi
}

test_mixin() {
    local release
    release=$(version "$python")
    if [ ! -d "$side/transformers-$release/tests" ]; then
        "$python" -m pip download --quiet --no-deps --no-binary transformers --no-build-isolation \
            --dest "$side" "transformers==$release"
        tar -xzf "$side/transformers-$release.tar.gz" -C "$side" "transformers-$release/tests"
    fi
    echo "ModelTesterMixin of transformers $release"
    TRANSFORMERS_TESTS=$side/transformers-$release/tests HF_HUB_OFFLINE=1 \
        "$python" -m pytest -q -p no:cacheprovider -r fEs --disable-warnings --tb=short tests/ecosystem/model_tester.py
}

[ $# -gt 0 ] || set -- oldest newest mixin
for check; do
    case $check in
    oldest) test_release oldest "transformers==$(sed -n 's/.*"transformers>=\([0-9.]*\).*/\1/p' setup.py)" ;;
    newest) test_release newest transformers ;;
    mixin) test_mixin ;;
    *) echo "usage: $0 [oldest] [newest] [mixin]" >&2 && exit 2 ;;
    esac
done
