// Ask an exported model from JavaScript: node scripts/predict.cjs DIR 1+100
// It needs `npm install onnxruntime-node`. It spells one character a token, as the recipes of addition do, and refuses
// a model that spells otherwise.
const fs = require("node:fs");
const path = require("node:path");
const ort = require("onnxruntime-node");

const OTHER_SPELLINGS = ["source_separator", "target_separator", "feature_separator", "normalization", "compose"];
OTHER_SPELLINGS.push("framed", "fold_case", "drop_leading_zeros");

// Why the model cannot answer, by its domain: see docs/commands.md.
function faultOf(text, config) {
  const { symbols = config.vocabulary, rules = [], longest = Infinity } = config.domain ?? {};
  const most = Math.min(config.max_source_length, config.warn_on_long_input ? longest : Infinity);
  if (!text) return "is empty";
  if ([...text].length > most) return `has more than ${most} symbols`;
  const unknown = [...text].find((character) => !symbols.includes(character));
  if (unknown) return `has a symbol that is unknown to this model: '${unknown}'`;
  const applies = (rule) => config.warn_on_long_input || !rule.long_input;
  const broken = rules.filter(applies).find((rule) => RegExp(rule.search.replaceAll("LIMIT", rule.limit)).test(text));
  return broken?.fault.replaceAll("LIMIT", broken.limit);
}

async function answer(folder, text) {
  const settings = JSON.parse(fs.readFileSync(path.join(folder, "export.json"), "utf8"));
  const graph = fs.readFileSync(path.join(folder, "model.onnx"));
  if (settings.format_version !== 2) throw Error("This script reads format version 2. Export the model again.");
  if (!graph.includes(settings.graph)) throw Error("The files disagree: model.onnx is from another export.");
  const { config } = settings;
  const spelling = config.trained_tokenizer;
  if (OTHER_SPELLINGS.some((name) => spelling[name]) || spelling.working.length || config.domain?.brackets) {
    throw Error("This script cannot spell this model's text. Use the folder's predict.py.");
  }
  const fault = faultOf(text, config);
  if (fault) throw Error(`The input ${fault}. This model takes ${config.domain?.takes ?? "other inputs"}.`);

  const inOrder = (items) => (spelling.reverse ? items.reverse() : items);
  const int64 = (numbers, shape) => new ort.Tensor("int64", BigInt64Array.from(numbers, BigInt), shape);
  const ids = inOrder([...text].map((character) => config.vocabulary.indexOf(character)));
  const limit = settings.max_new_tokens ?? Math.max(2 * ids.length, config.trained_target_length) + 64;
  const session = await ort.InferenceSession.create(graph);
  const { output_ids } = await session.run({ input_ids: int64(ids, [1, ids.length]), max_new_tokens: int64([limit], [1]) });
  const tokens = Array.from(output_ids.data, (id) => config.vocabulary[id]);
  if (!tokens.includes("<eos>")) throw Error(`The answer was cut at the limit of ${limit} tokens.`);
  return inOrder(tokens.slice(0, tokens.indexOf("<eos>"))).join("");
}

answer(...process.argv.slice(2)).then(console.log, (error) => {
  console.error(`error: ${error.message}`);
  process.exitCode = 2;
});
