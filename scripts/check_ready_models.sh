#!/usr/bin/env bash
# Prove the shipped weights, and ask plain generate() for a sum of 10,000 digits. Run `make install` first.
set -euo pipefail
cd "$(dirname "$0")/.."
bin=${VENV:-.venv}/bin

draw='import random; random.seed(0); a, b = (random.randrange(10**9_999, 10**10_000) for _ in "ab"); print(f"{a}+{b} = {a + b}")'
expected=$("$bin/python" -X int_max_str_digits=0 -c "$draw")
for model in maskdec/ready/{calculator,long-addition}; do
    "$bin/maskdec" prove "$model"
    if [ "$("$bin/python" scripts/quickstart.py "$model" "${expected%% *}")" != "$expected" ]; then
        echo "$model got a sum of 10,000 digits wrong" >&2
        exit 1
    fi
    echo "$model got a sum of 10,000 digits right"
done
