// Pointing at things by mouse, touch and keyboard, and the page's one tip, which describes the thing pointed at.

const MOVES = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  PageUp: [-10, 0],
  PageDown: [10, 0],
  Home: [0, -Infinity],
  End: [0, Infinity],
};
const SHIFTED_MOVE = 10;
const TIP_GAP = 10;

const tip = {
  node: byId("tip"),
  area: null,
  item: null,
  mouse: null, // where the mouse is, while the tip follows it

  show(area, item, mouse = null) {
    this.hide();
    Object.assign(this, { area, item, mouse });
    area.mark(item, true);
    const lines = Object.entries(area.facts(item)).flatMap(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]);
    this.node.replaceChildren(html("dl", {}, lines));
    this.node.className = "";
    this.place();
  },

  hide() {
    this.area?.mark(this.item, false);
    Object.assign(this, { area: null, item: null, mouse: null });
    this.node.hidden = true;
  },

  // Beside its item and within the window. While the item is scrolled out of sight, so is the tip.
  place() {
    const box = this.area.box(this.item);
    const seen = document.elementFromPoint(...(this.mouse ?? [box.left + box.width / 2, box.top + box.height / 2]));
    this.node.hidden = !this.area.node.contains(seen);
    const { clientWidth, clientHeight } = document.documentElement;
    const beside = (before, after, size, room) =>
      after + TIP_GAP + size < room ? after + TIP_GAP : Math.max(before - TIP_GAP - size, 0);
    this.node.style.left = `${beside(box.left, box.right, this.node.offsetWidth, clientWidth)}px`;
    this.node.style.top = `${beside(box.top, box.bottom, this.node.offsetHeight, clientHeight)}px`;
  },

  followScroll() {
    if (this.mouse) this.area.hover(...this.mouse);
    else if (this.area) this.place();
  },
};

addEventListener("scroll", () => tip.followScroll(), true);
addEventListener("keydown", (event) => event.key === "Escape" && tip.hide());
// A finger that goes down closes the tip. Only a tap opens the next one, so a swipe just scrolls.
addEventListener("pointerdown", (event) => tip.node.contains(event.target) || tip.hide());
tip.node.onclick = () => tip.hide(); // no sooner, or the tap would reach what lies under it

// Hovering only looks at an item. A click, a tap or a key chooses it, and it stays chosen.
// A subclass has `first`, itemAt(x, y), moved(item, down, right), box(item), facts(item), mark(item, on) and reveal().
class PointableArea {
  chosen = null;
  onSettle = () => {}; // called after a click, and when a key is released
  onPick = () => {}; // called with the item of a click, or of Enter or the space bar

  constructor(node) {
    this.node = node;
    node.tabIndex = 0;
    node.onpointermove = (event) => event.pointerType === "touch" || this.hover(event.clientX, event.clientY);
    node.onpointerleave = () => tip.mouse && this.release();
    node.onblur = () => this.release();
    node.onclick = (event) => this.#click(event);
    node.onkeydown = (event) => this.#press(event);
    node.onkeyup = (event) => {
      if (event.key === "Tab") this.choose(this.chosen ?? this.first);
      this.onSettle();
    };
  }

  hover(x, y) {
    const item = this.node.contains(document.elementFromPoint(x, y)) ? this.itemAt(x, y) : null;
    if (item === null) this.release();
    else tip.show(this, item, [x, y]);
  }

  choose(item) {
    this.chosen = item;
    this.reveal();
    tip.show(this, item);
  }

  release() {
    if (tip.area === this) tip.hide();
  }

  #click({ clientX, clientY, pointerType }) {
    const item = this.itemAt(clientX, clientY);
    if (item === null) return;
    this.choose(item);
    if (pointerType === "mouse") this.hover(clientX, clientY);
    else tip.node.className = "tapped";
    this.onSettle();
    this.onPick(item, pointerType);
  }

  #press(event) {
    if (["Enter", " "].includes(event.key) && this.chosen !== null) {
      event.preventDefault();
      this.onPick(this.chosen);
    }
    if (!(event.key in MOVES) || event.altKey || event.ctrlKey || event.metaKey) return; // those are the browser's
    event.preventDefault();
    const [down, right] = MOVES[event.key].map((steps) => steps * (event.shiftKey ? SHIFTED_MOVE : 1));
    const from = this.chosen ?? (tip.area === this ? tip.item : null);
    this.choose(from === null ? this.first : this.moved(from, down, right));
  }
}

