"""Reads source and target pairs from a file or a dataset, keeping every cell as it was typed."""

from maskdec_io.file_format import FileFormat
from maskdec_io.pairs import Pair, read_pairs, split_names

__all__ = ["FileFormat", "Pair", "read_pairs", "split_names"]
