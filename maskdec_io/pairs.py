"""Reads source and target pairs from a file or a dataset, keeping every cell as it was typed."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from maskdec_io.columns import CHOOSE, choose_columns, column_label
from maskdec_io.dataset_tables import dataset_table, hub_parts, hub_splits, is_hub_id, local_splits, pick_split
from maskdec_io.file_format import FileFormat
from maskdec_io.files import read_table
from maskdec_io.headers import COMPARED_ROWS, without_later_headers
from maskdec_io.rows import even_rows, filled_out_rows
from maskdec_io.table import Table, Warn, is_filled, shown
from modeling_maskdec.errors import MaskDecError, MaskDecWarning

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

PairData: TypeAlias = "str | os.PathLike[str] | Dataset | DatasetDict"
DEFAULT_FORMAT = FileFormat()


class Pair(NamedTuple):
    source: str  # with a feature column: the source cell, a tab and the tags
    target: str


class Reading(NamedTuple):
    pairs: list[Pair]
    layout: str  # a line that says how they were read
    phones: str | None  # for a lexicon, the side that holds symbols between spaces: "source" or "target"
    probabilities: dict[tuple[str, str], float]  # of the pairs to which a lexicon gives one


def read_pairs(data: PairData, split: str | None = None, file_format: FileFormat = DEFAULT_FORMAT) -> list[Pair]:
    """Read a file of pairs, a lexicon, a `datasets` folder or object, or a Hub dataset by its id.

    `split` picks among several splits; by default, `test`.
    """
    return read_and_describe(data, split, file_format).pairs


def read_and_describe(data: PairData, split: str | None, file_format: FileFormat) -> Reading:
    pairs: list[Pair] = []
    probabilities: dict[tuple[str, str], float] = {}
    layouts, doubts, phones = [], [], None
    with _naming(data):
        for part in _parts(data, split):
            prefix = f"{part.name}: " if isinstance(part, Path) and is_hub_id(data) else ""
            found: list[str] = []
            try:
                table = read_table(part, file_format, found.append) if isinstance(part, Path) else dataset_table(part)
                layouts.append(_collect(table, file_format, pairs, found.append))
            except MaskDecError as error:
                raise MaskDecError(f"{prefix}{error}") from None
            if table.has_phones:
                columns = file_format.chosen_columns()
                phones = "source" if columns.get("source") == 2 or columns.get("target") == 1 else "target"
            probabilities |= table.probabilities
            doubts += [prefix + doubt for doubt in found]
    if not pairs:
        raise MaskDecError(f"{_name(data)} holds no pairs")
    for doubt in doubts:  # only now, so that a fault gets one message
        warnings.warn(f"{_name(data)}: {doubt}", MaskDecWarning, stacklevel=3)
    return Reading(pairs, "; ".join(dict.fromkeys(filter(None, layouts))), phones, probabilities)


def split_names(data: PairData) -> list[str]:
    """The splits of a folder, a Hub dataset or a DatasetDict. A file or a single Dataset has none."""
    with _naming(data):
        if is_hub_id(data):
            return hub_splits(str(data))
        return [] if _is_file(data) else [name for name in local_splits(data) if name is not None]


def _name(data: PairData) -> str:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else f"the {type(data).__name__}"


@contextmanager
def _naming(data: PairData) -> Iterator[None]:
    try:
        yield
    except MaskDecError as error:
        raise MaskDecError(f"{_name(data)}: {error}") from None
    except OSError as error:
        raise MaskDecError(f"{_name(data)}: {error.strerror or error}") from None


def _is_file(data: PairData) -> bool:
    if not isinstance(data, str | os.PathLike):
        return False
    Path(data).stat()  # raises if there is nothing by that name
    return not Path(data).is_dir()


def _parts(data: PairData, split: str | None) -> list[Any]:
    """The files or the dataset that make up the split."""
    if is_hub_id(data):
        return hub_parts(str(data), split)
    if _is_file(data):
        if split is not None:
            raise MaskDecError(f"a file has no split {split!r}; only a datasets folder or a Hub dataset has splits")
        return [Path(data)]
    splits = local_splits(data)
    return [splits[pick_split(splits, split)]]


def _collect(table: Table, file_format: FileFormat, pairs: list[Pair], warn: Warn) -> str:
    """Add the table's pairs to `pairs`, and say which columns they came from."""
    head = table.peek(COMPARED_ROWS)
    if not head:
        return ""
    columns = choose_columns(table, head, file_format, warn)
    needed = max(columns.values()) + 1
    rows = filled_out_rows(table, needed) if table.keyed else even_rows(table, needed)
    if not table.keyed and file_format.header is not False:
        rows = without_later_headers(table, rows, warn)

    padded = []
    left_out: dict[int, int] = {}  # each other column that has text, and the line where it first does
    for number, cells in rows:
        if not any(map(is_filled, cells)):
            continue
        source, target = _source_and_target(table, number, cells, columns)
        if source != source.strip() or target != target.strip():
            padded.append(number)
        if "feature" in columns:
            source += "\t" + _tags(table, number, cells[columns["feature"]])
        if len(cells) > len(columns) + len(left_out):
            for index, cell in enumerate(cells):
                if is_filled(cell) and index not in columns.values():
                    left_out.setdefault(index, number)
        pairs.append(Pair(source, target))

    roles = [role for role in ("source", "target", "feature") if role in columns]
    layout = ", ".join(f"{role} from {column_label(table, columns[role])}" for role in roles)
    if left_out and None in (file_format.source_column, file_format.target_column):
        labels = [
            column_label(table, index) + (f" from {table.unit} {number} on" if number > head[0][0] else "")
            for index, number in sorted(left_out.items())
        ]
        warn(
            f"read {layout}, and left out {', '.join(labels)}; "
            f"give --data.feature_column for a column of tags, or {CHOOSE} to choose the pair"
        )
    if padded:
        warn(f"spaces at the start or end of a cell were kept, on {table.places(padded)}; remove stray ones")
    if table.keyed:
        return f"{table.kind}, {layout}"
    header = f"header on line {table.header_line}" if table.names else "no header"
    return f"{table.kind}, {header}, {layout}"


def _source_and_target(table: Table, number: int, cells: Sequence[Any], columns: dict[str, int]) -> tuple[str, str]:
    source, target = cells[columns["source"]], cells[columns["target"]]
    if isinstance(source, str) and isinstance(target, str) and source.strip() and target.strip():
        return source, target
    raise MaskDecError(
        f"{table.unit} {number} needs text for both source and target, but has {shown(source)} in "
        f"{column_label(table, columns['source'])} and {shown(target)} in {column_label(table, columns['target'])}; "
        f"correct the row, or give {CHOOSE}"
    )


def _tags(table: Table, number: int, cell: object) -> str:
    if cell is None:
        return ""
    if isinstance(cell, str) and "\t" not in cell:
        return cell
    raise MaskDecError(f"{table.unit} {number} needs its tags as text without a tab, like V;PST, but has {shown(cell)}")
