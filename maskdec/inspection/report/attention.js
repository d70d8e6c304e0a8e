// One of the three attentions, as Python recorded it. A cell is {row, column}.

function unpack(base64, ArrayType) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new ArrayType(bytes.buffer);
}

// Such as "7  position 12, place 3". A counter that the token lacks is null.
function describeToken(axis, index) {
  const counts = Object.entries(axis.counters).filter(([, values]) => values[index] !== null);
  return `${axis.tokens[index]}  (${counts.map(([name, values]) => `${name} ${values[index]}`).join(", ")})`;
}

class Attention {
  #heads = new Map();

  constructor(name, recorded) {
    Object.assign(this, recorded, { name, mask: unpack(recorded.mask, Uint8Array) });
    this.height = this.queries.tokens.length;
    this.width = this.keys.tokens.length;
    this.counterNames = Object.keys({ ...this.queries.counters, ...this.keys.counters });
  }

  // A head is unpacked when it is first needed.
  head(layer, index) {
    const packed = this.layers[layer][index];
    if (!this.#heads.has(packed)) {
      const [scores, weights] = [packed.scores, packed.weights].map((each) => unpack(each, Float32Array));
      this.#heads.set(packed, { scores, weights });
    }
    return this.#heads.get(packed);
  }

  nearest(row, column) {
    return { row: clamp(Math.floor(row), 0, this.height - 1), column: clamp(Math.floor(column), 0, this.width - 1) };
  }

  // Without a head, only what the mask says.
  facts({ row, column }, head) {
    const index = row * this.width + column;
    const tokens = { query: describeToken(this.queries, row), key: describeToken(this.keys, column) };
    const mask = this.mask[index] ? "allowed" : "forbidden";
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
