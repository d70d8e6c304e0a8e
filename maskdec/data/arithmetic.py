"""The documented import path of the arithmetic task's corpus."""

from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus

__all__ = ["ArithmeticCorpus"]
