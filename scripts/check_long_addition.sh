#!/usr/bin/env bash
# Train the headline recipe, prove it, and ask plain generate() for a sum of 10,000 digits. Run `make install` first.
set -euo pipefail
cd "$(dirname "$0")/.."
bin=${VENV:-.venv}/bin
model=$(mktemp -d)
trap 'rm -rf "$model"' EXIT

"$bin/maskdec" train long-addition --output "$model"
"$bin/maskdec" prove "$model"

draw='import random; random.seed(0); a, b = (random.randrange(10**9_999, 10**10_000) for _ in "ab"); print(f"{a}+{b} = {a + b}")'
expected=$("$bin/python" -X int_max_str_digits=0 -c "$draw")
if [ "$("$bin/python" scripts/quickstart.py "$model" "${expected%% *}")" != "$expected" ]; then
    echo "generate() got a sum of 10,000 digits wrong" >&2
    exit 1
fi
echo "generate() got a sum of 10,000 digits right"
