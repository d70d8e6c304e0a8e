// What the page shows, its controls, and its address, which says what is shown so that it can be sent.

const MASKS = { height: 300, largestCell: 24, labelledUpTo: 40, leastWidth: 260 };
const HEAD = { height: 640, largestCell: 52, leastCell: 16, leastCellByTouch: NUMBERED_CELL };
const THUMBNAIL = 68; // pixels
const PAPER_WIDTH = 680;
const AXES = {
  encoder: "Rows and columns are source tokens.",
  decoder: "Rows: what a step reads → what it writes. Columns: the steps.",
  cross: "Rows: what a step reads → what it writes. Columns: the source.",
};

const data = JSON.parse(byId("data").textContent);
const attentions = new Map(Object.entries(data.attentions).map(([name, each]) => [name, new Attention(name, each)]));
const maskGrids = [...document.querySelectorAll("[data-mask]")].map((frame) => new Grid(frame));
const headGrid = new Grid(byId("attention"));
const chosenCells = new Map(); // of the attentions that are not shown
const shown = { attention: null, layer: 0, index: 0, counter: "position" };

function shownView() {
  return { attention: shown.attention, head: shown.attention.head(shown.layer, shown.index), counter: shown.counter };
}

function shownTitle() {
  const { name } = shown.attention;
  return `${name[0].toUpperCase()}${name.slice(1)} attention, layer ${shown.layer}, head ${shown.index}`;
}

function shownAxes() {
  const [rows, columns] = [shown.attention.queries, shown.attention.keys].map((axis) =>
    shown.counter in axis.counters ? shown.counter : "position",
  );
  const numbering = rows === columns ? `Numbered by ${rows}.` : `Numbered by ${rows} and by ${columns}.`;
  return `${AXES[shown.attention.name]} ${numbering}`;
}

// Masks of a few dozen tokens keep their labels, even if they must then scroll. Longer ones are seen whole.
function drawMasks() {
  const views = maskGrids.map(({ frame }) => ({ attention: attentions.get(frame.dataset.mask), counter: shown.counter }));
  const isShort = ({ attention }) => Math.max(attention.height, attention.width) <= MASKS.labelledUpTo;
  const widths = views.filter(isShort).map((view) => drawGrid(view, LABELLED_CELL).width);
  byId("masks").style.setProperty("--least", `${Math.max(MASKS.leastWidth, ...widths) + 2}px`);
  views.forEach((view, index) => {
    const fitting = fittingCell(view, maskGrids[index].frame.offsetWidth - 2, MASKS.height, MASKS.largestCell);
    maskGrids[index].draw(view, isShort(view) ? Math.max(fitting, LABELLED_CELL) : fitting);
  });
}

function drawHead(onPaper = false) {
  const view = shownView();
  const least = matchMedia("(pointer: coarse), (max-width: 600px)").matches ? HEAD.leastCellByTouch : HEAD.leastCell;
  const fitting = fittingCell(view, onPaper ? PAPER_WIDTH : headGrid.frame.offsetWidth - 2, HEAD.height, HEAD.largestCell);
  byId("fit-label").hidden = fitting >= least;
  headGrid.draw(view, onPaper || byId("fit").checked ? fitting : Math.max(fitting, least));
  byId("shown").textContent = `${shownTitle()}.`;
  byId("axes").textContent = shownAxes();
}

function drawThumbnails(attention) {
  const cell = THUMBNAIL / Math.max(attention.height, attention.width);
  const rows = attention.layers.flatMap((heads, layer) => {
    const buttons = heads.map((_, index) => {
      const thumbnail = drawCells({ attention, head: attention.head(layer, index) }, Math.min(cell, LABELLED_CELL - 1));
      const button = html("button", { type: "button", "aria-label": `layer ${layer}, head ${index}` }, thumbnail, `head ${index}`);
      button.onclick = () => change({ layer, index });
      return button;
    });
    return [`Layer ${layer}`, html("div", {}, buttons)];
  });
  byId("heads").replaceChildren(...rows);
}

