"""All that stands between users' text and the network. It needs no torch, so an export answers by the same code."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from .errors import MaskDecError
from .input_checks import OVERRIDE, answer_limits, checked_text, domain_for, quoted, warn_of_doubts
from .spelling import TAGS_START
from .words import Answer, Lexicon, Sentence, alignment, decode_output, look_up

BATCH_SIZE = 256
# Long sources go in smaller batches. Every beam counts, and so does padding.
BATCH_TOKENS = 2**16
BATCH_TOKEN_PAIRS = 2**25  # full attention grows with the square of the length
MOST_BEAM_TOKENS = 2**20  # each beam has a copy of its source
NUMERAL = re.compile(r"\W*\d[\W\d]*")

Result = list[Answer] | MaskDecError


class Output(NamedTuple):
    """One sequence that the network wrote."""

    ids: list[int]  # without the start token; whatever follows the first <eos> is ignored
    score: float | None = None  # its calibrated log-probability, if scores were asked for
    is_cut: bool = False  # it reached its limit before its <eos>


@dataclass
class Answerer:
    """Checks inputs, looks them up, and gives the rest to the network in batches.

    Args:
        network: Takes unpadded rows of ids and the most tokens to write. Returns each row's outputs, the best first.
        beams: How many sequences the network keeps for a source.
        n_best: The most answers that an input gets.
        distinct: Whether outputs that spell the same text are one answer. Samples are not.
        scored: Whether answers have a `score`. The network must then give one.
        lexicon: Words that are answered without the network.
        sentences: Whether an input is a sentence, whose words are answered one by one.
        spell_out: Gives the words for a number in a sentence, which otherwise stays as it is written.
        align: Whether the network's answers have an `alignment`: each letter with the symbols that it wrote.
        allow_unfamiliar: Whether inputs outside the model's domain are answered too.
        max_new_tokens: The longest answer. The default follows each input.
    """

    config: Any
    tokenizer: Any
    network: Callable[[list[list[int]], int], Sequence[Sequence[Output]]]
    batch_size: int = BATCH_SIZE
    beams: int = 1
    n_best: int = 1
    distinct: bool = True
    scored: bool = False
    lexicon: Lexicon | None = None
    sentences: bool = False
    spell_out: Callable[[str], str] | None = None
    align: bool = False
    allow_unfamiliar: bool = False
    max_new_tokens: int | None = None
    _answered_words: dict[str, Answer] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise MaskDecError(f"batch_size must be 1 or more, not {self.batch_size}.")
        if self.max_new_tokens is not None and self.max_new_tokens < 1:
            raise MaskDecError(f"max_new_tokens must be 1 or more, not {self.max_new_tokens}.")
        if self.align and not self.config.max_symbols_per_letter:
            raise MaskDecError("This model cannot align its answers. One from the words recipe can.")
        if self.sentences and self.n_best > 1:
            raise MaskDecError("A sentence gets one answer. For several, ask for its words one by one.")

    def __call__(self, inputs: Sequence[Any]) -> list[list[Answer]]:
        """Each input's answers, the best first. A bad input raises before any work is done."""
        results = self.answer_checked([self.check(text) for text in inputs])
        for error in (result for result in results if isinstance(result, MaskDecError)):
            raise error
        return cast(list[list[Answer]], results)

    def answer_checked(self, texts: Sequence[str]) -> list[Result]:
        """The answers to texts that `check` gave. An answer that was cut is an error in its input's place."""
        if not self.sentences:
            return self._answer(texts)
        sentences, answered = [self._sentence(text) for text in texts], self._answered_words
        new = list({word: None for sentence in sentences for word in sentence.words if word not in answered})
        results = dict(zip(new, self._answer([self._check_word(word) for word in new]), strict=True))
        errors = {word: result for word, result in results.items() if isinstance(result, MaskDecError)}
        answered |= {word: result[0] for word, result in results.items() if isinstance(result, list)}
        return [
            next(filter(None, map(errors.get, sentence.words)), None) or [sentence.answer(answered, self.scored)]
            for sentence in sentences
        ]

    def check(self, text: Any) -> str:
        """The text as it will be read, or an error that says why it cannot be.

        A row gives its `source`, and its `features` to a model that takes tags.
        """
        if isinstance(row := text, Mapping):
            if "source" not in row and len(row) != 1:
                raise MaskDecError(f"A row needs a column named source, but has {', '.join(map(str, row))}.")
            text = row["source"] if "source" in row else next(iter(row.values()))
            if self.tokenizer.feature_separator is not None and isinstance(text, str) and "features" in row:
                text += TAGS_START + (row["features"] if isinstance(row["features"], str) else "")
        if not (self.sentences and isinstance(text, str)):
            return self._check_word(text)
        for word in self._sentence(text).words:
            if word not in self._answered_words:
                self._check_word(word)
        return text

    def run(self, texts: Sequence[str]) -> list[list[Output]]:
        """The network's outputs for each text, with no checks, lookup or warnings."""
        rows = self.tokenizer.encode_texts(texts)
        limits, outputs = self.limits(texts), [list[Output]() for _ in rows]
        for batch in batches_by_length(list(map(len, rows)), self.batch_size, self.beams):
            written = self.network([rows[index] for index in batch], max(limits[index] for index in batch))
            for index, best in zip(batch, written, strict=True):
                outputs[index] = [self._within(limits[index], output) for output in best]
        return outputs

    def limits(self, texts: Sequence[str]) -> list[int]:
        """The most tokens that each text's answer may have."""
        if self.max_new_tokens is not None:
            return [self.max_new_tokens] * len(texts)
        return answer_limits(self.config, self.tokenizer.split_texts(texts))

    def _within(self, limit: int, output: Output) -> Output:
        """A batch runs to its largest limit. No row gains by that, or its answer would depend on its neighbours."""
        ids = output.ids[:limit]
        return Output(ids, output.score, len(ids) == limit and self.tokenizer.eos_token_id not in ids)

    def _check_word(self, text: Any) -> str:
        if isinstance(text, str) and self._look_up(text):
            return text
        text = checked_text(self.config, self.tokenizer, text, self.allow_unfamiliar)
        if self.tokenizer.framed and self.tokenizer.target_separator is not None and not self.allow_unfamiliar:
            word, known = text.partition(TAGS_START)[0], self.tokenizer.source_symbols or text
            has_new_digit = any(digit not in "".join(known) for digit in re.findall(r"\d", word))
            if has_new_digit or NUMERAL.fullmatch(word):  # even if `3-D` taught it a digit
                raise MaskDecError(f"The input {quoted(text)} has a number: spell it out, or list it. {OVERRIDE}")
        if self.beams > 1 and self.beams * len(text) > MOST_BEAM_TOKENS:
            most = MOST_BEAM_TOKENS // self.beams
            raise MaskDecError(f"The input {quoted(text)} is too long: {self.beams} beams take {most:,} characters.")
        return text

    def _look_up(self, text: str) -> list[Answer]:
        return look_up(self.lexicon, self.tokenizer, text, self.scored)[: self.n_best]

    def _sentence(self, text: str) -> Sentence:
        return Sentence(text, self.tokenizer, self.lexicon, self.spell_out)

    def _answer(self, texts: Sequence[str]) -> list[Result]:
        results: list[Result] = [self._look_up(text) for text in texts]
        places = [index for index, found in enumerate(results) if not found]
        unknown = [texts[index] for index in places]
        if not self.allow_unfamiliar:
            warn_of_doubts(domain_for(self.config, self.tokenizer), self.tokenizer.split_texts(unknown))
        for index, outputs in zip(places, self.run(unknown), strict=True):
            results[index] = self._best(texts[index], outputs)
        return results

    def _best(self, source: str, outputs: Sequence[Output]) -> Result:
        """Outputs that differ only in their working are one answer, with the sum of their probabilities."""
        for cut in (output for output in (outputs[:1] if self.distinct else outputs) if output.is_cut):
            return MaskDecError(
                f"The answer to {quoted(source)} was cut at the limit of {len(cut.ids):,} tokens, before the model "
                "ended it. To allow more, pass max_new_tokens or --max-new-tokens."
            )
        answers: dict[str | int, Answer] = {}
        for number, output in enumerate(output for output in outputs if not output.is_cut):
            text = decode_output(self.tokenizer, output.ids, source)
            answer = answers.setdefault(text if self.distinct else number, {"generated_text": text})
            if self.align and "alignment" not in answer:
                answer["alignment"] = alignment(self.tokenizer, output.ids, source)
            if output.score is not None:
                answer["score"] = _add_logs(answer["score"], output.score) if "score" in answer else output.score
        return sorted(answers.values(), key=lambda answer: -answer.get("score", 0))[: self.n_best]


def shown_answer(tokenizer: Any, output: Output, source: str) -> str:
    """A cut answer ends in an ellipsis, so that it cannot pass for a whole one."""
    return decode_output(tokenizer, output.ids, source) + "…" * output.is_cut


def batches_by_length(lengths: Sequence[int], batch_size: int, beams: int = 1) -> Iterator[list[int]]:
    """Indices in batches of similar length, longest first."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        width = max(lengths[order[start]], 1)
        room = min(BATCH_TOKENS // width, BATCH_TOKEN_PAIRS // width**2) // beams
        size = max(min(batch_size, room), 1)
        yield order[start : start + size]
        start += size


def _add_logs(first: float, second: float) -> float:
    larger = max(first, second)
    return larger if larger == -math.inf else larger + math.log1p(math.exp(-abs(first - second)))