// A grid that scrolls under its labels. Its nodes outlive a redrawing, so the focus and the scroll position do too.
class Grid extends PointableArea {
  first = { row: 0, column: 0 };
  #veil = html("div", { class: "veil", hidden: "" });
  #cursor = html("div", { class: "cursor", hidden: "" });
  #pointer = html("div", { class: "pointer", hidden: "" });
  #keys = html("div", { class: "top" });
  #queries = html("div", { class: "side" });

  constructor(frame) {
    super(html("div", { class: "field", role: "application" }, sheet("cells", 0, 0)));
    this.frame = frame;
    this.node.append(this.#veil, this.#cursor, this.#pointer);
    frame.append(html("div", { class: "grid" }, html("div", { class: "corner" }), this.#keys, this.#queries, this.node));
  }

  draw(view, cell) {
    const pointed = tip.area === this && { ...tip };
    this.release();
    this.view = view;
    this.chosen &&= this.moved(this.chosen, 0, 0);
    const { keys, queries, cells, ...sizes } = drawGrid(view, cell);
    this.#keys.replaceChildren(keys);
    this.#queries.replaceChildren(queries);
    this.node.firstChild.replaceWith(cells);
    for (const [name, pixels] of Object.entries(sizes)) this.frame.style.setProperty(`--${name}`, pixels);
    this.node.ariaLabel = `${view.attention.height} queries by ${view.attention.width} keys; the arrow keys move between cells`;
    this.#cover(this.#cursor, this.chosen);
    if (this.chosen) this.#scrollFrame("nearest");
    if (pointed) tip.show(this, this.moved(pointed.item, 0, 0), pointed.mouse);
  }

  // Covers the rows of the steps that come later. Without a step, none does.
  veilAfter(step) {
    const { writes, height } = this.view.attention;
    this.#veil.hidden = step === null || !writes.length;
    this.#veil.style.top = `${Math.min((100 * (step + 1)) / height, 100)}%`;
  }

  itemAt(x, y) {
    const [box, { attention }] = [this.node.getBoundingClientRect(), this.view];
    return attention.nearest(((y - box.top) / box.height) * attention.height, ((x - box.left) / box.width) * attention.width);
  }

  moved({ row, column }, down, right) {
    return this.view.attention.nearest(row + down, column + right);
  }

  box() {
    return this.#pointer.getBoundingClientRect();
  }

  facts(cell) {
    return this.view.attention.facts(cell, this.view.head);
  }

  mark(cell, on) {
    this.#cover(this.#pointer, on ? cell : null);
    this.#queries.querySelector(".labels").children[cell.row]?.classList.toggle("pointed", on);
    this.#keys.querySelector(".labels").children[cell.column]?.classList.toggle("pointed", on);
  }

  reveal() {
    this.#cover(this.#cursor, this.chosen);
    this.#cursor.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  // A cell that is reached in one leap comes with its surroundings.
  leapTo(cell) {
    this.#cover(this.#cursor, cell);
    this.#scrollFrame("center");
    this.choose(cell);
  }

  // Only the frame scrolls: the reader may be elsewhere on the page.
  #scrollFrame(alignment) {
    const [x, y] = [scrollX, scrollY];
    this.#cursor.scrollIntoView({ block: alignment, inline: alignment });
    scrollTo(x, y);
  }

  #cover(marker, cell) {
    marker.hidden = cell === null;
    if (cell === null) return;
    const [wide, high] = [100 / this.view.attention.width, 100 / this.view.attention.height];
    marker.style.cssText = `left: ${cell.column * wide}%; top: ${cell.row * high}%; width: ${wide}%; height: ${high}%`;
  }
}
