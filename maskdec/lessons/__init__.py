"""Break a mask and watch: the classic model trained twice, once with a mistake planted."""

from maskdec.lessons.lesson import Lesson, run_lesson
from maskdec.lessons.mistakes import MISTAKES

__all__ = ["MISTAKES", "Lesson", "run_lesson"]
