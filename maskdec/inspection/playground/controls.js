// The playground's controls write to the address, and the worker is asked for whatever the address says.

const MOST_PADDING = 32;
const SOME_PADDING = 3;
const worker = new Worker(URL.createObjectURL(new Blob([data.worker], { type: "text/javascript" })));
const switches = all("[data-switch]");
let asked = 0;

const listed = (name) => address.get(name)?.split("_") ?? [];
const typed = () => address.get("text") ?? data.example;

// A clicked cell is written as cross.2.5.hide: the attention, the query or `all`, the key, and the edit.
function requestedEdits() {
  const cells = listed("cells").map((cell) => {
    const [attention, query, key, edit] = cell.split(".");
    return { attention, query: query === "all" ? null : Number(query), key: Number(key), edit: edit === "show" ? SHOW : HIDE };
  });
  const [off, mistake] = [listed("off"), byId("mistake").value];
  return off.length || mistake || cells.length ? { off, mistake, cells } : null;
}

function ask(fields = {}) {
  remember(fields);
  const mistake = Object.hasOwn(MISTAKES, address.get("mistake")) ? address.get("mistake") : "";
  [byId("mistake").value, byId("look").textContent] = [mistake, MISTAKES[mistake]?.look ?? ""];
  for (const each of switches) each.checked = !listed("off").includes(each.dataset.switch);
  const [edits, padding] = [requestedEdits(), whole("padding", MOST_PADDING)];
  [byId("undo").disabled, byId("padding").value] = [!edits, padding];
  document.body.ariaBusy = true;
  worker.postMessage({ number: ++asked, text: typed(), unfamiliar: address.has("unfamiliar"), padding, edits });
}

// While an input is refused, as it often is halfway through typing, the last answer stays and fades.
worker.onmessage = ({ data: { number, recordings, error = "", unfamiliar } }) => {
  if (number !== asked) return;
  const inUse = document.activeElement;
  const { top } = inUse.getBoundingClientRect();
  const decoded = recordings?.find(({ isTraining }) => !isTraining);
  [byId("refusal").textContent, byId("anyway").hidden] = [error, !unfamiliar];
  byId("answer").textContent = decoded?.answer ?? "";
  const others = recordings?.filter((each) => each !== decoded).reverse() ?? [];
  const beside = ({ isTraining, answer }) => html("small", {}, isTraining ? "training pass: " : "unedited: ", html("bdi", {}, answer));
  byId("others").replaceChildren(...others.map(beside));
  byId("answer").classList.toggle("changed", decoded?.answer !== recordings?.at(-1).answer);
  byId("future").hidden = !recordings?.[0].isTraining;
  document.body.classList.toggle("refused", !recordings);
  document.body.classList.toggle("empty", !recordings && !passes.length);
  const stays = !arriving && inUse !== document.body;
  if (recordings) present(recordings);
  if (stays) scrollBy(0, inUse.getBoundingClientRect().top - top); // what was clicked stays under the pointer
  arriving = false;
  document.body.ariaBusy = false;
};

function toggleCell({ view: { attention } }, { row, column }, pointerType) {
  if (attention.hasNullKey && column === attention.width - 1) return;
  if (pointerType === "touch") tip.hide(); // it would cover what changes
  const query = byId("scope").value === "key" ? "all" : row;
  const [cell, cells] = [`${attention.name}.${query}.${column}.`, listed("cells")];
  const replaced = RegExp(`^${attention.name}\\.${query === "all" ? "\\w+" : row}\\.${column}\\.`);
  const others = cells.filter((each) => !replaced.test(each));
  const undoes = cells.some((each) => each.startsWith(cell));
  ask({ cells: [...others, ...(undoes ? [] : [cell + (attention.allows(row, column) ? "hide" : "show")])].join("_") || null });
}

// An edit that concerns padding needs some to show.
const padded = (needed) => (needed && !whole("padding", MOST_PADDING) ? { padding: SOME_PADDING } : {});

for (const grid of maskGrids) grid.onPick = (...picked) => toggleCell(grid, ...picked);
for (const each of switches) {
  each.onchange = () => {
    const off = switches.filter(({ checked }) => !checked).map(({ dataset }) => dataset.switch);
    ask({ off: off.join("_") || null, ...padded(!each.checked && ["encoder", "cross"].includes(each.dataset.switch)) });
  };
}
byId("mistake").append(...Object.entries(MISTAKES).map(([value, { title }]) => html("option", { value }, title)));
byId("mistake").onchange = ({ target: { value } }) => {
  const attention = value ? (MISTAKES[value].decoder ? "decoder" : "cross") : address.get("attention");
  ask({ mistake: value || null, attention, ...padded(MISTAKES[value]?.encoder) });
};
byId("padding").oninput = ({ target }) => target.value && ask({ padding: target.valueAsNumber || null });
byId("undo").onclick = () => ask({ off: null, mistake: null, cells: null });
byId("anyway").onclick = () => ask({ unfamiliar: "yes" });
byId("ask").oninput = () => {
  const text = [byId("text").value, ...all("#tags").map(({ value }) => value)].join("\t");
  ask({ text, step: null, unfamiliar: null });
};
byId("ask").onsubmit = (event) => event.preventDefault();

worker.postMessage({ ...data.site, tokens: model.tokens });
start(() => {
  const [, letters, tags] = (byId("tags") && /^(.*)\t(.*)$/s.exec(typed())) || [null, typed(), ""];
  byId("text").value = letters;
  for (const input of all("#tags")) input.value = tags;
  ask();
});
