"""How `maskdec predict` writes its answers beside their inputs."""

import re
import sys
from collections.abc import Sequence
from typing import Any

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

Answers = Sequence[dict[str, Any]]


def write(line: str) -> None:
    """A model may be a stranger's, and a terminal would obey the escape codes in its answers."""
    print(CONTROL.sub(lambda code: f"\\x{ord(code[0]):02x}", line) if sys.stdout.isatty() else line)


def answer_line(answers: Answers, align: bool = False) -> str:
    """Targets may hold line breaks and tabs, which would shift every later line or cell."""
    cells = []
    for answer in answers:
        text = answer["generated_text"].replace("\n", r"\n").replace("\r", r"\r")
        cells += [text.replace("\t", r"\t"), f"{answer['score']:.4f}"] if "score" in answer else [text]
        if align:
            cells.append(" ".join(map(_letter_text, _alignment(answer))))
    return "\t".join(cells)


def _alignment(answer: dict[str, Any]) -> list[tuple[str, list[str]]]:
    """A sentence's is that of its words, one after the other. A word that was looked up has none."""
    return [letter for word in answer.get("words", [answer]) for letter in word.get("alignment", [])]


def _letter_text(aligned: tuple[str, list[str]]) -> str:
    """`x:k+s`, or `e:_` for a silent letter."""
    letter, symbols = aligned
    return re.sub(r"\s", "␣", f"{letter}:{'+'.join(symbols) or '_'}")
