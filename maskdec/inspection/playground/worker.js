// Runs the traced model, away from the page. The first message is the `site`, and each later one a request.
// A newer request takes the place of one that is still being answered.

const PAUSE_EVERY = 30; // milliseconds, to hear of newer requests
const OFFLINE = "A site that is written with --offline needs no network.";
let site, loading, ort, encoder, decoder, latest, lastUnedited;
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
const run = (graph, inputs, names = graph.outputNames) => graph.run(Object.fromEntries(graph.inputNames.map((name) => [name, inputs[name]])), names);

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

// Greedy decoding, a step at a time. With a `target` it is a training pass instead, which is fed all of that at once.
async function record(request, { ids, text, limit, doubts }, edits, target) {
  const { bos_token_id: bos, eos_token_id: eos } = site.config;
  const source = tensor(ids);
  const encoded = await run(encoder, { source, "encoder.edits": editsOf(edits, ids, "encoder", 0, ids.length, ids.length) });
  const noPast = Object.fromEntries(Object.entries(site.past).map(([name, shape]) => [name, tensor([], shape)]));
  const inputs = (fed, first, past) => ({
    ...{ source, states: encoded["encoder.states"], steps: tensor(fed), ...past },
    "decoder.edits": editsOf(edits, ids, "decoder", first, fed.length, first + fed.length),
    "cross.edits": editsOf(edits, ids, "cross", first, fed.length, ids.length),
  });

  const tokens = [bos, ...(target ?? [])];
  const names = ["probabilities", ...Object.keys(noPast).map((name) => `next.${name}`)];
  let [past, paused] = [noPast, performance.now()];
  while (!target && tokens.at(-1) !== eos && tokens.length <= limit && !isTooLarge(ids.length, tokens.length)) {
    const step = await run(decoder, inputs(tokens.slice(-1), tokens.length - 1, past), names);
    tokens.push(...likeliest(step.probabilities));
    past = Object.fromEntries(Object.keys(noPast).map((name) => [name, step[`next.${name}`]]));
    if (performance.now() > paused + PAUSE_EVERY) paused = await new Promise((wake) => setTimeout(() => wake(performance.now())));
    if (request !== latest) throw Error("superseded");
  }

  const fed = tokens.slice(0, -1);
  const outputs = { ...encoded, ...(await run(decoder, inputs(fed, 0, noPast))) };
  const written = target ? likeliest(outputs.probabilities) : tokens.slice(1);
  const under = (prefix) => Object.keys(outputs).filter((name) => name.startsWith(`${prefix}.`)).map((name) => name.slice(prefix.length + 1));
  const axis = (side, row) => {
    const values = (name) => Array.from(outputs[`${side}.${name}`].data, (value, at) => (value < 0 || (side === "source" && row[at] === PAD) ? null : value));
    return { tokens: row.map((id) => site.tokens[id]), counters: Object.fromEntries(under(side).map((name) => [name, values(name)])) };
  };
  const attention = (name) => {
    const part = (...path) => outputs[[name, ...path].join(".")].data;
    const layers = under(name).filter((each) => each.endsWith(".scores")).map((_, at) => ({ scores: part(at, "scores"), weights: part(at, "weights") }));
    return layers.length ? [[name, { mask: part("mask"), uneditedMask: part("uneditedMask"), layers }]] : [];
  };
  const cut = target || written.at(-1) === eos ? [] : [`The ${edits.off ? "edited " : ""}answer was cut short, after ${written.length} tokens.`];
  return {
    ...{ text, written, answer: answerOf(written, text), doubts: [...(edits.off ? [] : doubts), ...cut], probabilities: outputs.probabilities.data },
    ...{ source: axis("source", ids), steps: axis("steps", fed) },
    attentions: Object.fromEntries(["encoder", "decoder", "cross"].flatMap(attention)),
  };
}

// The unedited pass comes last. Edits that show the future also get a training pass, since only that has a future.
async function answer(request) {
  const { text, unfamiliar, padding, edits } = request;
  const input = read(text, unfamiliar);
  input.ids = input.ids.concat(Array(padding).fill(PAD));
  const tooLarge = Error(`The page shows at most ${count(site.mostCells)} attention cells over all layers and heads. Try a shorter input.`);
  if (isTooLarge(input.ids.length, 1)) throw tooLarge;
  const key = JSON.stringify([text, padding]);
  if (lastUnedited?.key !== key) lastUnedited = { key, ...(await record(request, input, {})) };
  const { written } = lastUnedited;
  if (written.at(-1) !== site.config.eos_token_id && written.length < input.limit) throw tooLarge;
  if (!edits) return [lastUnedited];

  const [training, steps] = [{ ...edits, training: true }, written.length];
  const showsFuture = editsOf(training, input.ids, "decoder", 0, steps, steps).data.some((edit, at) => edit === SHOW && at % steps > at / steps);
  return [
    ...(showsFuture ? [{ ...(await record(request, input, training, written)), title: "Edited training pass", isTraining: true }] : []),
    { ...(await record(request, { ...input, limit: Math.min(input.limit, 2 * steps + SPARE_TOKENS) }, edits)), title: "Edited decoding" },
    { ...lastUnedited, title: "Unedited" },
  ];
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
