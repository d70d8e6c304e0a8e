#!/usr/bin/env bash
# Export a stored model, and ask it 1+100 through ONNX Runtime's own npm package.
# It needs node and npm. Run `make install` first.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'wait; rm -rf "$scratch"' EXIT
# The package holds the CPU's library. Its install script would only fetch CUDA's, from outside the registry.
npm install --prefix "$scratch" --ignore-scripts --no-audit --no-fund --loglevel error onnxruntime-node@1.31.1 &
OMP_NUM_THREADS=1 "${VENV:-.venv}/bin/maskdec" export tests/released/v1/long-addition "$scratch/export"
wait $!

answer=$(NODE_PATH="$scratch/node_modules" node scripts/predict.cjs "$scratch/export" 1+100)
echo "JavaScript answers 1+100 with $answer"
[ "$answer" = 101 ]
