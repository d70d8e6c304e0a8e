"""How `maskdec predict --as-lexicon` writes a lexicon for Kaldi or the Montreal Forced Aligner."""

import io
import math
import re
import sys
from collections.abc import Iterable, Sequence

from maskdec_cli.answer_lines import Faults
from maskdec_cli.input_lines import valid_text
from maskdec_cli.output_lines import write
from modeling_maskdec.answering import Answerer, Result
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.words import Sentence, look_up

# Kaldi adds these itself, and its validate_dict_dir.pl refuses a lexicon that has them.
RESERVED_WORDS = {"<eps>", "<s>", "</s>", "#0"}
RESERVED_PHONE = re.compile(r"<eps>|#.*|.*_[BESI]")
NOISE = re.compile(r"\[.*\]|<.*>|\{.*\}")
NOISE_PHONE, PAUSE_PHONE = "spn", "sil"  # as the Aligner names them
LEAST_PROBABILITY = 0.0001  # Kaldi refuses 0


def write_lexicon(answerer: Answerer, groups: Iterable[dict[int, str]], faults: Faults, split: bool) -> None:
    """Each distinct token once, since Kaldi refuses a repeated entry. Blank lines hold none."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(newline="\n")  # on Windows too: Kaldi refuses a carriage return
    seen = set(RESERVED_WORDS)
    for lines in groups:
        entries: dict[str, tuple[int, list[str]]] = {}  # each new token's line, and the words that say it
        for number, line in lines.items():
            tokens = []
            with faults.of(number):
                tokens = _tokens(valid_text(line), split)
            for token in tokens:
                if token in seen:
                    continue
                seen.add(token)
                with faults.of(number):
                    words = _words(answerer, token, split)
                    entries[token] = number, words
                    # Kaldi looks for `Hello,` as it stands, and the Aligner for `Hello`.
                    if len(words) == 1 and words[0] in token and words[0] not in seen:
                        seen.add(words[0])
                        entries[words[0]] = number, words
        asked = list(dict.fromkeys(word for _, words in entries.values() for word in words))
        answered = dict(zip(asked, answerer.answer_checked([answerer.check(word) for word in asked]), strict=True))
        for token, (number, words) in entries.items():
            with faults.of(number):
                for entry in _entry_lines(token, [answered[word] for word in words], answerer):
                    write(entry)


def _tokens(line: str, split: bool) -> list[str]:
    if len(line.split()) > 1 and not split:
        raise MaskDecError(f"{line!r:.70} has a space, which a lexicon's words cannot; --sentences splits it.")
    return line.split()


def _words(answerer: Answerer, token: str, split: bool) -> list[str]:
    """The words that say a token, in order. A noise and a pause have none."""
    if look_up(answerer.lexicon, answerer.tokenizer, token):
        return [token]
    if NOISE.fullmatch(token):
        return []
    sentence = Sentence(token, answerer.tokenizer, answerer.lexicon, answerer.spell_out)
    if sentence.numbers:
        raise MaskDecError(f"{token!r:.70} has a number, so the lexicon leaves it out; list it, or give --spell-out.")
    words = [piece for piece, is_word in sentence.pieces if is_word]
    words = words if split or not all(word in token for word in words) else [token]
    for word in words:
        answerer.check(word)
    return words


def _entry_lines(token: str, results: Sequence[Result], answerer: Answerer) -> list[str]:
    """A line for each pronunciation. As Kaldi and the Aligner expect, the likeliest has the probability 1."""
    said = []
    for result in results:
        if isinstance(result, MaskDecError):
            raise result
        said.append(result)
    separator = answerer.tokenizer.target_separator or " "
    if len(said) == 1:
        variants = [(answer["generated_text"], answer.get("score", 0.0)) for answer in said[0]]
    else:
        unsaid = NOISE_PHONE if NOISE.fullmatch(token) else PAUSE_PHONE
        variants = [(" ".join(best["generated_text"] for best, *_ in said) if said else unsaid, 0.0)]
    scores: dict[str, float] = {}
    for text, score in variants:
        phones = text.replace(separator, " ").split()
        if phones and not any(map(RESERVED_PHONE.fullmatch, phones)):
            scores.setdefault(" ".join(phones), score)
    if not scores:
        raise MaskDecError(f"The answer for {token!r} is empty, or has a phone that Kaldi forbids, so it is left out.")
    if not answerer.scored:
        return [f"{token}\t{phones}" for phones in scores]
    best = max(scores.values())
    return [f"{token}\t{max(math.exp(scores[one] - best), LEAST_PROBABILITY):.4f}\t{one}" for one in scores]
