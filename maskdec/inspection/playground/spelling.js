// Text to ids and back, and why a text is refused: codec.py, domain.py and input_checks.py, by the data in `site`.

const SPACE = "[\\p{White_Space}\\x1c-\\x1f]"; // as Python has it
const SPARE_TOKENS = 64;

const strip = (text) => text.replace(RegExp(`^${SPACE}+|(?<!${SPACE})${SPACE}+$`, "gu"), "");
const hasMark = (token, mark) => Boolean(mark) && token.length > mark.length && token.startsWith(mark);
const isTag = (token) => hasMark(token, site.spelling.feature_separator && "\t");
const count = (number) => number.toLocaleString("en");
const quoted = (text) => `'${text.replace(/^(.{37}).{4,}/su, "$1...")}'`;
const named = (symbols) => symbols.slice(0, 5).map(quoted).join(", ") + (symbols[5] ? ` and ${count(symbols.length - 5)} more` : "");
const place = (text, end) => `, at character ${count(end)} ('${end > 10 ? "..." : ""}${text.slice(Math.max(end - 10, 0), end)}')`;

function symbolOf(token) {
  const marks = [isTag(token) && "\t", site.spelling.source_separator, site.spelling.target_separator];
  return token.slice(marks.find((mark) => hasMark(token, mark))?.length);
}

// The text before its last tab, and the tags after it, if the model takes any.
function withTags(text) {
  const tab = site.spelling.feature_separator ? text.lastIndexOf("\t") : -1;
  return tab < 0 ? [text] : [text.slice(0, tab), text.slice(tab + 1)];
}

function clean(typed) {
  const text = [...typed].map((character) => site.plainForms[character] ?? character).join("");
  if (!site.readsSums) return site.strips ? withTags(text).map(strip).join("\t") : text;
  return text.replace(RegExp(`${SPACE}+`, "gu"), " ").replace(/(?<![0-9]) | (?![0-9])/g, "").replace(/(?<!=)=+$/, "");
}

function split(text) {
  const { normalization, source_separator: separator, feature_separator: tagSeparator, source_symbols: known } = site.spelling;
  const added = site.added.find((token) => text.includes(token));
  if (added) return text.split(added).flatMap((part) => [added, ...split(part)]).slice(1);
  const [letters, tags = ""] = withTags(normalization ? text.normalize(normalization) : text);
  const symbols = separator ? letters.split(separator).filter(Boolean).map((symbol) => separator + symbol) : [...letters];
  const tokens = symbols.concat(tags.split(tagSeparator).map(strip).filter(Boolean).map((tag) => `\t${tag}`));
  const folded = (token) => [...token].map((character) => site.caseFolds[character] ?? character.toLowerCase()).join("");
  const otherCase = new Map(site.spelling.fold_case ? known?.map((token) => [folded(token), token]) : []);
  return tokens.map((token) => (known?.includes(token) ? token : (otherCase.get(folded(token)) ?? token)));
}

// Why the domain leaves a source out, as the end of a sentence about it.
function faultOf(tokens, unknown) {
  const { domain, warn_on_long_input: warns } = site.config;
  const [text, limitsLength] = [tokens.join(""), warns && !domain.other_weights];
  if (unknown.length && !domain.guesses) return `has a symbol that is unknown to this model: ${named(unknown)}`;
  const isKnownLetter = (token) => /[\p{L}\p{N}]$/u.test(token) && !isTag(token) && !unknown.includes(token);
  if (unknown.length && !tokens.some(isKnownLetter)) return "has no letter that this model knows";

  const broken = (domain.rules ?? []).flatMap((rule) => {
    const found = (limitsLength || !rule.long_input) && RegExp(rule.search.replaceAll("LIMIT", rule.limit)).exec(text);
    return found ? [{ ...rule, found: found[0], end: found.index + found[0].length }] : [];
  });
  const [first] = broken.sort((a, b) => a.end - b.end);
  if (first) return first.fault.replaceAll("LIMIT", count(first.limit ?? 0)) + (first.found === text ? "" : place(text, first.end));

  const [[opening, closing], opened] = [domain.brackets ?? [], []];
  for (const [index, character] of text.split("").entries()) {
    if (character === opening) opened.push(index + 1);
    if (character === closing && !opened.pop()) return `has a '${closing}' that closes nothing${place(text, index + 1)}`;
  }
  if (opened.length) return `has a '${opening}' that is never closed${place(text, opened.at(-1))}`;
  if (!(limitsLength && tokens.length > domain.longest)) return null;
  return `has ${count(tokens.length)} symbols, and the limit is ${count(domain.longest)}`;
}

