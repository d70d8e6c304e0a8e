"""Reads what the `datasets` library holds: an object, a saved folder, a Parquet file or a dataset on the Hub.

`datasets` is imported where it is used, since it takes a second that a plain file does not need.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from maskdec_io.suffixes import DATA_SUFFIXES, TEXT_SUFFIXES, format_suffix
from maskdec_io.table import Table
from modeling_maskdec.errors import MaskDecError

DEFAULT_SPLIT = "test"


def is_hub_id(data: object) -> bool:
    """Whether this is `owner/name`, and cannot be a slip in the name of a local file."""
    if not isinstance(data, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", data, re.ASCII):
        return False
    return not Path(data).parent.exists() and not data.lower().endswith(DATA_SUFFIXES)


def local_splits(data: Any) -> dict[str | None, Any]:
    """The datasets in a folder or an object, by split. A single dataset stands under None."""
    import datasets

    if isinstance(data, str | Path):
        try:
            data = datasets.load_from_disk(str(Path(data).resolve()))
        except (OSError, ValueError, KeyError) as error:
            raise MaskDecError(f"this folder does not hold a dataset written by save_to_disk ({error})") from None
    if isinstance(data, datasets.DatasetDict):
        return {str(name): rows for name, rows in data.items()}
    if isinstance(data, datasets.Dataset):
        return {None: data}
    raise MaskDecError("pairs come from a path, a Hub dataset's id, a datasets.Dataset or a datasets.DatasetDict")


def pick_split(names: Iterable[str | None], split: str | None) -> str | None:
    names = list(names)
    if names == [None]:
        if split is not None:
            raise MaskDecError(f"there is no split {split!r}; this holds a single dataset")
        return None
    split = split or DEFAULT_SPLIT
    if split not in names:
        raise MaskDecError(f"there is no split {split!r}, only {', '.join(map(str, names))}")
    return split


def hub_splits(name: str) -> list[str]:
    return list(_open_hub_dataset(name)[1])


def hub_parts(name: str, split: str | None) -> list[Any]:
    """One split, as a dataset or as downloaded text files.

    Text files go to our own reader, since `datasets` would turn 007 into 7 and null into a missing value.
    Other kinds are refused, since some of its loaders unpickle.
    """
    from huggingface_hub import HfFileSystem, hf_hub_download

    builder, files = _open_hub_dataset(name)
    split = str(pick_split(files, split))
    if builder.name in ("parquet", "arrow"):
        with _hub_errors():
            builder.download_and_prepare()
            return [builder.as_dataset(split)]
    for url in files[split]:
        if format_suffix(url) not in TEXT_SUFFIXES:
            raise MaskDecError(f"{Path(url).name} is not Parquet, Arrow, TSV, CSV or JSON")
    with _hub_errors():
        places: list[Any] = [HfFileSystem().resolve_path(url) for url in files[split]]
        return [
            Path(hf_hub_download(name, place.path_in_repo, repo_type="dataset", revision=place.revision))
            for place in places
        ]


def dataset_table(dataset: Any, kind: str = "dataset") -> Table:
    names = list(dataset.column_names)

    def records() -> Iterator[Sequence[Any]]:
        for batch in dataset.with_format("arrow").iter(batch_size=10_000):  # as Arrow, so no image or sound is decoded
            columns = [_as_text(batch[name].to_pylist(), dataset.features[name]) for name in names]
            yield from zip(*columns, strict=True)

    return Table(kind, enumerate(records(), 1), names, keyed=True, unit="row")


def parquet_table(path: Path) -> Table:
    import datasets
    import pyarrow.parquet

    with path.open("rb") as file:
        try:
            dataset = datasets.Dataset(pyarrow.parquet.read_table(file), fingerprint="parquet")  # so nothing is hashed
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise MaskDecError(f"this is not a whole Parquet file ({error})") from None
    return dataset_table(dataset, "Parquet")


def _as_text(cells: list[Any], feature: Any) -> list[Any]:
    """A class stands for its name, and any other integer for its digits."""
    import datasets

    if isinstance(feature, datasets.ClassLabel):
        return list(map(dict(enumerate(feature.names)).get, cells))  # -1 marks a row without a class
    return [str(cell) if type(cell) is int else cell for cell in cells]


def _open_hub_dataset(name: str) -> tuple[Any, dict[str, list[str]]]:
    """The dataset's builder, and the addresses of each split's files."""
    import datasets

    with _hub_errors():
        builder = datasets.load_dataset_builder(name)
        return builder, {str(split): urls for split, urls in builder.config.data_files.items()}


@contextmanager
def _hub_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the libraries' own errors, and those of the HTTP client under them
        cause = " ".join(str(error).split())
        raise MaskDecError(
            f"there is no such file, and no such dataset could be read from the Hub ({cause})"
        ) from error
