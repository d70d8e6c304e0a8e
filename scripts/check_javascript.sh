#!/usr/bin/env bash
# Export a stored model, and ask it 1+100 through ONNX Runtime's own npm package. Other input must be refused.
# It needs node and npm. Run `make install` first.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'wait; rm -rf "$scratch"' EXIT
# The package holds the CPU's library. Its install script would only fetch CUDA's, from outside the registry.
npm install --prefix "$scratch" --ignore-scripts --no-audit --no-fund --loglevel error onnxruntime-node@1.31.1 &
OMP_NUM_THREADS=1 "${VENV:-.venv}/bin/maskdec" export tests/released/v1/long-addition "$scratch/export"
wait $!

ask() { NODE_PATH="$scratch/node_modules" node scripts/predict.cjs "$@"; }
refuses() { (ask "${@:2}" 2>&1 && exit 1 || [ $? = 2 ]) | grep "^error: .*$1"; }

answer=$(ask "$scratch/export" 1+100)
echo "JavaScript answers 1+100 with $answer"
[ "$answer" = 101 ]
refuses "This model takes" "$scratch/export" 1+2+3
refuses "unknown to this model" "$scratch/export" 1+x
refuses "Export the model again" tests/released/v2/exported-words box
cp tests/released/v2/exported-words/model.onnx "$scratch/export"
refuses "files disagree" "$scratch/export" 1+100
