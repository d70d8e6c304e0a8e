// One pass of the model over one input, and its three attentions. A cell is {row, column}.

const data = JSON.parse(byId("data").textContent);
const { model } = data;
const NULL_KEY = "∅";

// Python sends numbers in base64, and the playground's worker as they are.
function unpack(packed, ArrayType) {
  if (typeof packed !== "string") return packed;
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new ArrayType(bytes.buffer);
}

// Such as "7  (position 12, place 3)". A counter that the token lacks is null.
function describeToken(axis, index) {
  const counts = Object.entries(axis.counters).filter(([, values]) => (values[index] ?? null) !== null);
  const about = counts.map(([name, values]) => `${name} ${values[index]}`).join(", ");
  return `${axis.tokens[index]}  (${about || "the null key, which holds nothing"})`;
}

// A recording has the `text` and its `answer`, the axes `source` and `steps`, the ids that were `written`, their
// `probabilities` as [steps, vocabulary], and `attentions`: a mask each, and [heads, queries, keys] for each layer.
class Pass {
  constructor(recording) {
    Object.assign(this, recording);
    for (const axis of [this.source, this.steps]) axis.counters = { position: [...axis.tokens.keys()], ...axis.counters };
    this.writes = this.written.map((id) => model.tokens[id]);
    this.probabilities = unpack(this.probabilities, Float32Array);
    this.attentions = new Map(Object.entries(this.attentions).map(([name, each]) => [name, new Attention(name, each, this)]));
  }

  // The probability of a step's token, and the likeliest other token.
  choices(step) {
    const all = this.probabilities.subarray(step * model.tokens.length, (step + 1) * model.tokens.length);
    const id = this.written[step];
    const other = all.reduce((best, each, index) => (index !== id && each > all[best] ? index : best), id ? 0 : 1);
    return { probability: all[id], other: model.tokens[other], otherProbability: all[other] };
  }
}

class Attention {
  #layers = [];

  constructor(name, { mask, uneditedMask = mask, layers }, { source, steps, writes }) {
    Object.assign(this, { name, layers, hasNullKey: model.nullKeys.includes(name) });
    const keys = name === "decoder" ? steps : source;
    this.keys = this.hasNullKey ? { ...keys, tokens: [...keys.tokens, NULL_KEY] } : keys;
    [this.queries, this.writes] = name === "encoder" ? [source, []] : [steps, writes];
    [this.height, this.width] = [this.queries.tokens.length, this.keys.tokens.length];
    [this.mask, this.uneditedMask] = [mask, uneditedMask].map((each) => this.#withNullKey(unpack(each, Uint8Array), () => 1));
    this.counterNames = Object.keys({ ...this.queries.counters, ...this.keys.counters });
  }

  #withNullKey(grid, valueOf) {
    if (!this.hasNullKey) return grid;
    const [keys, rows] = [this.width - 1, grid.length / (this.width - 1)];
    const wider = new grid.constructor(grid.length + rows);
    for (let index = 0; index < rows; index++) {
      const row = grid.subarray(index * keys, (index + 1) * keys);
      wider.set(row, index * this.width);
      wider[index * this.width + keys] = valueOf(row);
    }
    return wider;
  }

  // A layer is unpacked when it is first needed. The null key has a score of 0, and the weight that the others leave.
  head(layer, index) {
    const rest = (weights) => Math.max(weights.reduce((left, weight) => left - weight, 1), 0);
    const { scores, weights } = (this.#layers[layer] ??= {
      scores: this.#withNullKey(unpack(this.layers[layer].scores, Float32Array), () => 0),
      weights: this.#withNullKey(unpack(this.layers[layer].weights, Float32Array), rest),
    });
    const bounds = [index, index + 1].map((each) => each * this.height * this.width);
    return { scores: scores.subarray(...bounds), weights: weights.subarray(...bounds) };
  }

  allows(row, column) {
    return this.mask[row * this.width + column] === 1;
  }

  nearest(row, column) {
    return { row: clamp(Math.floor(row), 0, this.height - 1), column: clamp(Math.floor(column), 0, this.width - 1) };
  }

  // Without a head, only what the mask says.
  facts({ row, column }, head) {
    const index = row * this.width + column;
    const writes = this.writes.length ? { writes: this.writes[row] } : {};
    const tokens = { query: describeToken(this.queries, row), ...writes, key: describeToken(this.keys, column) };
    const edited = this.mask[index] === this.uneditedMask[index] ? "" : ", by your edit";
    const mask = `${this.mask[index] ? "allowed" : "forbidden"}${edited}`;
    if (!head) return { ...tokens, mask };
    const weight = formatShare(head.weights[index]);
    return { ...tokens, score: head.scores[index].toFixed(4), mask, weight };
  }

  // A cell for each token whose counter has this value: its strongest, among the other axis's matches if it has any.
  find(counter, value, head) {
    const all = (axis) => [...axis.tokens.keys()];
    const matches = (axis) => all(axis).filter((index) => axis.counters[counter]?.[index] === value);
    const [rows, columns] = [matches(this.queries), matches(this.keys)];
    const strongest = (indices) => indices.reduce((best, each) => (head.weights[each] > head.weights[best] ? each : best));
    const someRows = rows.length ? rows : all(this.queries);
    const someColumns = columns.length ? columns : all(this.keys);
    const found = new Set([
      ...rows.map((row) => strongest(someColumns.map((column) => row * this.width + column))),
      ...columns.map((column) => strongest(someRows.map((row) => row * this.width + column))),
    ]);
    return [...found].sort((a, b) => a - b).map((index) => this.nearest(index / this.width, index % this.width));
  }
}

function formatShare(share) {
  if (share === 0) return "0";
  return share < 1e-4 ? share.toExponential(1) : share.toFixed(4);
}
