"""Reads what the `datasets` library holds: an object, a folder, a Parquet or Arrow file, or a dataset on the Hub.

`datasets` is imported where it is used, since it takes a second that a plain file does not need.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from maskdec_io.file_format import DATA_SUFFIXES, READ_SUFFIXES, format_suffix
from maskdec_io.hub import HUB_NAME, explain, retrying
from maskdec_io.table import Table
from modeling_maskdec.errors import MaskDecError

Splits = dict[str | None, Iterable[Any]]  # the datasets or files of each split; a single dataset stands under None


def is_hub_id(data: object) -> bool:
    """Whether this is `owner/name`, and cannot be a slip in the name of a local file."""
    name = HUB_NAME.fullmatch(data) if isinstance(data, str) else None
    return (
        name is not None and not Path(name["repo"]).parent.exists() and not name["repo"].lower().endswith(DATA_SUFFIXES)
    )


def splits_of(data: Any) -> Splits:
    """Files go to our own reader, since `datasets` would turn 007 into 7 and null into a missing value."""
    import datasets

    if is_hub_id(data) and (name := HUB_NAME.fullmatch(data)):
        with _hub_errors(name["repo"]):
            repo, configuration, revision = name.groups()
            builder = retrying(lambda: datasets.load_dataset_builder(repo, configuration, revision=revision))
        return {str(split): _downloads(repo, urls) for split, urls in builder.config.data_files.items()}
    if isinstance(data, str | Path):
        folder = Path(data).resolve()
        try:
            if not any((folder / name).exists() for name in ("state.json", "dataset_dict.json")):
                files = datasets.load_dataset_builder(str(folder)).config.data_files
                return {str(split): map(Path, names) for split, names in files.items()}
            data = datasets.load_from_disk(str(folder))
        except (OSError, ValueError, KeyError) as error:
            raise MaskDecError(f"this folder does not hold a dataset ({error})") from None
    if isinstance(data, datasets.DatasetDict):
        return {str(split): [rows] for split, rows in data.items()}
    if isinstance(data, datasets.Dataset):
        return {None: [data]}
    raise MaskDecError("pairs come from a path, a Hub dataset's id, a datasets.Dataset or a datasets.DatasetDict")


def pick_split(splits: Splits, split: str | None) -> Iterable[Any]:
    if None in splits and split is not None:
        raise MaskDecError(f"there is no split {split!r}; this holds a single dataset")
    if None not in splits and (split := split or "test") not in splits:
        raise MaskDecError(f"there is no split {split!r}, only {', '.join(map(str, splits))}")
    return splits[split]


def dataset_table(dataset: Any) -> Table:
    batches = dataset.with_format("arrow").iter(batch_size=10_000)  # as Arrow, so no image or sound is decoded
    return _table("dataset", dataset.features, batches)


def arrow_table(path: Path) -> Table:
    import datasets
    import pyarrow.parquet

    kind = format_suffix(path)[1:].title()
    try:
        if kind == "Arrow":
            return dataset_table(datasets.Dataset.from_file(str(path)))
        file = pyarrow.parquet.ParquetFile(pyarrow.OSFile(str(path)))
        return _table(kind, datasets.Features.from_arrow_schema(file.schema_arrow), file.iter_batches(10_000))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise MaskDecError(f"this is not a whole {kind} file ({error})") from None


def _table(kind: str, features: Any, batches: Iterable[Any]) -> Table:
    def records() -> Iterator[Sequence[Any]]:
        for batch in batches:
            yield from zip(*(_as_text(batch[name].to_pylist(), features[name]) for name in features), strict=True)

    return Table(kind, enumerate(records(), 1), list(features), keyed=True, unit="row")


def _as_text(cells: list[Any], feature: Any) -> list[Any]:
    """A class stands for its name, and any other integer for its digits."""
    if hasattr(feature, "int2str"):
        return list(map(dict(enumerate(feature.names)).get, cells))  # -1 marks a row without a class
    return [str(cell) if type(cell) is int else cell for cell in cells]


def _downloads(repo: str, urls: list[str]) -> Iterator[Path]:
    """Each file is fetched only when its turn comes."""
    from huggingface_hub import HfFileSystem, hf_hub_download

    for url in urls:
        if format_suffix(url) not in READ_SUFFIXES:
            raise MaskDecError(f"{Path(url).name} is not Parquet, Arrow, TSV, CSV or JSON")
        with _hub_errors(repo):
            place: Any = HfFileSystem().resolve_path(url)
            file = hf_hub_download(place.repo_id, place.path_in_repo, repo_type="dataset", revision=place.revision)
        yield Path(file)


@contextmanager
def _hub_errors(repo: str) -> Iterator[None]:
    from datasets.exceptions import DatasetNotFoundError

    try:
        yield
    except DatasetNotFoundError as error:  # it says whether the dataset is gated, missing, or lacks the revision
        raise MaskDecError(f"there is no such file. {error}") from None
    except Exception as error:  # the libraries' own errors, and those of the HTTP client under them
        if isinstance(error, ValueError) and "config" in (first := str(error).split("\nExample")[0]).lower():
            raise MaskDecError(f"name a configuration, as in {repo}:NAME ({' '.join(first.split())})") from None
        raise MaskDecError(f"there is no such file, and {explain(error)}") from error
