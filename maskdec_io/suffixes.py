"""What the end of a file's name says."""

from pathlib import PurePath

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".tsv", ".csv", ".parquet", *JSON_SUFFIXES)
TEXT_SUFFIXES = (".tsv", ".csv", ".txt", ".dict", *JSON_SUFFIXES)
UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers", ".arrow", ".bz2", ".xz", ".zip", ".tar", ".tgz")
DATA_SUFFIXES = (*TABLE_SUFFIXES, *TEXT_SUFFIXES, *UNREAD_SUFFIXES, ".gz")


def format_suffix(path: str | PurePath) -> str:
    """`.tsv` for both `words.tsv` and `words.TSV.gz`."""
    return PurePath(str(path).lower().removesuffix(".gz")).suffix
