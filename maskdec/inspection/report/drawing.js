// A grid as three SVG sheets: the keys, the queries and the cells. The screen, the printer and a saved picture all use
// them, and the style sheet gives them their colours. A view is {attention, head, counter}; without a head it is a mask.

const LABELLED_CELL = 13; // pixels; smaller cells have no room for a label each
const NUMBERED_CELL = 24;
const MOST_NUMBERS = 5000;
const SHADES = 48;
const RAMP_STEPS = 3; // between --ramp-0 and --ramp-3
const STRONG_WEIGHT = 0.7; // from here on, the page's background reads better on a cell than its ink
const TICK_FONT = 10;
const GAP = 5;
const MONO = getComputedStyle(document.body).getPropertyValue("--mono");

const ruler = document.createElement("canvas").getContext("2d");

function widest(texts, fontSize) {
  ruler.font = `${fontSize}px ${MONO}`;
  return Math.ceil([...new Set(texts)].reduce((most, text) => Math.max(most, ruler.measureText(text).width), 0));
}

function shadeColour(shade) {
  const place = (shade / SHADES) * RAMP_STEPS;
  const low = Math.min(Math.floor(place), RAMP_STEPS - 1);
  return `color-mix(in srgb, var(--ramp-${low}), var(--ramp-${low + 1}) ${(place - low) * 100}%)`;
}

// One path for each value of `kindOf(index)` but 0, in units of cells. Equal neighbours in a row join into one rectangle.
function outlines({ height, width }, kindOf) {
  const paths = new Map();
  for (let row = 0; row < height; row++) {
    for (let start = 0, end = 1; start < width; start = end++) {
      const kind = kindOf(row * width + start);
      while (end < width && kindOf(row * width + end) === kind) end++;
      if (kind) paths.set(kind, `${paths.get(kind) ?? ""}M${start} ${row}H${end}v1H${start}z`);
    }
  }
  return [...paths].sort(([a], [b]) => a - b);
}

function drawCells({ attention, head }, cell) {
  const [width, height] = [attention.width * cell, attention.height * cell];
  const allowed = (attention.outlined ??= outlines(attention, (index) => attention.mask[index])); // all its heads share it
  const shaded = head ? outlines(attention, (index) => Math.round(head.weights[index] * SHADES) || 0) : [];
  const edited = head ? [] : outlines(attention, (index) => attention.mask[index] - attention.uneditedMask[index]);
  const paths = [
    ...allowed.map(([, d]) => svg("path", { d, class: head ? "unused" : "allowed" })),
    ...edited.map(([change, d]) => svg("path", { d, class: change > 0 ? "opened" : "closed" })),
    ...shaded.map(([shade, d]) => svg("path", { d, class: "shaded", style: `color: ${shadeColour(shade)}` })),
  ];
  return sheet(
    `cells ${cell < 2 ? "fine" : ""}`,
    width,
    height,
    svg("rect", { class: "forbidden", width, height }),
    svg("g", { transform: `scale(${cell})` }, paths),
    cell >= LABELLED_CELL ? drawRules(attention, cell) : [],
    head && cell >= NUMBERED_CELL ? drawNumbers(attention, head, cell) : [],
    svg("rect", { class: "border", width, height }),
  );
}

function drawRules({ height, width }, cell) {
  const across = Array.from({ length: height }, (_, row) => `M0 ${row * cell}h${width * cell}`);
  const down = Array.from({ length: width }, (_, column) => `M${column * cell} 0v${height * cell}`);
  return svg("path", { class: "rules", d: [...across, ...down].join("") });
}

function drawNumbers({ mask, width }, { weights }, cell) {
  if (mask.reduce((count, allowed) => count + allowed, 0) > MOST_NUMBERS) return [];
  const numbers = [];
  mask.forEach((allowed, index) => {
    if (!allowed) return;
    const weight = weights[index];
    const tone = weight > STRONG_WEIGHT ? "strong" : weight < 0.005 ? "slight" : "";
    const [x, y] = [(index % width) + 0.5, Math.floor(index / width) + 0.5].map((place) => place * cell);
    numbers.push(svg("text", { x, y, class: tone }, weight.toFixed(2).replace(/^0/, "").replace("1.00", "1")));
  });
  return svg("g", { class: "numbers", "font-size": Math.min(12, cell * 0.42) }, numbers);
}

