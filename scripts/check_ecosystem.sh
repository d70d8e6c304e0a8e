#!/usr/bin/env bash
# Checks that need downloads: other releases of torch and transformers, and the tests in transformers' sdist.
#
#   scripts/check_ecosystem.sh [oldest] [newest] [mixin]      (default: all three)
#
# Run `make install` first. `oldest` also needs micromamba, for a build of torch without gigabytes of CUDA libraries.
# The project's environment stays as it is; what is downloaded goes into .venv-ecosystem.
set -euo pipefail
cd "$(dirname "$0")/.."
export OMP_NUM_THREADS=1 PIP_DISABLE_PIP_VERSION_CHECK=1
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 # the project's huggingface_hub names a plugin that older ones lack
unset PYTHONDONTWRITEBYTECODE # or every process would compile the downloaded packages anew

python=${VENV:-.venv}/bin/python
side=$PWD/.venv-ecosystem
remote_tests=(
    tests/ecosystem/test_{remote_code,generation}.py
    tests/ecosystem/test_hub.py::test_{a_stranger_gets_identical_logits_and_text,push_to_hub_of_the_model_and_the_tokenizer}
)

version() {
    "$1" -c "from importlib.metadata import version; print(version('$2'))"
}

# The oldest release that a model's card promises to work with.
promised() {
    sed -n "s/.*\`$1\` (\([0-9.]*\) or later).*/\1/p" maskdec/hub/card.md.jinja | grep .
}

packages() {
    "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

# The first Python takes whatever it lacks from the second.
borrow() {
    echo "import site; site.addsitedir('$(packages "$2")')" >"$(packages "$1")/borrowed.pth"
}

# A pip of its own. One that saw the project's packages could uninstall them to make way.
pip() {
    env -u PYTHONPATH "$side/pip/bin/python" -m pip "$@"
}

# The environment is new, and borrows only once pip has finished with it.
install_transformers() {
    "$python" -m venv --clear --without-pip "$side/$1"
    pip --python "$side/$1/bin/python" install --quiet --no-compile "$2"
    borrow "$side/$1/bin/python" "$python"
}

run_tests() {
    echo "torch $(version "$1" torch), transformers $(version "$1" transformers)"
    "$1" -m pytest -q -p no:cacheprovider --disable-warnings --tb=short "${@:2}"
}

test_oldest() {
    local torch transformers language oldest=$side/oldest/bin/python
    torch=$(promised torch) transformers=$(promised transformers)
    language=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
    micromamba create --yes --quiet --prefix "$side/oldest" --override-channels --channel conda-forge --no-pyc \
        "python=$language" "pytorch=$torch.*=cpu_generic*"
    install_transformers oldest-transformers "transformers==$transformers"
    borrow "$oldest" "$side/oldest-transformers/bin/python"
    # Only exporting needs a newer torch.
    run_tests "$oldest" tests/model "${remote_tests[@]}" -k "not test_export_takes" \
        tests/released/test_stored.py::test_a_{stored_model_gives_the_same_logits_and_answers,stopped_run_resumes_to_the_weights_that_its_release_reached} \
        tests/training/test_train.py::test_the_{folder_is_a_model_with_its_recipe_and_metrics,loop_matches_a_plain_pytorch_one} \
        tests/audit/test_{mistakes,maskdec}.py
    run_tests "$side/oldest-transformers/bin/python" \
        tests/audit/test_models.py::test_the_leaks_of_transformers_5_17
}

test_newest() {
    local newest
    newest=$(pip index versions transformers | sed -n 's/^transformers (\(.*\))$/\1/p' | grep .)
    if [ "$newest" = "$(version "$python" transformers)" ]; then
        echo "the newest transformers, $newest, is the one that \`make test\` uses"
    else
        install_transformers newest "transformers==$newest"
        run_tests "$side/newest/bin/python" tests/model/test_{masks,model,decoding,tokenizer,pipeline}.py "${remote_tests[@]}"
    fi
}

test_mixin() {
    local release
    release=$(version "$python" transformers)
    if [ ! -d "$side/transformers-$release/tests" ]; then
        pip download --quiet --no-deps --no-binary transformers --dest "$side" "transformers==$release"
        tar -xzf "$side/transformers-$release.tar.gz" -C "$side" "transformers-$release/tests"
    fi
    TRANSFORMERS_TESTS=$side/transformers-$release/tests HF_HUB_OFFLINE=1 \
        run_tests "$python" tests/ecosystem/model_tester.py
}

[ $# -gt 0 ] || set -- oldest newest mixin
for check; do
    [[ $check =~ ^(oldest|newest|mixin)$ ]] || { echo "usage: $0 [oldest] [newest] [mixin]" >&2 && exit 2; }
done

"$python" -m venv "$side/pip"

# All run at once, so that one's tests fill the time of another's downloads.
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
started=()
for check; do
    (
        "test_$check"
        echo "passed in $SECONDS s"
    ) >"$side/$check.log" 2>&1 &
    started+=($!)
done
status=0
for process in "${started[@]}"; do
    wait "$process" || status=1
    echo "== $1" && cat "$side/$1.log" && shift
done
exit $status
