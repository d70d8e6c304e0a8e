// Ask an exported model from JavaScript: node scripts/predict.cjs DIR 1+100
// It needs `npm install onnxruntime-node`. It spells one character a token, as the arithmetic recipes do.
const fs = require("node:fs");
const path = require("node:path");
const ort = require("onnxruntime-node");

async function answer(folder, text) {
  const read = (name) => JSON.parse(fs.readFileSync(path.join(folder, name), "utf8"));
  const vocabulary = read("tokenizer.json").model.vocab;
  const spelling = Object.fromEntries(Object.entries(vocabulary).map(([token, id]) => [id, token]));
  const inOrder = (items) => (read("tokenizer_config.json").reverse ? items.reverse() : items);
  const int64 = (numbers, shape) => new ort.Tensor("int64", BigInt64Array.from(numbers, BigInt), shape);

  const ids = inOrder([...text].map((character) => vocabulary[character] ?? vocabulary["<unk>"]));
  const session = await ort.InferenceSession.create(path.join(folder, "model.onnx"));
  const { output_ids } = await session.run({
    input_ids: int64(ids, [1, ids.length]),
    max_new_tokens: int64([2 * ids.length + 64], [1]),
  });
  const tokens = Array.from(output_ids.data, (id) => spelling[id]);
  return inOrder(tokens.filter((token) => token !== "<eos>" && token !== "<pad>")).join("");
}

answer(...process.argv.slice(2)).then(console.log);