// The tokens of an axis that get a number: round values of the counter, at least `room` pixels apart.
function ticks(axis, counter, cell, room) {
  const values = axis.counters[counter] ?? axis.counters.position;
  const changes = [...values.keys()].filter((index) => values[index] !== null && values[index] !== values[index - 1]);
  const spacing = (cell * values.length) / changes.length;
  const stride = [1, 2, 5, 10, 20, 50, 100, 200, 500].find((each) => each * spacing >= room) ?? 1000;
  const kept = [];
  for (const index of changes) {
    const crowded = kept.length && (index - kept.at(-1).index) * cell < room;
    if (values[index] % stride === 0 && !crowded) kept.push({ index, text: String(values[index]) });
  }
  return kept;
}

function labelFont(cell) {
  return Math.min(14, cell * 0.8);
}

function drawKeys({ attention, counter }, cell) {
  const font = labelFont(cell);
  const tokens = cell >= LABELLED_CELL ? attention.keys.tokens : [];
  const upright = new Set([...new Set(tokens)].filter((token) => widest([token], font) > cell - 2));
  const labelHeight = tokens.length ? Math.max(font, widest(upright, TICK_FONT)) + GAP : 0;
  const height = TICK_FONT + GAP + labelHeight;
  const labels = tokens.map((token, index) => {
    const x = (index + 0.5) * cell;
    if (!upright.has(token)) return svg("text", { x, y: height - GAP - font / 2, "font-size": font }, token);
    const transform = `translate(${x} ${height - GAP}) rotate(-90)`;
    return svg("text", { class: "upright", transform, "font-size": TICK_FONT }, token);
  });
  const room = widest([String(attention.width)], TICK_FONT) + 2 * GAP;
  const numbers = ticks(attention.keys, counter, cell, room).map(({ index, text }) => {
    const half = widest([text], TICK_FONT) / 2;
    return svg("text", { x: clamp((index + 0.5) * cell, half, attention.width * cell - half), y: TICK_FONT / 2 + 1 }, text);
  });
  return drawAxis("keys", attention.width * cell, height, labels, numbers);
}

// Beside a head, a decoder step is labelled with what it reads and what it writes.
function queryLabels({ attention, head }, cell) {
  const font = labelFont(cell);
  const tokens = cell >= LABELLED_CELL ? attention.queries.tokens : [];
  const writes = head && tokens.length ? attention.writes.map((token) => `→\u2068${token}\u2069`) : [];
  const tickWidth = widest([String(attention.height)], TICK_FONT);
  const readsEnd = tickWidth + (tokens.length ? GAP + widest(tokens, font) : 0);
  return { font, tokens, writes, tickWidth, readsEnd, width: readsEnd + (writes.length ? GAP + widest(writes, font) : 0) + GAP };
}

function drawQueries(view, cell) {
  const [{ attention, counter }, { font, tokens, writes, tickWidth, readsEnd, width }] = [view, queryLabels(view, cell)];
  const labels = tokens.map((token, index) =>
    svg(
      "g",
      { transform: `translate(${readsEnd} ${(index + 0.5) * cell})`, "font-size": font },
      svg("text", {}, token),
      writes.length ? svg("text", { class: "writes", x: GAP }, writes[index]) : [],
    ),
  );
  const numbers = ticks(attention.queries, counter, cell, TICK_FONT + GAP).map(({ index, text }) => {
    const y = clamp((index + 0.5) * cell, TICK_FONT / 2, attention.height * cell - TICK_FONT / 2);
    return svg("text", { x: tickWidth, y }, text);
  });
  return drawAxis("queries", width, attention.height * cell, labels, numbers);
}

function drawAxis(name, width, height, labels, numbers) {
  const groups = [svg("g", { class: "labels" }, labels), svg("g", { class: "ticks", "font-size": TICK_FONT }, numbers)];
  return sheet(name, width, height, groups);
}

function sizeOf(drawn) {
  return { width: Number(drawn.getAttribute("width")), height: Number(drawn.getAttribute("height")) };
}

// `left` and `top` are the room that the labels take, and `width` and `height` are the whole.
function drawGrid(view, cell) {
  const [keys, queries, cells] = [drawKeys(view, cell), drawQueries(view, cell), drawCells(view, cell)];
  const [left, top] = [sizeOf(queries).width, sizeOf(keys).height];
  return { keys, queries, cells, left, top, width: left + sizeOf(cells).width, height: top + sizeOf(cells).height };
}

// The largest cell, up to `largest`, at which the grid and its labels fit.
function fittingCell(view, width, height, largest) {
  const { attention } = view;
  const fitting = (cell) => Math.min((width - queryLabels(view, cell).width) / attention.width, height / attention.height, cell);
  const labelled = Math.max(Math.floor(fitting(largest)), fitting(LABELLED_CELL));
  return labelled >= LABELLED_CELL ? labelled : Math.max(fitting(LABELLED_CELL - 1), 0.01);
}
