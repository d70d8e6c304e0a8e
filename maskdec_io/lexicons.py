"""Tells a pronunciation lexicon from a table. `parse_lexicon` reads it; that travels with a model, for lookup."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from statistics import fmean

from maskdec_io.file_format import FileFormat
from maskdec_io.headers import MOST_TITLE_ROWS
from maskdec_io.lines import first_lines
from maskdec_io.names import is_header
from maskdec_io.table import Row, Table, Warn, mostly, shown
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.words import NUMBER, parse_lexicon, without_comment

# A word and what follows it, with none of the marks of CSV or equations. A word can start with one: `,COMMA`.
ENTRY = re.compile(r'\S[^\s,;=|]*\s[^,;=]*[^,;="]')
WORD = re.compile(r"[A-Za-z][a-z]{3,}[,:]?")
# Numbers between the word and the tab before its phones.
PROBABILITIES = re.compile(rf"^(\S+)(?:[ \t]+(?:{NUMBER.pattern})){{1,4}} *\t(?=\s*\S)", re.IGNORECASE)
MOST_LETTERS = 3  # in a phone, on average; the words of a sentence have more


def lexicon_table(lines: Sequence[str]) -> Table:
    probabilities: dict[tuple[str, str], float] = {}

    def rows() -> Iterator[Row]:
        for line, word, phones, probability in parse_lexicon(lines):
            if probability is not None:
                probabilities.setdefault((word, phones), probability)
            yield line, [word, phones]

    return Table("lexicon", rows(), has_phones=True, probabilities=probabilities)


def looks_like_lexicon(lines: Sequence[str], suffix: str, file_format: FileFormat, warn: Warn) -> bool:
    """Whether most lines have a word and then phones, and nothing says that the file is a table."""
    if file_format.format == "table" or suffix == ".csv":
        return False
    sample = first_lines(map(without_comment, lines))
    phones = list(filter(None, map(_phones, sample)))
    if 2 * len(phones) <= len(sample) or not _are_phones(phones):
        return False
    has_tabs = 2 * sum("\t" in line for line in sample) >= len(sample)
    if has_tabs and not _is_tabbed_lexicon(lines, suffix, file_format, warn):
        return False
    if file_format.header is None and _has_words_for_phones(sample[0]) and not is_header(sample[0].split()):
        number = next(number for number, line in enumerate(lines, 1) if without_comment(line))
        raise MaskDecError(
            f"line {number} does not look like a word and its phones: {shown(sample[0])}; "
            f"give --data.skip_rows {number} if it is a title, or --data.header false if it is an entry"
        )
    return True


def _is_tabbed_lexicon(lines: Sequence[str], suffix: str, file_format: FileFormat, warn: Warn) -> bool:
    """Lines with tabs are TSV too. Options, a header, the suffix or even columns can say that they are meant so."""
    sample = first_lines(line for line in lines if without_comment(line))
    top_rows = [line.split("\t") for line in first_lines(lines)[:MOST_TITLE_ROWS]]
    has_header = any(map(is_header, top_rows)) or ("\t" in sample[0] and _has_words_for_phones(sample[0]))
    if file_format.chosen_columns() or file_format.header or has_header:
        return False
    rows = [PROBABILITIES.sub(r"\1\t", line.strip()).split("\t") for line in sample]
    further_cells = [cell for row in rows for cell in row[2:] if cell]
    if not further_cells:
        has_probabilities = any(map(PROBABILITIES.search, sample))
        has_phrases = mostly(" " in row[0].strip() for row in rows if len(row) > 1)
        return has_probabilities or (suffix != ".tsv" and not has_phrases)
    is_even = len({line.count("\t") for line in sample if "\t" in line}) == 1
    if is_even or (suffix == ".tsv" and not mostly(" " in cell for cell in further_cells)):
        return False
    warn(
        "the lines have unequal numbers of tabs, so all that follows a word was read as its phones; give --data.format"
    )
    return True


def _has_words_for_phones(line: str) -> bool:
    """As in `My word list`, but not in Kaldi's `<UNK> SPOKEN_NOISE`."""
    return line[0].isalpha() and any(map(WORD.fullmatch, line.split()[1:]))


def _phones(line: str) -> str | None:
    try:
        return next(parse_lexicon([line])).phones if ENTRY.fullmatch(line) else None
    except MaskDecError:
        return None


def _are_phones(targets: Sequence[str]) -> bool:
    """Whether half of these have several symbols, and the symbols are short. Accents and marks do not count."""
    spaced = sum(" " in target for target in targets)
    symbols = " ".join(targets).split()
    letters = [sum(unicodedata.category(one) in ("Ll", "Lu", "Lo") for one in symbol) for symbol in symbols]
    return 2 * spaced >= len(targets) and 0 < fmean(letters) <= MOST_LETTERS
