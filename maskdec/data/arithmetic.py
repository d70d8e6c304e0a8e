"""The documented import path of the arithmetic task's corpus."""

from maskdec.tasks.arithmetic import ArithmeticCorpus

__all__ = ["ArithmeticCorpus"]
