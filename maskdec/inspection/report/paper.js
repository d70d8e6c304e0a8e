// The tokens that a pass read and wrote, laid out as on paper by the task's legend. An item is a step.

const UNSURE = 0.9;

// The first entry of a legend's table whose expression fits the text.
function lookUp(table, text, anchored) {
  for (const [expression, template] of Object.entries(table)) {
    const match = new RegExp(anchored ? `^(?:${expression})$` : expression, "d").exec(text);
    if (match) return { expression, match, text: template.replace(/\$(\d)/g, (_, group) => match[group] ?? "") };
  }
  return null;
}

function drawToken(token) {
  const [start, end] = lookUp(model.legend.tokens, token, true)?.match.indices.groups?.digit ?? [];
  if (!end) return html("bdi", { class: /^<.+>$/.test(token) ? "mark" : "" }, token);
  return html("bdi", { class: "mark" }, token.slice(0, start), html("b", {}, token.slice(start, end)), token.slice(end));
}

// One entry for each kind of token that was written.
function drawKey(tokens) {
  const meanings = [...new Set(tokens)].map((token) => lookUp(model.legend.tokens, token, true)).filter(Boolean);
  const firsts = meanings.filter((one, index) => meanings.findIndex((each) => each.expression === one.expression) === index);
  return firsts.map(({ match, text }) => html("li", {}, drawToken(match[0]), ` ${text}`));
}

// The indices of a list, cut into runs before those for which `startsRun` holds.
function runs(list, startsRun) {
  const cut = [];
  for (const index of list.keys()) {
    if (!index || startsRun(index)) cut.push([]);
    cut.at(-1).push(index);
  }
  return cut;
}

class Paper extends PointableArea {
  first = 0;
  kept = null; // the step that stays lit

  draw(pass, unedited) {
    this.release();
    Object.assign(this, { pass, chosen: this.chosen && Math.min(this.chosen, pass.writes.length - 1) });
    const { writes, source } = pass;
    const { row_start: rowStart, shift } = model.legend;
    const starts = rowStart && RegExp(`^(?:${rowStart})$`);
    this.rows = runs(writes, (step) => (starts ? starts.test(writes[step]) : model.rowEnds.includes(writes[step - 1])));
    this.sourceTokens = source.tokens.map((token) => html("td", {}, drawToken(token)));
    this.tokens = writes.map((token, step) => {
      const { probability } = pass.choices(step);
      const kinds = `${probability < UNSURE ? "unsure" : ""} ${token === unedited.writes[step] ? "" : "changed"}`;
      const percent = html("small", {}, `${(100 * probability).toFixed(1)}%`);
      return html("td", { class: kinds, style: `--share: ${probability}` }, drawToken(token), percent);
    });

    // Numbers stand above each other if the model reads them by place. The last one comes first in its order.
    const places = model.reverse && source.counters.place;
    const lines = runs(source.tokens, (index) => places?.[index] === 0).reverse();
    const line = (kind, label, indent, cells) =>
      html("tr", { class: kind }, html("th", { dir: "ltr" }, label), indent ? html("th", { colspan: indent }) : [], cells);
    const read = lines.map((indices) => line("read", "", shift, indices.map((index) => this.sourceTokens[index])));
    const written = this.rows.map((steps, row) =>
      line("written", this.#label(steps), shift * (this.rows.length - 1 - row), steps.map((step) => this.tokens[step])),
    );
    const sourceKind = places || this.rows.length === 1 ? "" : "apart"; // from the working's columns
    this.node.replaceChildren(html("table", {}, html("thead", { class: sourceKind }, read), html("tbody", {}, written)));
  }

  #label(steps) {
    const { source, writes, attentions } = this.pass;
    if (model.walks) return source.tokens[1 + this.pass.steps.counters.letter[steps[0]]] ?? ""; // after <bos>
    const label = lookUp(model.legend.rows, (steps[0] ? "" : "<bos>") + steps.map((step) => writes[step]).join(""))?.text ?? "";
    if (!label.includes("{read}")) return label;
    const { uneditedMask, width } = attentions.get("cross");
    const allRead = (some, key) => some.every((step) => uneditedMask[step * width + key]);
    const read = source.tokens.filter((_, key) => allRead(steps, key) && !allRead([...writes.keys()], key));
    return label.replace("{read}", () => read.join(""));
  }

  keep(step) {
    this.kept = step === null ? null : Math.min(step, this.tokens.length - 1);
    this.tokens.forEach((token, index) => token.classList.toggle("later", step !== null && index > step));
    this.mark(null, false);
  }

  itemAt(x, y) {
    const step = this.tokens.indexOf(document.elementFromPoint(x, y)?.closest("td"));
    return step < 0 ? null : step;
  }

  moved(step, down, right) {
    if (!down || this.rows.length === 1) return clamp(step + down + (model.reverse ? -right : right), 0, this.tokens.length - 1);
    const row = this.rows.findIndex((steps) => steps.includes(step));
    const next = clamp(row + down, 0, this.rows.length - 1);
    const column = step - this.rows[row][0] + (next - row) * model.legend.shift;
    return this.rows[next][clamp(column, 0, this.rows[next].length - 1)];
  }

  box(step) {
    return this.tokens[step].getBoundingClientRect();
  }

  facts(step) {
    const { probability, other, otherProbability } = this.pass.choices(step);
    const meaning = lookUp(model.legend.tokens, this.pass.writes[step], true);
    const rank = otherProbability > probability ? "first choice" : "second choice"; // beams and sampling may pass it over
    return {
      reads: describeToken(this.pass.steps, step),
      writes: `${this.pass.writes[step]}  with probability ${formatShare(probability)}`,
      ...(meaning && { meaning: meaning.text }),
      [rank]: `${other}  with probability ${formatShare(otherProbability)}`,
    };
  }

  // Lights what a step may read: of the source, and of the tokens written. Each of those is fed to the step after it.
  mark(pointed, on) {
    const step = on ? pointed : this.kept;
    const sees = (name, key) => step !== null && this.pass.attentions.get(name).allows(step, key);
    this.sourceTokens.forEach((token, key) => (token.className = step === null ? "" : sees("cross", key) ? "seen" : "unseen"));
    this.tokens.forEach((token, index) => {
      token.classList.toggle("pointed", index === step);
      token.classList.toggle("seen", index + 1 === step || (index + 1 < this.tokens.length && sees("decoder", index + 1)));
    });
  }

  reveal() {
    this.tokens[this.chosen].scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}
