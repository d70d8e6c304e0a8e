// Runs the traced model, away from the page. The first message is the `site`, and each later one a request.
// A newer request takes the place of one that is still being answered.

const PAUSE_EVERY = 30; // milliseconds, to hear of newer requests
const OFFLINE = "A site that is written with --offline needs no network.";
let site, loading, ort, encoder, decoder, latest, unedited;
let queue = Promise.resolve();

// What the page carries within itself is compressed.
async function download({ url, integrity }) {
  const { body } = await fetch(url, { integrity });
  return new Response(url.startsWith("data:") ? body.pipeThrough(new DecompressionStream("gzip")) : body).arrayBuffer();
}

async function load() {
  const [script, wasmBinary, ...graphs] = await Promise.all([...site.runtime, ...site.graphs].map(download));
  ort = await import(`data:text/javascript,${encodeURIComponent(new TextDecoder().decode(script))}`);
  Object.assign(ort.env.wasm, { wasmBinary, numThreads: 1 });
  encoder = await ort.InferenceSession.create(graphs[0]);
  decoder = await ort.InferenceSession.create(graphs[1]);
}

const tensor = (numbers, shape = [1, numbers.length]) => new ort.Tensor(Float32Array.from(numbers), shape);
const pause = () => new Promise((wake) => setTimeout(() => wake(performance.now())));
const byName = (names, valueOf) => Object.fromEntries(names.map((name) => [name, valueOf(name)]));
const run = (graph, inputs, outputs = graph.outputNames) => graph.run(byName(graph.inputNames, (name) => inputs[name]), outputs);

// The edits of some queries. A switch shows all that the plain mask hides, or else all that the pattern hides.
function editsOf({ off = [], mistake, cells = [], training }, ids, attention, firstQuery, queries, keys) {
  const [wrong, clicked] = [MISTAKES[mistake]?.[attention], cells.filter((cell) => cell.attention === attention)];
  const [plainOff, patternOff] = [off.includes(attention), off.includes(`${attention}-pattern`)];
  const edits = new Float32Array(queries * keys).map((_, index) => {
    const [query, key] = [firstQuery + Math.floor(index / keys), index % keys];
    const isPlain = attention === "decoder" ? key <= query : ids[key] !== PAD;
    if (attention === "decoder" && !isPlain && !training) return KEEP; // in decoding, the future does not exist yet
    const cell = clicked.findLast((each) => each.key === key && (each.query ?? query) === query);
    return cell?.edit ?? (wrong?.(query, key, ids[key]) || ((isPlain ? patternOff : plainOff) ? SHOW : KEEP));
  });
  return new ort.Tensor(edits, [1, 1, queries, keys]);
}

function likeliest({ data, dims: [, steps, size] }) {
  const rows = Array.from({ length: steps }, (_, step) => data.subarray(step * size, (step + 1) * size));
  return rows.map((row) => row.reduce((best, each, id) => (each > row[best] ? id : best), 0));
}

function isTooLarge(source, steps) {
  const { encoder_layers: encoders, decoder_layers: decoders, num_attention_heads: heads } = site.config;
  return heads * (encoders * source ** 2 + decoders * steps * (steps + source)) > site.mostCells;
}

// The graphs' outputs as the page's Pass takes them.
function recordingOf(outputs, sourceIds, fedIds) {
  const part = (...path) => outputs[path.join(".")].data;
  const axis = (side, ids) => {
    const names = Object.keys(outputs).flatMap((name) => (name.startsWith(`${side}.`) ? [name.split(".")[1]] : []));
    const counted = (value, index) => (value < 0 || (side === "source" && ids[index] === PAD) ? null : value);
    return { tokens: ids.map((id) => site.tokens[id]), counters: byName(names, (name) => Array.from(part(side, name), counted)) };
  };
  const attentions = byName(["encoder", "decoder", "cross"].filter((name) => `${name}.mask` in outputs), (name) => ({
    ...byName(["mask", "uneditedMask"], (kind) => part(name, kind)),
    layers: Array.from({ length: site.config[name === "encoder" ? "encoder_layers" : "decoder_layers"] }, (_, layer) =>
      byName(["scores", "weights"], (kind) => part(name, layer, kind)),
    ),
  }));
  return { source: axis("source", sourceIds), steps: axis("steps", fedIds), probabilities: part("probabilities"), attentions };
}

