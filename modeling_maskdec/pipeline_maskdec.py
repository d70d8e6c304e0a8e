"""Text in, text out: the torch model behind an `Answerer`, and that behind transformers' `pipeline`."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import Pipeline

from .answering import BATCH_SIZE, Answerer, Output, shown_answer
from .generation_maskdec import LIMITS, chosen_limit, generation_fields, most_new_tokens
from .words import Answer, Lexicon

SORTED_BATCHES = 16  # a stream is read this many batches ahead, to find sources of similar length
SEARCH_DEFAULTS = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "length_penalty": None}


def model_answerer(
    model: Any,
    tokenizer: Any,
    *,
    batch_size: int = BATCH_SIZE,
    return_scores: bool | None = False,
    lexicon: Lexicon | None = None,
    sentences: bool = False,
    spell_out: Callable[[str], str] | None = None,
    align: bool = False,
    allow_unfamiliar: bool = False,
    **settings: Any,
) -> Answerer:
    """Other keywords go to `generate()`. With `return_scores=None`, there are scores if the model is calibrated."""
    stored, given = model.generation_config, settings.pop("generation_config", None)
    settings = ({} if given is stored else generation_fields(given)) | settings
    limit = chosen_limit(model, settings)
    settings = {name: value for name, value in settings.items() if name not in LIMITS}
    if return_scores is not False or model.has_trained:
        model.check_record()  # the temperature may be that of other weights
    return_scores = model.config.trained_temperature is not None if return_scores is None else return_scores
    search: dict[str, Any] = {}
    for name, default in SEARCH_DEFAULTS.items():
        choices = settings.pop(name, None), getattr(stored, name, None)
        search[name] = next((choice for choice in choices if choice is not None), default)
    n_best, length_penalty = search["num_return_sequences"], search.pop("length_penalty")
    if n_best > 1 and not search["do_sample"]:
        beams = search["num_beams"] if search["num_beams"] > 1 else n_best
        search |= {"num_beams": beams, "num_return_sequences": max(beams, n_best)}  # all, since some may read alike
    if search["num_beams"] > 1:
        search["length_penalty"] = length_penalty or 0.0  # rank by probability, as the scores do
    return Answerer(
        model.config,
        tokenizer,
        partial(_run, model, tokenizer, return_scores, settings | search),
        batch_size=batch_size,
        beams=max(search["num_beams"], n_best),
        n_best=n_best,
        distinct=not search["do_sample"],
        scored=return_scores,
        lexicon=lexicon,
        sentences=sentences,
        spell_out=spell_out,
        align=align,
        allow_unfamiliar=allow_unfamiliar,
        max_new_tokens=most_new_tokens(limit) if limit else None,
    )


def answer_texts(model: Any, tokenizer: Any, texts: Sequence[str], **settings: Any) -> list[str]:
    """One answer for each text, with no checks or warnings."""
    outputs = model_answerer(model, tokenizer, **settings).run(texts)
    return [shown_answer(tokenizer, best[0], text) for best, text in zip(outputs, texts, strict=True)]


def encode_batch(tokenizer: Any, texts: Sequence[str]) -> Tensor:
    return padded(tokenizer.encode_texts(texts), tokenizer.pad_token_id)


def padded(rows: list[list[int]], pad: int) -> Tensor:
    width = max(1, *map(len, rows))
    return torch.tensor([row + [pad] * (width - len(row)) for row in rows])


def answer_logits(model: Any, input_ids: Tensor, tokens: Tensor) -> Tensor:
    """What the model made of each of the `tokens` that it wrote, given those before: (rows, tokens, vocabulary)."""
    start = torch.full_like(tokens[:, :1], model.config.decoder_start_token_id)
    decoder_input_ids = torch.cat([start, tokens[:, :-1]], dim=1)
    return model(input_ids=input_ids, decoder_input_ids=decoder_input_ids, use_cache=False).logits.float()


def sequence_scores(logits: Tensor, tokens: Tensor, eos_token_id: int) -> Tensor:
    """The log-probability of each row of `tokens`, up to its first <eos>."""
    ends = (tokens == eos_token_id).long()
    scores = logits.log_softmax(-1).gather(-1, tokens[..., None])[..., 0]
    return scores.masked_fill(ends.cumsum(1) > ends, 0).sum(1)


@torch.no_grad()
def _run(
    model: Any, tokenizer: Any, scored: bool, settings: dict[str, Any], rows: list[list[int]], limit: int
) -> list[list[Output]]:
    input_ids = padded(rows, tokenizer.pad_token_id).to(model.device)
    generated = model.generate(input_ids=input_ids, allow_unfamiliar=True, max_new_tokens=limit, **settings)
    tokens = getattr(generated, "sequences", generated)[:, 1:]
    count, scores = len(tokens) // len(rows), [None] * len(tokens)
    if scored:
        logits = answer_logits(model, input_ids.repeat_interleave(count, dim=0), tokens)
        temperature = model.config.trained_temperature or 1.0
        scores = sequence_scores(logits / temperature, tokens, tokenizer.eos_token_id).tolist()
    outputs = list(map(Output, tokens.tolist(), scores))
    return [outputs[start : start + count] for start in range(0, len(outputs), count)]


class MaskDecPipeline(Pipeline):
    """Answers a string, a list, a data frame, a dataset or any other iterable. Other keywords go to `generate()`.

    A string gives a list of answers, each a dict with `generated_text`. A list or a data frame gives one answer for
    each input, or a list for each under `num_return_sequences`. Anything else gives an iterator with a list for each.
    With `return_scores`, answers have their log-probability as `score`, and the best comes first. A `lexicon`, as a
    file, a mapping or pairs, answers the words that it lists. With `sentences`, each input is answered word by word.
    With `align`, a model of the words recipe adds an `alignment`: each letter with the symbols that it wrote.
    An input outside the model's domain is an error unless `allow_unfamiliar` is set, and so is a cut answer.
    """

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __call__(self, inputs: Any, *, batch_size: int | None = None, **kwargs: Any) -> Any:
        kwargs.pop("num_workers", None)  # tokenising is too cheap to be worth a process
        batch_size = next(size for size in (batch_size, self._batch_size, BATCH_SIZE) if size is not None)
        settings = self._forward_params | self._sanitize_parameters(**kwargs)[1]
        answerer = model_answerer(self.model, self.tokenizer, batch_size=batch_size, **settings)
        if hasattr(inputs, "columns") and hasattr(inputs, "iloc"):  # iterating would give a data frame's column names
            inputs = inputs.to_dict("records")
        holds_many = isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")
        if isinstance(inputs, str | bytes | Mapping) or not holds_many:
            return answerer([inputs])[0]
        if isinstance(inputs, Sequence):
            return [best if answerer.n_best > 1 else best[0] for best in answerer(inputs)]
        return _stream(answerer, iter(inputs))

    def _sanitize_parameters(self, **settings: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        settings.pop("local_files_only", None)  # pipeline() passes it on
        if settings.get("lexicon") is not None:
            settings["lexicon"] = Lexicon(settings["lexicon"])
        return {}, settings.pop("generate_kwargs", {}) | settings, {}

    # transformers' three steps, which take one input at a time.
    def preprocess(self, text: Any) -> dict[str, Any]:
        return {"text": text}

    def _forward(self, inputs: dict[str, Any], **settings: Any) -> list[Answer]:
        return model_answerer(self.model, self.tokenizer, **settings)([inputs["text"]])[0]

    def postprocess(self, answers: list[Answer]) -> list[Answer]:
        return answers


def _stream(answerer: Answerer, inputs: Iterator[Any]) -> Iterator[list[Answer]]:
    while ahead := list(itertools.islice(inputs, answerer.batch_size * SORTED_BATCHES)):
        yield from answerer(ahead)