function switchAttention(attention) {
  chosenCells.set(shown.attention, headGrid.chosen);
  headGrid.chosen = chosenCells.get(attention) ?? null;
  for (const tab of byId("tabs").children) tab.ariaPressed = tab.dataset.attention === attention.name;
  byId("counter").replaceChildren(...attention.counterNames.map((name) => html("option", {}, name)));
  drawThumbnails(attention);
}

// Whatever the model does not have gives way to the nearest that it has, since an address may be typed by anyone.
function show(changes) {
  const { attention, layer, index, counter } = { ...shown, ...changes };
  if (attention !== shown.attention) switchAttention(attention);
  shown.attention = attention;
  shown.layer = clamp(layer, 0, attention.layers.length - 1);
  shown.index = clamp(index, 0, attention.layers[0].length - 1);
  shown.counter = byId("counter").value = attention.counterNames.includes(counter) ? counter : "position";
  for (const button of byId("heads").querySelectorAll("button")) {
    button.ariaPressed = button.ariaLabel === `layer ${shown.layer}, head ${shown.index}`;
  }
  byId("found").textContent = "";
  drawMasks();
  drawHead();
  if (headGrid.chosen) tip.show(headGrid, headGrid.chosen);
}

function change(changes) {
  show(changes);
  writeAddress();
}

function writeAddress() {
  if (location.protocol === "about:") return; // in a notebook's frame the page has no address
  const fields = new URLSearchParams({ attention: shown.attention.name, layer: shown.layer, head: shown.index });
  if (headGrid.chosen) fields.set("cell", `${headGrid.chosen.row}-${headGrid.chosen.column}`);
  if (shown.counter !== "position") fields.set("counter", shown.counter);
  if (byId("fit").checked) fields.set("fit", "yes");
  history.replaceState(null, "", `#${fields}`);
}

function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const whole = (text) => parseInt(text) || 0;
  const [row, column = 0] = fields.get("cell")?.split("-").map(whole) ?? [];
  byId("fit").checked = fields.has("fit");
  show({
    attention: attentions.get(fields.get("attention")) ?? attentions.get("cross"),
    layer: whole(fields.get("layer")),
    index: whole(fields.get("head")),
    counter: fields.get("counter"),
  });
  if (fields.has("cell")) headGrid.leapTo(shown.attention.nearest(row, column));
}

// Asking again goes on to the next token with that value, such as the same place in the other operand.
function jump() {
  const value = byId("value").valueAsNumber;
  const cells = shown.attention.find(shown.counter, value, shownView().head);
  const current = cells.findIndex(({ row, column }) => row === headGrid.chosen?.row && column === headGrid.chosen?.column);
  const next = (current + 1) % cells.length;
  byId("found").textContent = cells.length ? `${next + 1} of ${cells.length}` : `No token has ${shown.counter} ${value}.`;
  if (!cells.length) return;
  headGrid.leapTo(cells[next]);
  writeAddress();
}

function save() {
  const titles = [`${data.model}: ${shownTitle()}`, data.problem, shownAxes()];
  const name = `${data.model}-${shown.attention.name}-layer-${shown.layer}-head-${shown.index}`;
  savePicture(shownView(), titles, `${name.replace(/[^\p{L}\p{N}-]+/gu, "-")}.png`);
}

new Written(byId("written"), data.written, attentions.get("cross"));
for (const tab of byId("tabs").children) tab.onclick = () => change({ attention: attentions.get(tab.dataset.attention) });
byId("counter").onchange = (event) => change({ counter: event.target.value });
byId("fit").onchange = () => change({});
byId("save").onclick = save;
byId("jump").onsubmit = (event) => {
  event.preventDefault();
  jump();
};
headGrid.onSettle = writeAddress;

let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== drawnWidth) show({}); // a phone changes its height as it scrolls
  drawnWidth = innerWidth;
});
addEventListener("beforeprint", () => drawHead(true));
addEventListener("afterprint", () => drawHead());
addEventListener("hashchange", readAddress);
readAddress();