// The most tokens that an answer may have. Working that the domain estimates meets the page's own limit first.
function limitOf(tokens) {
  const { config } = site;
  const [source, target, { length }] = [config.trained_source_length ?? 1, config.trained_target_length ?? 0, tokens];
  const mark = config.row_for_each_token_before;
  const rows = mark ? [...(site.spelling.reverse ? tokens.toReversed() : tokens), mark].indexOf(mark) : 0;
  const grown = Math.min(2 * target * (length / source) ** (config.trained_growth ?? 1), config.max_working_length);
  const working = config.domain?.working ? Infinity : (rows + 1) * length;
  return Math.max(working, ((config.max_symbols_per_letter ?? 1) + 1) * length, target, Math.ceil(grown)) + SPARE_TOKENS;
}

// Throws an error that says why the text cannot be read. It is marked `unfamiliar` if asking anyway would help.
function read(typed, allowUnfamiliar) {
  const { config, spelling, vocabulary, added } = site;
  const checkLength = (text, length, unit) => {
    const limit = `this model's limit is ${count(config.max_source_length)} (max_source_length)`;
    if (length > config.max_source_length) throw Error(`The input ${quoted(text)} has ${count(length)} ${unit}, and ${limit}.`);
  };
  checkLength(typed, [...typed].length, "characters");
  const text = clean(typed);
  const [tokens, input] = [split(text), `The input ${quoted(text)}`];
  if (!tokens.length) throw Error("The input is empty.");
  if (spelling.framed && isTag(tokens[0])) throw Error(`${input} has tags, but no letters.`);
  checkLength(text, tokens.length + 2 * spelling.framed, "symbols");

  const outside = (known) => [...new Set(tokens)].filter((token) => !known.includes(token) && !added.includes(token));
  const [unknown, unseen] = [outside(config.domain?.symbols ?? tokens), outside(spelling.source_symbols ?? vocabulary)];
  const [fault, isStray] = [config.domain && faultOf(tokens, unknown), spelling.arithmetic && unseen.length > 0];
  const takes = `This model takes ${config.domain?.takes ?? "inputs like those of its training"}`;
  if (fault && !allowUnfamiliar) throw Object.assign(Error(`${input} ${fault}. ${takes}.`), { unfamiliar: !isStray });
  if (isStray) throw Error(`${input} has a symbol that is unknown to this model: ${named(unseen)}.`);
  const [word] = withTags(text);
  const hasNumber = /^[^\p{L}_]*\p{Nd}[^\p{L}_]*$/u.test(word) || unseen.some((one) => !isTag(one) && /\p{Nd}/u.test(one));
  if (spelling.framed && spelling.target_separator && hasNumber && !allowUnfamiliar) {
    throw Object.assign(Error(`${input} has a number: spell it out.`), { unfamiliar: true });
  }

  const inOrder = (some) => (spelling.reverse ? some.toReversed() : some);
  const part = (tags) => inOrder(tokens.filter((one) => isTag(one) === tags).map((one) => (unseen.includes(one) ? "<unk>" : one)));
  const ordered = spelling.framed ? ["<bos>", ...part(false), "<eos>", ...part(true)] : inOrder(tokens);
  const isLong = config.warn_on_long_input && tokens.length > (config.trained_source_length ?? Infinity);
  const guess = unknown.length && `has a symbol that no source had in training: ${named(unknown)}`;
  const doubt = fault || guess || (isLong && "is longer than any seen in training");
  const ids = ordered.map((token) => vocabulary.indexOf(vocabulary.includes(token) ? token : "<unk>"));
  return { text, ids, limit: limitOf(tokens), doubts: doubt ? [`${input} ${doubt}, so the result may be wrong.`] : [] };
}

// A walking decoder writes <unk> to copy the letter that it has reached.
function answerOf(ids, text) {
  const { working, framed, reverse, compose, drop_leading_zeros: dropsZeros } = site.spelling;
  const [letters, runs] = [split(text), [[]]];
  let letter = 0;
  for (const token of ids.map((id) => site.vocabulary[id])) {
    if (token === "<eos>") break;
    if (token === "<step>") letter++;
    if (token === "<bos>") runs.push([token], []);
    else if (token && token !== "<pad>" && !working.includes(token)) {
      runs.at(-1).push(framed && token === "<unk>" ? letters[letter] : token);
    }
  }
  const piece = (token, index, run) => {
    if (isTag(token)) return index && isTag(run[index - 1]) ? site.spelling.feature_separator + symbolOf(token) : token;
    return index ? token : symbolOf(token); // separators stand only between symbols
  };
  const written = runs.flatMap((run) => (reverse ? run.toReversed() : run).map(piece)).join("");
  const answer = compose ? written.normalize("NFC") : written;
  return dropsZeros ? answer.replace(/-(?=0+(?![0-9]))|(?<![0-9])0+(?=[0-9])/g, "") : answer;
}
