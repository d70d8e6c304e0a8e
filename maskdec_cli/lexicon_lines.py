"""How `maskdec predict --as-lexicon` writes a lexicon for Kaldi or the Montreal Forced Aligner."""

import math
from collections.abc import Iterable

from maskdec_cli.answer_lines import Faults
from maskdec_cli.input_lines import decoded
from maskdec_cli.output_lines import Answers, write
from modeling_maskdec.answering import Answerer
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.words import split_sentence

LEAST_PROBABILITY = 0.0001  # Kaldi refuses 0


def write_lexicon(answerer: Answerer, groups: Iterable[dict[int, str | bytes]], faults: Faults, split: bool) -> None:
    """Each distinct word once, since Kaldi refuses a repeated entry. Blank lines hold no word."""
    seen = set()
    for lines in groups:
        numbers, texts = {}, []
        for number, line in lines.items():
            words = []
            with faults.of(number):
                words = _words(decoded(line), split)
            for word in words:
                if word not in seen:
                    seen.add(word)
                    with faults.of(number):
                        texts.append(answerer.check(word))
                        numbers[word] = number
        for word, answers in zip(numbers, answerer.answer_checked(texts), strict=True):
            with faults.of(numbers[word]):
                if isinstance(answers, MaskDecError):
                    raise answers
                for entry in lexicon_lines(word, answers, answerer.tokenizer.target_separator):
                    write(entry)


def _words(line: str, split: bool) -> list[str]:
    if split:
        return [piece for piece, is_word in split_sentence(line) if is_word]
    if len(line.split()) > 1:
        raise MaskDecError(f"{line!r:.70} has a space, which a lexicon's words cannot; --sentences splits it.")
    return line.split()


def lexicon_lines(word: str, answers: Answers, separator: str | None) -> list[str]:
    """A line for each pronunciation. As Kaldi and the Aligner expect, the likeliest has the probability 1."""
    spoken = [(answer["generated_text"].replace(separator or " ", " ").split(), answer) for answer in answers]
    spoken = [(phones, answer) for phones, answer in spoken if phones]
    if not spoken:
        raise MaskDecError(f"The answer for {word!r} is empty, so the lexicon leaves it out.")
    lines = []
    for phones, answer in spoken:
        cells = [word, " ".join(phones)]
        if "score" in answer:
            probability = math.exp(answer["score"] - spoken[0][1]["score"])
            cells.insert(1, f"{max(probability, LEAST_PROBABILITY):.4f}")
        lines.append("\t".join(cells))
    return lines
