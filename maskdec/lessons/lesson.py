"""Two students side by side, as text and as a figure."""

import base64
import copy
import functools
import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from maskdec.lessons.mistakes import MISTAKES
from maskdec.lessons.student import LONG_PADDING, Student, course_of, train_student
from modeling_maskdec.errors import MaskDecError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STEPS = 400
WAYS = {
    "forced": "with the right answer fed in, as in training",
    "batch": "decoded in one batch",
    "alone": "decoded without padding",
    "padded": f"decoded with padding up to {LONG_PADDING} tokens",
}
SLIGHT_DROP = 0.05  # of exact match
LEARNED = 0.5
SHOWN_ANSWERS = 6
LINE = 100
BAR = 12


@dataclass(frozen=True, repr=False, eq=False)
class Lesson:
    """Print it, or leave it as the last line of a notebook's cell. The `mistaken` model still has its mistake."""

    mistake: str
    right: Student
    mistaken: Student

    @property
    def symptom(self) -> str:
        """What the figures of this run say."""
        right, mistaken = self.right.exact_match, self.mistaken.exact_match
        if right["batch"] < LEARNED:
            return f"Even with the right masks, only {right['batch']:.0%} of the sums are right. Train for more steps."
        worst = max(self.mistaken.answers, key=lambda way: right[way] - mistaken[way])
        figures = f"{mistaken[worst]:.0%} of the sums are right when {WAYS[worst]}, against {right[worst]:.0%}"
        if right[worst] - mistaken[worst] <= SLIGHT_DROP:
            return f"This mistake barely hurts here: at worst, {figures}. No score would make you look for it."
        if right["batch"] - mistaken["batch"] <= SLIGHT_DROP:
            return (
                f"In batches like those of training this mistake barely hurts: {mistaken['batch']:.0%} of the sums "
                f"are right, against {right['batch']:.0%}. But {figures}."
            )
        loss, right_loss = self.mistaken.curve[-1].loss, self.right.curve[-1].loss
        losses = f"the loss ends at {loss:.5f}, against {right_loss:.5f}"
        if loss < right_loss:
            return f"Training looks better with the mistake: {losses}. But {figures}."
        return f"The mistake shows in training already: {losses}. Then {figures}."

    def plot(self) -> "Figure":
        """Both learning curves: the loss in training, and the share of sums that decoding gets right."""
        from maskdec.lessons.curves import draw_curves

        return draw_curves({"right masks": self.right, self.mistake: self.mistaken})

    def __repr__(self) -> str:
        return "\n\n".join([self._introduction(), self._curves(), self._results()])

    def _repr_html_(self) -> str:
        picture = base64.b64encode(self.plot()._repr_png_()).decode()  # type: ignore[attr-defined]
        curves = f'<img alt="{html.escape(self._curves())}" width="800" src="data:image/png;base64,{picture}">'
        return f"<pre>{html.escape(self._introduction())}</pre>{curves}<pre>{html.escape(self._results())}</pre>"

    def _introduction(self) -> str:
        mistake = MISTAKES[self.mistake]
        return (
            f"{self.mistake}: {mistake.summary}\n\n"
            f"  right  {mistake.right_code}\n"
            f"  wrong  {mistake.wrong_code}\n\n"
            "Two models learn sums of up to two digits, from the same first weights and the same batches."
        )

    def _curves(self) -> str:
        def bar(share: float) -> str:
            return f"{share:4.0%} {'#' * round(share * BAR):.<{BAR}}"

        rows = [["", "training loss", "", "decoded right", ""], ["step", *["right masks", self.mistake] * 2]]
        for right, wrong in zip(self.right.curve, self.mistaken.curve, strict=True):
            losses = f"{right.loss:.4f}", f"{wrong.loss:.4f}"
            rows.append([f"{right.step:4}", *losses, bar(right.exact_match), bar(wrong.exact_match)])
        return _columns(rows)

    def _results(self) -> str:
        explanation = [textwrap.fill(text, LINE) for text in (self.symptom, MISTAKES[self.mistake].mechanism)]
        return "\n\n".join([self._scores(), self._answers(), self._audits(), *explanation])

    def _scores(self) -> str:
        rows = [[f"Of {len(self.right.problems)} unseen sums, exactly right", "right masks", self.mistake]]
        for way, description in WAYS.items():
            rows.append([description, *(f"{each.exact_match[way]:4.0%}" for each in (self.right, self.mistaken))])
        return _columns(rows)

    def _answers(self) -> str:
        problems = self.right.problems
        rows = [["Decoded", "right masks", *(f"{self.mistake}, {way}" for way in self.mistaken.answers)]]
        for index in range(0, len(problems), len(problems) // SHOWN_ANSWERS):
            source, target = problems[index].source, problems[index].target
            answers = [each[index] for each in (self.right.answers["batch"], *self.mistaken.answers.values())]
            marked = [answer if answer == target else f"{answer or 'no answer'} (wrong)" for answer in answers]
            rows.append([f"{source}={target}", *marked])
        return _columns(rows)

    def _audits(self) -> str:
        audit = self.mistaken.audit
        failed = [check for check in audit.checks.values() if check.status == "failed"]
        lines = [f"The audit: right masks {self.right.audit.verdict}, {self.mistake} {audit.verdict}."]
        if failed:
            lines.append(f"  checks that failed: {', '.join(check.name for check in failed)}")
            finding = str(failed[0].findings[0]).splitlines()
            lines += [textwrap.fill(line, LINE, initial_indent="  ", subsequent_indent="    ") for line in finding]
        return "\n".join(lines)


def run_lesson(mistake: str, *, steps: int = STEPS, seed: int = 0) -> Lesson:
    """Train a small classic model with the right masks, and again with a mistake planted.

    Args:
        mistake: One of `MISTAKES`, such as "no-causal".
        steps: How long each model trains.
        seed: Decides the sums and the first weights, which both models share.
    """
    if mistake not in MISTAKES:
        raise MaskDecError(f"there is no lesson {mistake!r}; the mistakes are {', '.join(MISTAKES)}")
    right = copy.deepcopy(_right_student(steps, seed))
    return Lesson(mistake, right, train_student(course_of(steps, seed), mistake))


@functools.lru_cache(maxsize=1)
def _right_student(steps: int, seed: int) -> Student:
    """The same in every lesson, so a second one takes half the time."""
    return train_student(course_of(steps, seed), None)


def _columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