// Greedy decoding, a step at a time, and then one pass over all steps for their weights.
// With a `target` it is a training pass instead, which is fed that answer at once.
async function record(request, { ids, text, limit }, edits, target) {
  const { bos_token_id: bos, eos_token_id: eos, encoder_layers: encoderLayers } = site.config;
  const [source, pastNames] = [tensor(ids), Object.keys(site.past)];
  const encoderEdits = encoderLayers && editsOf(edits, ids, "encoder", 0, ids.length, ids.length);
  const encoded = await run(encoder, { source, "encoder.edits": encoderEdits });
  const inputs = (fed, first, before) => ({
    ...{ source, states: encoded["encoder.states"], steps: tensor(fed) },
    ...byName(pastNames, (name) => before?.[`next.${name}`] ?? tensor([], site.past[name])),
    "decoder.edits": editsOf(edits, ids, "decoder", first, fed.length, first + fed.length),
    "cross.edits": editsOf(edits, ids, "cross", first, fed.length, ids.length),
  });

  const [tokens, needed] = [[bos, ...(target ?? [])], ["probabilities", ...pastNames.map((name) => `next.${name}`)]];
  let [step, paused] = [null, performance.now()];
  while (!target && tokens.at(-1) !== eos && tokens.length <= limit && !isTooLarge(ids.length, tokens.length)) {
    step = await run(decoder, inputs(tokens.slice(-1), tokens.length - 1, step), needed);
    tokens.push(...likeliest(step.probabilities));
    if (performance.now() > paused + PAUSE_EVERY) paused = await pause();
    if (request !== latest) throw Error("A newer request has come.");
  }

  const fed = tokens.slice(0, -1);
  const outputs = { ...encoded, ...(await run(decoder, inputs(fed, 0))) };
  const written = target ? likeliest(outputs.probabilities) : tokens.slice(1);
  const isCut = !target && written.at(-1) !== eos;
  return { ...recordingOf(outputs, ids, fed), text, written, isCut, answer: answerOf(written, text), doubts: [] };
}

// The unedited pass comes last. Edits that show the future also get a training pass, since only that has a future.
async function answer(request) {
  const { text, unfamiliar, padding, edits } = request;
  const input = read(text, unfamiliar);
  input.ids.push(...Array(padding).fill(PAD));
  const tooLarge = Error(`The page shows at most ${count(site.mostCells)} cells over all heads. Try a shorter input.`);
  if (isTooLarge(input.ids.length, 1)) throw tooLarge;
  const key = JSON.stringify([text, padding]);
  if (unedited?.key !== key) unedited = { ...(await record(request, input, {})), key, doubts: input.doubts };
  const steps = unedited.written.length;
  if (unedited.isCut && steps < input.limit) throw tooLarge;
  if (!edits) return [unedited];

  const limit = Math.min(input.limit, 2 * steps + SPARE_TOKENS);
  const decoded = { ...(await record(request, { ...input, limit }, edits)), title: "Edited decoding" };
  const [compared, inTraining] = [[decoded, { ...unedited, title: "Unedited" }], { ...edits, training: true }];
  const showsFuture = (edit, index) => edit === SHOW && index % steps > index / steps;
  if (!editsOf(inTraining, input.ids, "decoder", 0, steps, steps).data.some(showsFuture)) return compared;
  const training = await record(request, input, inTraining, unedited.written);
  return [{ ...training, title: "Edited training pass", isTraining: true }, ...compared];
}

async function reply(request) {
  try {
    await loading.catch(({ message }) => Promise.reject(Error(`ONNX Runtime did not load: ${message}. ${OFFLINE}`)));
    return { recordings: await answer(request) };
  } catch ({ message, unfamiliar }) {
    return { error: message, unfamiliar };
  }
}

onmessage = ({ data }) => {
  if (site) {
    latest = data;
    queue = queue.then(async () => data === latest && postMessage({ number: data.number, ...(await reply(data)) }));
  } else {
    site = data;
    loading = load();
  }
};
