"""Tells a pronunciation lexicon from a table. `parse_lexicon` reads it; that travels with a model, for lookup."""

import re
import unicodedata
from collections.abc import Sequence
from statistics import fmean

from maskdec_data.file_format import FileFormat
from maskdec_data.lines import first_lines
from maskdec_data.names import is_header
from maskdec_data.table import Table, Warn, mostly, shown
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.lexicon import Entry, parse_lexicon, without_comment

# A word and what follows it, with none of the marks of CSV or equations. A word can start with one: `,COMMA`.
ENTRY = re.compile(r'\S[^\s,;=|]*\s[^,;=]*[^,;="]')
WORD = re.compile(r"[A-Za-z][a-z]+[,:]?")
MOST_LETTERS = 3  # in a phone, on average; the words of a sentence have more


def lexicon_table(lines: Sequence[str]) -> Table:
    rows = ((entry.line, [entry.word, entry.phones]) for entry in parse_lexicon(lines))
    return Table("lexicon", rows, has_phones=True)


def looks_like_lexicon(lines: Sequence[str], suffix: str, file_format: FileFormat, warn: Warn) -> bool:
    """Whether most lines have a word and then phones, and nothing says that the file is a table."""
    if file_format.format == "table" or suffix == ".csv":
        return False
    sample = first_lines(map(without_comment, lines))
    entries = {line: entry for line in sample if (entry := _entry_or_none(line))}
    if not mostly(line in entries for line in sample) or not _are_phones([one.phones for one in entries.values()]):
        return False
    has_tabs = mostly("\t" in line for line in sample[1:] or sample)
    if has_tabs and not _is_tabbed_lexicon(lines, list(entries), suffix, file_format, warn):
        return False
    if file_format.header is None and _is_title(sample[0]):
        number = next(number for number, line in enumerate(lines, 1) if without_comment(line))
        raise MaskDecError(
            f"line {number} does not look like a word and its phones: {shown(sample[0])}; "
            f"give --data.skip_rows {number} if it is a title, or --data.header false if it is an entry"
        )
    return True


def _is_title(line: str) -> bool:
    """Words in place of phones, as in `My word list`. Kaldi's `<UNK> SPOKEN_NOISE` and a header are no titles."""
    fields = line.split()
    has_words = any(WORD.fullmatch(field) and len(field) > MOST_LETTERS for field in fields[1:])
    return line[0].isalpha() and "\t" not in line and has_words and not is_header(fields)


def _is_tabbed_lexicon(
    lines: Sequence[str], entries: list[str], suffix: str, file_format: FileFormat, warn: Warn
) -> bool:
    """Lines with tabs are TSV too. Options, a header, the suffix or even columns can say that they are meant so."""
    rows = [line.split("\t") for line in first_lines(lines)]
    if file_format.chosen_columns() or file_format.header or any(map(is_header, rows[:10])):
        return False
    if any(entry.probability is not None for entry in _parsed(entries)):
        return True
    further_cells = [cell for line in entries for cell in line.split("\t")[2:] if cell]
    if not further_cells:
        return suffix != ".tsv" and not mostly(" " in line.partition("\t")[0].strip() for line in entries)
    is_even = len({len(row) for row in rows}) == 1
    if is_even or (suffix == ".tsv" and not mostly(" " in cell for cell in further_cells)):
        return False
    warn(
        "the lines have unequal numbers of tabs, so all that follows a word was read as its phones; give --data.format"
    )
    return True


def _entry_or_none(line: str) -> Entry | None:
    return next(iter(_parsed([line])), None) if ENTRY.fullmatch(line) else None


def _parsed(lines: Sequence[str]) -> list[Entry]:
    try:
        return list(parse_lexicon(lines))
    except MaskDecError:
        return []


def _are_phones(targets: Sequence[str]) -> bool:
    """Whether half of these have several symbols, and the symbols are short. Accents and marks do not count."""
    spaced = sum(" " in target for target in targets)
    symbols = " ".join(targets).split()
    letters = [sum(unicodedata.category(one) in ("Ll", "Lu", "Lo") for one in symbol) for symbol in symbols]
    return 2 * spaced >= len(targets) and 0 < fmean(letters) <= MOST_LETTERS
