"""Learning curves. Only code that draws imports this module, as matplotlib is slow to load."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from maskdec.lessons.student import Student
from maskdec_audit.drawing import ALLOWED, FRAME, Picture

STYLES = ({"color": ALLOWED}, {"color": "#e0592a", "linestyle": "--"})


def draw_curves(students: dict[str, Student]) -> Figure:
    figure = Picture(figsize=(8, 3), dpi=120, layout="constrained", facecolor="white")
    training, decoding = figure.subplots(1, 2, sharex=True)
    for (name, student), style in zip(students.items(), STYLES, strict=True):
        training.plot(range(1, len(student.losses) + 1), student.losses, linewidth=1.2, label=name, **style)
        steps, _, exact_match = zip(*student.curve, strict=True)
        decoding.plot(steps, exact_match, marker="o", markersize=4, **style)
    training.set(title="Training loss", xlabel="step", yscale="log")
    training.legend(frameon=False)
    decoding.set(title="Unseen sums that decoding gets right", xlabel="step", ylim=(-0.04, 1.04))
    decoding.yaxis.set_major_formatter(PercentFormatter(1))
    for ax in (training, decoding):
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(axis="y", color=FRAME, linewidth=0.5)
    return figure
