// What the page shows, and its controls. Its address holds their state, so that it can be sent.
// It shows one pass, or up to three side by side. The first of them leads: the masks and the thumbnails are its own.

const MASKS = { height: 300, largestCell: 28, labelledUpTo: 40, leastWidth: 260 };
const HEAD = { height: 640, largestCell: 52, leastCell: 16, leastCellByTouch: NUMBERED_CELL };
const THUMBNAIL = 68; // pixels
const PRINTED = { width: 680, height: 880, leastScale: 0.4 };
const AXES = {
  encoder: "Rows and columns are source tokens.",
  decoder: "Rows: what a step reads → what it writes. Columns: the steps.",
  cross: "Rows: what a step reads → what it writes. Columns: the source.",
};

const all = (selector) => [...document.querySelectorAll(selector)];
const papers = all(".paper").map((node) => new Paper(node));
const maskGrids = all("[data-mask]").map((frame) => new Grid(frame));
const headGrids = all("#explorer .frame").map((frame) => new Grid(frame));
const [headGrid] = headGrids;
let address = new URLSearchParams(location.hash.slice(1));
let passes = [];
let arriving = true; // until the view that the address names has been brought into the window

// A value of null takes its field out of the address.
function remember(fields) {
  for (const [name, value] of Object.entries(fields)) value === null ? address.delete(name) : address.set(name, value);
  if (location.protocol !== "about:") history.replaceState(null, "", `#${address}`); // a notebook's frame has no address
}

// Whatever the model does not have gives way to the nearest that it has, since an address may be typed by anyone.
function whole(name, most) {
  return clamp(parseInt(address.get(name)) || 0, 0, most);
}

function shownView(pass = passes[0]) {
  const attention = pass.attentions.get(address.get("attention")) ?? pass.attentions.get("cross");
  const [layer, index] = [whole("layer", attention.layers.length - 1), whole("head", model.heads - 1)];
  const counter = attention.counterNames.includes(address.get("counter")) ? address.get("counter") : "position";
  return { attention, layer, index, head: attention.head(layer, index), counter };
}

function titleOf({ attention: { name }, layer, index }) {
  return `${name[0].toUpperCase()}${name.slice(1)} attention, layer ${layer}, head ${index}`;
}

function axesOf({ attention, counter }) {
  const [rows, columns] = [attention.queries, attention.keys].map((axis) => (counter in axis.counters ? counter : "position"));
  const nullKey = attention.hasNullKey ? ` The empty key ${NULL_KEY} takes the rest of the weight.` : "";
  return `${AXES[attention.name]} Numbered by ${rows === columns ? rows : `${rows} and by ${columns}`}.${nullKey}`;
}

// Masks of a few dozen tokens keep their labels, even if they must then scroll. Longer ones are seen whole.
function drawMasks() {
  const { counter } = shownView();
  const views = maskGrids.map(({ frame }) => ({ attention: passes[0].attentions.get(frame.dataset.mask), counter }));
  const isShort = ({ attention }) => Math.max(attention.height, attention.width) <= MASKS.labelledUpTo;
  const widths = views.filter(isShort).map((view) => queryLabels(view, LABELLED_CELL).width + view.attention.width * LABELLED_CELL);
  byId("masks").style.setProperty("--least", `${Math.max(MASKS.leastWidth, ...widths) + 2}px`);
  views.forEach((view, index) => {
    const fitting = fittingCell(view, maskGrids[index].frame.offsetWidth - 2, MASKS.height, MASKS.largestCell);
    maskGrids[index].draw(view, isShort(view) ? Math.max(fitting, LABELLED_CELL) : fitting);
  });
}

// A printed grid shrinks to the paper with its labels, for as long as they can be read.
function drawHeads(printing = false) {
  const views = passes.map(shownView);
  const least = matchMedia("(pointer: coarse), (max-width: 600px)").matches ? HEAD.leastCellByTouch : HEAD.leastCell;
  const room = printing ? PRINTED : { width: headGrid.frame.offsetWidth - 2, height: HEAD.height };
  const fitting = Math.min(...views.map((view) => fittingCell(view, room.width, room.height, HEAD.largestCell)));
  const printed = fitting < LABELLED_CELL * PRINTED.leastScale ? fitting : Math.max(fitting, LABELLED_CELL);
  const cell = printing ? printed : address.has("fit") ? fitting : Math.max(fitting, least);
  byId("fit-label").hidden = fitting >= least;
  views.forEach((view, index) => headGrids[index].draw(view, cell));
  byId("shown").textContent = `${titleOf(views[0])}.`;
  byId("axes").textContent = `${axesOf(views[0])}${cell < LABELLED_CELL ? " There is no room for the tokens' names." : ""}`;
}

function drawThumbnails() {
  const { attention } = shownView();
  const cell = Math.min(THUMBNAIL / Math.max(attention.height, attention.width), LABELLED_CELL - 1);
  const rows = attention.layers.map((_, layer) => {
    const buttons = Array.from({ length: model.heads }, (_, head) => {
      const thumbnail = drawCells({ attention, head: attention.head(layer, head) }, cell);
      const button = html("button", { type: "button", "aria-label": `layer ${layer}, head ${head}` }, thumbnail, `head ${head}`);
      button.onclick = () => change({ attention: attention.name, layer, head });
      return button;
    });
    return html("div", {}, html("p", {}, `Layer ${layer}`), buttons);
  });
  byId("heads").replaceChildren(...rows);
  byId("counter").replaceChildren(...attention.counterNames.map((name) => html("option", {}, name)));
}

function keptStep() {
  return address.has("step") ? whole("step", Math.max(...passes.map(({ writes }) => writes.length)) - 1) : null;
}

