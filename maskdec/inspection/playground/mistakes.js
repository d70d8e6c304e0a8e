// The mistakes of the guide that are a wrong mask. For an attention, each gives the edit of a query's key.

const [HIDE, KEEP, SHOW] = [-1, 0, 1];
const PAD = 12;
const zeroAsPadding = (query, key, id) => (id === 0 ? HIDE : id === PAD ? SHOW : KEEP);

const MISTAKES = {
  transposed: {
    title: "A transposed causal mask: triu()",
    look: "In the training pass a step sees the future and no past. In decoding it has only itself.",
    decoder: (query, key) => (key >= query ? SHOW : HIDE),
  },
  "one-too-far": {
    title: "A causal mask off by one: tril(1)",
    look: "Look just right of the diagonal: that key holds the very token that the step must predict.",
    decoder: (query, key) => (key === query + 1 ? SHOW : KEEP),
  },
  "one-too-short": {
    title: "Off the other way: tril(-1)",
    look: "The diagonal is gone, so the first step sees no token at all, and its row of weights is empty.",
    decoder: (query, key) => (key === query ? HIDE : KEEP),
  },
  or: {
    title: "Two masks joined by or: causal | pad",
    look: "Every real token passes the pad mask, so the whole future shows, as with no causal mask at all.",
    decoder: () => SHOW,
  },
  "pad-id-0": {
    title: "The wrong pad id: ids != 0",
    look: "Id 0 is the digit 0. Type an input with zeros: their columns vanish, and the padding gets weight instead.",
    encoder: zeroAsPadding,
    cross: zeroAsPadding,
  },
  "causal-cross": {
    title: "A causal mask on cross-attention",
    look: "The first steps cannot see the end of the source, so watch the first tokens that the model writes.",
    cross: (query, key) => (key > query ? HIDE : KEEP),
  },
};
