"""Reads source and target pairs from a file or a dataset, keeping every cell as it was typed."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from maskdec_io.columns import CHOOSE, choose_columns, even_rows
from maskdec_io.dataset_tables import dataset_table, is_hub_id, pick_split, splits_of
from maskdec_io.file_format import FileFormat
from maskdec_io.files import read_table
from maskdec_io.headers import without_later_headers
from maskdec_io.lexicons import TRANSCRIPTIONS, transcribed_phones
from maskdec_io.table import Table, Warn, is_filled, shown
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.words import SAMPLED_LINES, mostly

PairData = Any  # a path, a Hub dataset's name, a `datasets.Dataset` or a `DatasetDict`
DEFAULT_FORMAT = FileFormat()


class Pair(NamedTuple):
    source: str  # with a feature column: the source cell, a tab and the tags
    target: str


class Reading(NamedTuple):
    pairs: list[Pair]
    layout: str  # a line that says how they were read
    phones: str | None  # for a lexicon, the side that holds symbols between spaces: "source" or "target"
    counts: dict[Pair, str]  # of the pairs that have a count or a probability, as it was typed


def read_pairs(data: PairData, split: str | None = None, file_format: FileFormat = DEFAULT_FORMAT) -> list[Pair]:
    """Read a file of pairs, a lexicon, a `datasets` folder or object, or a Hub dataset by its id.

    `split` picks among several splits; by default, `test`.
    """
    return read_and_describe(data, split, file_format).pairs


def read_and_describe(data: PairData, split: str | None, file_format: FileFormat) -> Reading:
    pairs, tables = [], {}
    counts: dict[Pair, str] = {}
    doubts: list[str] = []
    for pair, cells, table in each_pair(data, split, file_format, doubts.append):
        pairs.append(pair)
        tables[id(table)] = table
        if "count" in table.columns and is_filled(count := cells[table.columns["count"]]):
            counts.setdefault(pair, str(count).strip())
    if not pairs:
        raise MaskDecError(f"{_name(data)} holds no pairs")
    for doubt in doubts:  # only now, so that a fault gets one message
        warnings.warn(doubt, MaskDecWarning, stacklevel=3)
    return Reading(pairs, "; ".join(dict.fromkeys(map(_layout, tables.values()))), phones_side(table), counts)


def phones_side(table: Table) -> str | None:
    return next((role for role in Pair._fields if table.columns[role] == table.phones_column), None)


def each_pair(
    data: PairData, split: str | None, file_format: FileFormat, warn: Warn, also: str | None = None
) -> Iterator[tuple[Pair, Sequence[Any], Table]]:
    """The pairs as they are read, each with its row and its table. A column named `also` gets that role."""
    with _naming(_name(data)):
        is_file = _is_file(data)
        if is_file and split is not None:
            raise MaskDecError(f"a file has no split {split!r}; only a datasets folder or a Hub dataset has splits")
        for part in [Path(data)] if is_file else pick_split(splits_of(data), split):
            name = part.name if isinstance(part, Path) and not is_file else ""

            def doubt(message: str, name: str = name) -> None:
                warn(": ".join(filter(None, [_name(data), name, message])))

            with _naming(name):
                table = read_table(part, file_format, doubt) if isinstance(part, Path) else dataset_table(part)
                if head := table.peek(SAMPLED_LINES):
                    table.columns = choose_columns(table, head, file_format)
                    table.columns |= {name: index for index, name in enumerate(table.names or ()) if name == also}
                    yield from _pairs_of(table, file_format, doubt)


def split_names(data: PairData) -> list[str]:
    """The splits of a folder, a Hub dataset or a DatasetDict. A file or a single Dataset has none."""
    with _naming(_name(data)):
        return [] if _is_file(data) else [name for name in splits_of(data) if name is not None]


def _name(data: PairData) -> str:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else f"the {type(data).__name__}"


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (MaskDecError, OSError, ImportError) as error:  # an export runs without `datasets`
        kind = type(error) if isinstance(error, MaskDecError) else MaskDecError
        raise kind(": ".join(filter(None, [name, getattr(error, "strerror", None) or str(error)]))) from None


def _is_file(data: PairData) -> bool:
    if not isinstance(data, str | os.PathLike) or is_hub_id(data):
        return False
    Path(data).stat()  # raises if there is nothing by that name
    return not Path(data).is_dir()


def _layout(table: Table) -> str:
    header = "" if table.keyed else f"header on line {table.header_line}, " if table.names else "no header, "
    return f"{table.kind}, {header}{table.roles()}"


def _pairs_of(table: Table, file_format: FileFormat, warn: Warn) -> Iterator[tuple[Pair, Sequence[Any], Table]]:
    columns, head = table.columns, table.peek(SAMPLED_LINES)
    source_at, target_at = columns["source"], columns["target"]
    is_transcribed = file_format.format != "table" and mostly(
        TRANSCRIPTIONS.fullmatch(str(cells[target_at]).strip()) and "/" not in str(cells[source_at])
        for _, cells in head
        if len(cells) > max(source_at, target_at)
    )
    table.phones_column = target_at if is_transcribed else table.phones_column
    rows = even_rows(table)
    left_out: dict[int, int] = {}  # each other column that has text, and the line where it first does
    for number, cells in (
        rows if table.keyed or file_format.header is False else without_later_headers(table, rows, warn)
    ):
        source, target = cells[source_at], cells[target_at]
        if not (isinstance(source, str) and isinstance(target, str) and source.strip() and target.strip()):
            if not any(map(is_filled, cells)):
                continue
            raise MaskDecError(
                f"{table.unit} {number} needs text for both source and target, but has {shown(source)} in "
                f"{table.label(source_at)} and {shown(target)} in {table.label(target_at)}; "
                f"correct the row, or give {CHOOSE}"
            )
        tags = "\t" + _tags(table, number, cells[columns["feature"]]) if "feature" in columns else ""
        for index, cell in enumerate(cells if len(cells) > len(columns) + len(left_out) else ()):
            if is_filled(cell) and index not in columns.values():
                left_out.setdefault(index, number)
        for answer in transcribed_phones(target) if is_transcribed else (target.strip(),):
            yield Pair(source.strip() + tags, answer), cells, table
    if left_out and None in (file_format.source_column, file_format.target_column):
        labels = [
            table.label(index) + (f" from {table.unit} {number} on" if number > head[0][0] else "")
            for index, number in sorted(left_out.items())
        ]
        warn(
            f"read {table.roles()}, and left out {', '.join(labels)}; "
            f"give --data.feature_column for a column of tags, or {CHOOSE} to choose the pair"
        )


def _tags(table: Table, number: int, cell: object) -> str:
    if cell is None or (isinstance(cell, str) and "\t" not in cell):
        return (cell or "").strip()
    raise MaskDecError(f"{table.unit} {number} needs its tags as text without a tab, like V;PST, but has {shown(cell)}")