function showStep() {
  const step = keptStep();
  passes.forEach((_, index) => papers[index].keep(step));
  for (const grid of [...maskGrids, ...headGrids.slice(0, passes.length)]) grid.veilAfter(step);
  const { kept, pass } = papers[0];
  byId("step").textContent = step === null ? "" : `Step ${kept} reads ${pass.steps.tokens[kept]} and writes ${pass.writes[kept]}`;
  byId("all-steps").hidden = step === null;
}

function keepStep(step) {
  remember({ step });
  showStep();
}

function show() {
  const { attention, layer, index, counter } = shownView();
  for (const tab of byId("tabs").children) tab.ariaPressed = tab.dataset.attention === attention.name;
  for (const button of all("#heads button")) button.ariaPressed = button.ariaLabel === `layer ${layer}, head ${index}`;
  [byId("counter").value, byId("fit").checked, byId("found").textContent] = [counter, address.has("fit"), ""];
  drawMasks();
  drawHeads();
  showStep();
  for (const node of all(".paper, .frame")) {
    const ways = [node.scrollWidth > node.clientWidth && "sideways", node.scrollHeight > node.clientHeight + 1 && "down"];
    node.parentNode.dataset.more = ways.filter(Boolean).join(" and ");
  }
}

function change(fields) {
  remember(fields);
  show();
}

function present(recordings) {
  passes = recordings.map((recording) => new Pass(recording));
  document.body.classList.toggle("compared", passes.length > 1);
  for (const figure of all("[data-pass]")) {
    const pass = passes[figure.dataset.pass];
    figure.hidden = !pass;
    figure.querySelector("figcaption").replaceChildren(...(pass?.title ? [`${pass.title} → `, html("bdi", {}, pass.answer)] : []));
  }
  passes.forEach((pass, index) => papers[index].draw(pass, passes.at(-1)));
  byId("key").replaceChildren(...drawKey(passes.flatMap(({ writes }) => writes)));
  const cut = passes.filter(({ isCut }) => isCut).map(({ title }) => `${title ? `${title}: the` : "The"} answer was cut short.`);
  byId("doubts").replaceChildren(...[...passes.at(-1).doubts, ...cut].map((doubt) => html("p", { class: "doubt" }, doubt)));
  showAddress();
}

function showAddress() {
  drawThumbnails();
  const [row, column] = address.get("cell")?.split("-").map((text) => parseInt(text) || 0) ?? [];
  headGrid.chosen = address.has("cell") ? shownView().attention.nearest(row, column ?? 0) : null;
  show();
  if (arriving && ["attention", "layer", "head", "cell"].some((name) => address.has(name))) {
    byId("explorer").scrollIntoView();
    headGrid.frame.scrollIntoView({ block: "nearest" });
    if (headGrid.chosen) headGrid.leapTo(headGrid.chosen);
  }
  arriving = false;
}

// Asking again goes on to the next token with that value, such as the same place in the other operand.
function jump() {
  const [{ attention, counter, head }, value] = [shownView(), byId("value").valueAsNumber];
  const cells = attention.find(counter, value, head);
  const current = cells.findIndex(({ row, column }) => row === headGrid.chosen?.row && column === headGrid.chosen?.column);
  const next = (current + 1) % cells.length;
  byId("found").textContent = cells.length ? `${next + 1} of ${cells.length}` : `No token has ${counter} ${value}.`;
  if (!cells.length) return;
  headGrid.leapTo(cells[next]);
  headGrid.onSettle();
}

function save() {
  const [view, { title, text, answer }] = [shownView(), passes[0]];
  const problem = [text, answer].map((each) => each.replace(/^(.{60}).+/su, "$1…")).join(" → ");
  const name = `${model.name}-${view.attention.name}-layer-${view.layer}-head-${view.index}`.replace(/[^\p{L}\p{N}-]+/gu, "-");
  savePicture(view, [`${model.name}: ${titleOf(view)}`, title ? `${title}: ${problem}` : problem, axesOf(view)], `${name}.png`);
}

for (const tab of byId("tabs").children) {
  tab.onclick = () => {
    remember({ attention: tab.dataset.attention, cell: null });
    showAddress();
  };
}
for (const paper of papers) paper.onPick = (step) => keepStep(step === keptStep() ? null : step);
for (const button of all("[data-move]")) {
  button.onclick = () => {
    keepStep(Math.max((keptStep() ?? -1) + Number(button.dataset.move), 0));
    papers[0].tokens[papers[0].kept].scrollIntoView({ block: "nearest", inline: "nearest" });
  };
}
byId("all-steps").onclick = () => keepStep(null);
byId("counter").onchange = (event) => change({ counter: event.target.value });
byId("fit").onchange = (event) => change({ fit: event.target.checked ? "yes" : null });
byId("save").onclick = save;
byId("jump").onsubmit = (event) => {
  event.preventDefault();
  jump();
};
headGrid.onSettle = () => remember({ cell: headGrid.chosen && `${headGrid.chosen.row}-${headGrid.chosen.column}` });

let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== drawnWidth && passes.length) show(); // a phone changes its height as it scrolls
  drawnWidth = innerWidth;
});
addEventListener("beforeprint", () => {
  drawHeads(true);
  for (const { node } of papers) node.style.setProperty("--fitted", Math.min(PRINTED.width / (node.firstChild?.offsetWidth ?? 1), 1));
});
addEventListener("afterprint", () => drawHeads());

// `load` presents the passes that the address asks for.
function start(load) {
  addEventListener("hashchange", () => {
    [address, arriving] = [new URLSearchParams(location.hash.slice(1)), true];
    load();
  });
  load();
}
