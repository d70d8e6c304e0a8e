"""Reads JSON Lines, a JSON array of records or rows, and a JSON object of sources and their targets."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from maskdec_io.file_format import FileFormat
from maskdec_io.headers import split_header
from maskdec_io.lines import Lines, filled_lines, first_lines, title_hint
from maskdec_io.names import folded, is_header
from maskdec_io.table import Row, Table, Warn, shown
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.words import mostly

# Numbers stay as they were typed. An object is a tuple of its items, so that a key can be seen to come twice.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=tuple)
Record = tuple[tuple[str, Any], ...]

JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
MOST_COLUMNS = 12  # an object with more keys is a dictionary, even if `word` and `form` are among them


def looks_like_json(lines: Lines, suffix: str) -> bool:
    if suffix in (".tsv", ".csv"):
        return False
    sample = first_lines(lines)
    is_indented = sample[0].strip() in ("{", "[") and "".join(sample[:3]).lstrip("[{ \t").startswith('"')
    return is_indented or mostly(map(JSON_START.match, sample))


def json_table(lines: Lines, suffix: str, file_format: FileFormat, warn: Warn) -> Table:
    first, *others = first_lines(lines)
    if not first.lstrip().startswith(("{", "[")) or (others and _record_or_none(first, 1) is not None):
        return _records_table("JSON Lines", "line", _line_records(lines))
    document = _document(lines)
    if isinstance(document, tuple):  # rows can stand under one key, beside notes about them
        tables = {key: value for key, value in document if isinstance(value, list) and _are_rows(value)}
        if len(tables) > 1:
            raise MaskDecError(f"it has rows under several keys: {shown(list(tables))}; save each in a file of its own")
        document = next(iter(tables.values()), document)
    if isinstance(document, list) and len(document) == 1 and _is_dictionary(document[0]):  # as in ipa-dict
        (document,) = document
    if isinstance(document, list):
        return _array_table(document, file_format, warn)
    keys = [key for key, _ in document]
    named = file_format.chosen_names() or (len(keys) <= MOST_COLUMNS and is_header(keys))
    if file_format.header or (file_format.header is None and named):
        return _records_table("JSON Lines", "line", [(next(filled_lines(lines))[0], document)])
    if suffix != ".json" and not others and len(keys) <= MOST_COLUMNS:
        warn("the keys of the only object were read as sources; give --data.header true if they name columns")
    return Table("JSON object", enumerate(document, 1), ["key", "value"], keyed=True, unit="entry")


def _are_rows(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], list | tuple)


def _is_dictionary(item: object) -> bool:
    return isinstance(item, tuple) and len(item) > MOST_COLUMNS


def _array_table(items: list[Any], file_format: FileFormat, warn: Warn) -> Table:
    if all(isinstance(item, list) and all(isinstance(cell, str) for cell in item) for item in items):
        rows = ((number, cells) for number, cells in enumerate(items, 1) if cells)
        return split_header(Table("JSON array", rows), file_format, warn)
    for number, item in enumerate(items, 1):
        if not isinstance(item, tuple):
            raise MaskDecError(
                f'item {number} of the array should look like {{"source": "a", "target": "b"}}, but is {shown(item)}'
            )
    return _records_table("JSON array", "item", enumerate(items, 1))


def _records_table(kind: str, unit: str, records: Iterable[tuple[int, Record]]) -> Table:
    """The first record's keys are the columns. Later records are matched to them by name, and can add more."""
    names: list[str] = []
    places: dict[str, int] = {}
    places_as_typed: dict[str, int] = {}

    def place(key: str) -> int:
        if key not in places_as_typed:
            places_as_typed[key] = places.setdefault(folded(key), len(names))
            if len(places) > len(names):
                names.append(key)
        return places_as_typed[key]

    def rows() -> Iterator[Row]:
        for number, record in records:
            values = {place(key): value for key, value in record}
            if len(values) < len(record):
                raise MaskDecError(f"{unit} {number} has a key twice: {shown([key for key, _ in record])}; rename one")
            yield number, [values.get(index) for index in range(len(names))]

    return Table(kind, rows(), names, keyed=True, unit=unit)


def _line_records(lines: Lines) -> Iterator[tuple[int, Record]]:
    for number, line in filled_lines(lines):
        record = _record_or_none(line, number)
        if record is None:
            hint = "" if line.lstrip().startswith(("{", "[")) else title_hint(lines, number)
            raise MaskDecError(
                f"line {number} is not one whole JSON object, as JSON Lines needs: {shown(line)}; "
                f'write each pair on its own line, like {{"source": "a", "target": "b"}}{hint}'
            )
        yield number, record


def _record_or_none(line: str, number: int) -> Record | None:
    try:
        value = _decode(line.strip(), f"line {number}")
    except (json.JSONDecodeError, RecursionError):
        return None
    return value if isinstance(value, tuple) else None


def _document(lines: Lines) -> Any:
    try:
        return _decode("\n".join(line.strip() for line in lines), "the file")
    except json.JSONDecodeError as error:
        raise MaskDecError(f"line {error.lineno} is not valid JSON ({error.msg}); correct it") from None
    except RecursionError:
        raise MaskDecError("its brackets are nested too deeply to be pairs") from None


def _decode(text: str, place: str) -> Any:
    value = DECODER.decode(text)
    if ESCAPED_SURROGATE.search(text):
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise MaskDecError(f"{place} has a \\u escape that is half of a character; correct it") from None
    return value
