"""Answer numbered lines, and go on past a bad one. An export's predict.py does it by this code too."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from maskdec_cli.input_lines import valid_text
from maskdec_cli.output_lines import answer_line, write
from modeling_maskdec.answering import Answerer
from modeling_maskdec.errors import MaskDecError

Groups = Iterable[Sequence[str]]


class Faults:
    """Reports a bad input by its number, so that the others can still be answered."""

    def __init__(self, unit: str) -> None:
        self.unit, self.status = unit, 0

    @contextmanager
    def of(self, number: int) -> Iterator[None]:
        try:
            yield
        except MaskDecError as error:
            self.report(number, error)

    def report(self, number: int, error: MaskDecError) -> None:
        print(f"error: {self.unit} {number}: {error}", file=sys.stderr)
        self.status = 2


def numbered(groups: Groups) -> Iterator[dict[int, str]]:
    first = 1
    for group in groups:
        yield dict(enumerate(group, first))
        first += len(group)
        sys.stdout.flush()  # the group has been answered, and the next may be long in coming


def write_answers(answerer: Answerer, groups: Iterable[dict[int, str]], faults: Faults) -> None:
    """A bad input gets an empty line, so that later answers stay beside their inputs."""
    blank: list[int] = []  # these lines are faults only if text follows them
    for lines in groups:
        texts = {}
        for number, line in lines.items():
            if faults.unit == "line" and number > 1 and not line.strip():
                blank.append(number)
                continue
            for earlier in blank:
                with faults.of(earlier):
                    answerer.check("")
            blank.clear()
            with faults.of(number):
                texts[number] = answerer.check(valid_text(line))
        results = dict(zip(texts, answerer.answer_checked(list(texts.values())), strict=True))
        for number in lines:
            if isinstance(answers := results.get(number, []), MaskDecError):
                faults.report(number, answers)
            write(answer_line(answers if isinstance(answers, list) else [], answerer.align))
