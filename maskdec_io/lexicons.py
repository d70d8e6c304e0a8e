"""Tells a pronunciation lexicon from a table. `parse_lexicon` reads it; that travels with a model, for lookup."""

import re

from maskdec_io.file_format import FileFormat
from maskdec_io.lines import Lines, first_lines
from maskdec_io.names import is_header
from maskdec_io.table import Table, Warn, shown
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.words import NUMBER, are_phones, mostly, parse_lexicon, without_comment

# A word and what follows it, with none of the marks of CSV or equations. A word can start with one: `,COMMA`.
ENTRY = re.compile(r'\S[^\s,;=|]*\s[^,;=]*[^,;="]')
WORD = re.compile(r"[A-Za-z][a-z]{3,}[,:]?")
# Numbers between the word and the tab before its phones.
WEIGHTS = re.compile(rf"^(\S+)(?:[ \t]+(?:{NUMBER.pattern})){{1,4}} *\t(?=\s*\S)", re.IGNORECASE)
TRANSCRIPTIONS = re.compile(r"/[^/]+/(?:, */[^/]+/)*")  # as ipa-dict writes them
# A contour of tones, a stress mark, or a letter with its accents, its modifiers and what a tie bar joins to it.
PHONE = re.compile(r"[˥-˩]+|[ˈˌ]|\S(?:[\u035c\u0361]\S|[\u0300-\u036f\u02b0-\u02c7\u02d0-\u02e4\u1d2c-\u1dbfⁿ])*")


def lexicon_table(lines: Lines) -> Table:
    rows = ((one.line, [one.word, one.phones, one.weight]) for one in parse_lexicon(lines))
    return Table("lexicon", rows, phones_column=1)


def transcribed_phones(cell: str) -> list[str]:
    """`/ɹɛd/, /ɹid/` gives `ɹ ɛ d` and `ɹ i d`."""
    return [" ".join(PHONE.findall(one)) for one in re.findall(r"/(\s*[^/\s][^/]*)/", cell) or [cell]]


def looks_like_lexicon(lines: Lines, suffix: str, file_format: FileFormat, warn: Warn) -> bool:
    """Whether most lines have a word and then phones, and nothing says that the file is a table."""
    if file_format.format == "table" or suffix == ".csv" or mostly(line[0] == "\t" for line in first_lines(lines)):
        return False
    sample = first_lines(map(without_comment, lines))
    phones = list(filter(None, map(_phones, sample)))
    if 2 * len(phones) <= len(sample) or not are_phones(phones):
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


def _is_tabbed_lexicon(lines: Lines, suffix: str, file_format: FileFormat, warn: Warn) -> bool:
    """Lines with tabs are TSV too. Options, a header, the suffix or even columns can say that they are meant so."""
    sample = first_lines(line for line in lines if without_comment(line))
    if file_format.chosen_columns() or file_format.header or ("\t" in sample[0] and _has_words_for_phones(sample[0])):
        return False
    rows = [WEIGHTS.sub(r"\1\t", line.strip()).split("\t") for line in sample]
    further_cells = [cell for row in rows for cell in row[2:] if cell]
    if not further_cells:
        has_phrases = mostly(" " in row[0].strip() for row in rows if len(row) > 1)
        return any(map(WEIGHTS.search, sample)) or (suffix != ".tsv" and not has_phrases)
    is_even = len({line.strip().count("\t") for line in sample if "\t" in line.strip()}) == 1
    follow_phones = mostly(len(row) > 2 and " " in row[1].strip() for row in rows)
    are_notes = suffix == ".tsv" or follow_phones or any(map(WORD.fullmatch, further_cells))
    if is_even or (are_notes and not mostly(" " in cell for cell in further_cells)):
        return False
    warn("lines have unequal numbers of tabs, so all that follows a word was read as its phones; give --data.format")
    return True


def _has_words_for_phones(line: str) -> bool:
    """As in `My word list`, but not in Kaldi's `<UNK> SPOKEN_NOISE`."""
    _, gap, rest = re.sub(" {2,}", "\t", line).partition("\t")
    return line[0].isalpha() and any(map(WORD.fullmatch, rest.split() if gap else line.split()[1:]))


def _phones(line: str) -> str | None:
    try:
        return next(parse_lexicon([line])).phones if ENTRY.fullmatch(line) else None
    except MaskDecError:
        return None
