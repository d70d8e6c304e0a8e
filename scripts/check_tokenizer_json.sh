#!/usr/bin/env bash
# Save stored tokenizers again, and check that JavaScript gets their ids from tokenizer.json, or an error under reversal.
# It needs node and npm. Run `make install` first.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
npm install --prefix "$scratch" --ignore-scripts --no-audit --no-fund --loglevel error @huggingface/tokenizers@0.2.0

"${VENV:-.venv}/bin/python" - "$scratch" <<'END'
import json, sys
from pathlib import Path
from maskdec import MaskDecTokenizer

texts = ["12+100", " 1 + 100 =", "１＋１００", "box", " Bóx\n", "b\xadox", "1984", "сова 😀"]
for name in "addition", "pairs", "words", "long-subtraction":
    tokenizer, folder = MaskDecTokenizer.from_pretrained(f"tests/released/v2/{name}"), Path(sys.argv[1], name)
    tokenizer.save_pretrained(folder)
    (folder / "expected.json").write_text(json.dumps(dict(zip(texts, tokenizer(texts).input_ids))))
END

cd "$scratch"
node --input-type=module <<'END'
import assert from "node:assert";
import fs from "node:fs";
import { Tokenizer } from "@huggingface/tokenizers";

const read = (name, file) => JSON.parse(fs.readFileSync(`${name}/${file}.json`, "utf8"));
const load = (name) => new Tokenizer(read(name, "tokenizer"), read(name, "tokenizer_config"));
for (const name of ["addition", "pairs", "words"]) {
  for (const [text, ids] of Object.entries(read(name, "expected"))) {
    assert.deepStrictEqual(load(name).encode(text).ids, ids, `${name} spells ${text} differently`);
  }
}
assert.throws(() => load("long-subtraction"), /cannot spell for this model/);
console.log("JavaScript gets the same ids from tokenizer.json, and an error under reversal");
END
