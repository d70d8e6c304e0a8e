import bz2
import csv
import gzip
import json
import lzma
import re
import socket
import tracemalloc
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maskdec.data.pairs import FileFormat, read_pairs
from modeling_maskdec.errors import MaskDecError, MaskDecWarning

pytestmark = pytest.mark.filterwarnings("error::modeling_maskdec.errors.MaskDecWarning")

SUMS = [("0+10", "10"), ("7-9", "-2")]


def read(folder, name, content, **options):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_pairs(path, file_format=FileFormat(**options))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "0+10=10\n7-9=-2\n"),
        ("a.txt", "\ufeff0+10 = 10 \r\n\r\n7-9= -2"),
        ("a.txt", "0+10\t10\r7-9\t-2\r"),
        ("a.txt", "source,target\n0+10,10\n7-9,-2\n"),
        ("a.txt", '{"source": "0+10", "target": "10"}\n{"source": "7-9", "target": "-2"}\n'),
        ("a.tsv", "\ufeffSource\t TARGET\r\n0+10\t10\r\n\t\r\n7-9\t-2\t\r\n"),
        ("a.tsv", '"source"\t"target"\n"0+10"\t10\n"7-9"\t-2\n'),
        ("a.CSV", '"0+10","10"\n,\n7-9,-2\n'),
        ("a.csv", 'source, target\n0+10, "10"\n7-9, -2\n'),
        ("a.csv", "source;target\n0+10;10\n7-9;-2\n"),
        ("a.csv", "\ufeffsep=|\r\n0+10|10\r\n7-9|-2\r\n"),
        ("a.csv", "0+10\t10\n7-9\t-2\n"),
        ("a.csv", ",,\n,0+10,10,\n,7-9,-2,\n"),
        ("a.csv", "target,source,note\n10,0+10,\n-2,7-9,\n"),
        ("a.tsv", 'source\ttarget\n"0+10"\t"10"\n"7-9"\t"-2"\n'),
        ("a.tsv", "\ufeff0+10\t10\n\ufeff7-9\t-2\n"),
        ("a.jsonl", '{"sum": "0+10", "total": "10"}\n{"Total": "-2", "sum": "7-9"}'),
        ("a.jsonl", '{"answer": "10", "question": "0+10"}\n{"answer": "-2", "question": "7-9"}'),
        ("a.jsonl", '{"source": "0+10", "target": 10}\n\n{"Target": -2, "Source": "7-9"}'),
        ("a.json", '{"0+10": "10", "7-9": -2}'),
        ("a.txt", json.dumps(dict(SUMS), indent=2)),
        ("a.json", '[{"source": "0+10", "target": 10}, {"target": -2, "source": "7-9"}]'),
        ("a.txt", json.dumps([{"sum": source, "total": target} for source, target in SUMS], indent=2)),
        ("a.json", json.dumps([("source", "target"), *SUMS])),
        ("a.csv", "0+10=10\n7-9=-2\n"),
        ("a.tsv", "0+10;10\n7-9;-2\n"),
        ("a.txt", "0+10|10\n7-9|-2\n"),
        ("a.tsv", "0+10 \t 10\n 7-9\t-2 \n"),
        ("a.csv", '0+10 , "10"\n7-9,-2 \n'),
        ("a.tsv", "My sums\nsource\ttarget\n0+10\t10\n7-9\t-2\n"),
        ("a.csv", "Sums, May\n\nsource,target\n0+10,10\n7-9,-2\n"),
        ("a.csv", "Sums;\nas of May, by me;\n;\nsource;target\n0+10;10\n7-9;-2\n"),
        ("a.txt", "source\ttarget\r\n0+10\t10\r\n7-9\t-2\r\n".encode("utf-16")),
        ("a.txt", "\ufeff0+10\t10\n7-9\t-2\n".encode("utf-16-be")),
        ("a.json", json.dumps({"about": "sums", "examples": [{"input": a, "target": b} for a, b in SUMS]})),
        ("a.json", json.dumps({"by": ["me"], "rows": SUMS}, indent=2)),
        ("a.csv.gz", gzip.compress(b"0+10,10\n7-9,-2\n", mtime=0)),
        ("a.csv.bz2", bz2.compress(b"0+10,10\n7-9,-2\n")),
        ("a.csv.xz", lzma.compress(b"0+10,10\n7-9,-2\n")),
    ],
)
def test_ordinary_ways_to_save_the_same_pairs(tmp_path, name, content):
    assert read(tmp_path, name, content) == SUMS


@pytest.mark.parametrize(
    ("name", "row"),
    [("a.tsv", "{0}\t{0}"), ("a.csv", "{0},{0}"), ("a.txt", "{0}={0}")],
    ids=["tsv", "csv", "equations"],
)
def test_words_and_numbers_stay_as_typed(tmp_path, name, row):
    cells = ["null", "nan", "NA", "None", "007", "1.10", "1e5", "1234567890" * 2 + "12345", "2024-01-02", "a\u2028b"]
    assert read(tmp_path, name, "\n".join(map(row.format, cells))) == [(cell, cell) for cell in cells]


def test_bare_json_numbers_stay_as_typed(tmp_path):
    cells = ["1.10", "1e5", "9" * 5000]
    content = "\n".join(f'{{"source": "nan", "target": {cell}}}' for cell in cells)
    assert read(tmp_path, "a.jsonl", content) == [("nan", cell) for cell in cells]


def test_one_json_object_is_a_record_only_if_its_keys_name_columns(tmp_path):
    assert read(tmp_path, "a.json", '{"word": "af", "ipa": "a v"}') == [("af", "a v")]
    assert read(tmp_path, "a.json", '{"wort": "af", "laut": "a v"}', header=True) == [("af", "a v")]
    dictionary = {word: word.upper() for word in ["word", "form", *"abcdefghijkl"]}
    assert read(tmp_path, "a.json", json.dumps(dictionary)) == list(dictionary.items())


def test_numbers_above_numbers_are_no_header(tmp_path):
    assert read(tmp_path, "a.csv", "0,1\n1,2\n") == [("0", "1"), ("1", "2")]


def test_a_quote_in_a_tsv_is_text(tmp_path):
    assert read(tmp_path, "a.tsv", 'a\t1\n"b\t2\nc"\t3\n') == [("a", "1"), ('"b', "2"), ('c"', "3")]
    assert read(tmp_path, "a.tsv", 'a\t1\n"b"\t2\n') == [("a", "1"), ('"b"', "2")]


def test_a_decimal_comma_does_not_split_a_file_of_semicolons(tmp_path):
    assert read(tmp_path, "a.csv", "1,5+1;2,5\n1+1;2\n") == [("1,5+1", "2,5"), ("1+1", "2")]


cells = st.text("ab0 ,;=\"'\\é\u0303", min_size=1, max_size=6).map(str.strip).filter(bool)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(pairs=st.lists(st.tuples(cells, cells), min_size=1, max_size=4), header=st.booleans())
def test_what_the_standard_library_writes_reads_back(tmp_path_factory, pairs, header):
    warnings.filterwarnings("ignore", ".*looks like a header")
    folder = tmp_path_factory.mktemp("written")
    first_row = ("source", "target") if header else ("a", "b")
    for name, dialect in [("a.csv", "excel"), ("b.csv", "unix"), ("a.tsv", "excel-tab")]:
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, dialect).writerows([first_row, *pairs])
        assert read_pairs(folder / name) == ([] if header else [first_row]) + pairs
    lines = (json.dumps({"source": source, "target": target}) for source, target in pairs)
    assert read(folder, "a.jsonl", "\n".join(lines)) == pairs


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "\n\n", "holds no pairs"),
        ("a.csv", "source,target\n", "holds no pairs"),
        ("a.txt", "1+1=2\n\n1+2\n", "line 3 should look like 0+10=10"),
        ("a.txt", "1+1=2\n1+2=\n", "line 2 needs text for both"),
        ("a.csv", "1+1,2\n1+999,1,000\n", "line 2 should have 2 cells like line 1, but has 3"),
        ("a.tsv", "a\tb\tN\nc\td\tV\n\ne\tV\n", "line 4 should have 3 cells like line 1, but has 2"),
        ("a.tsv", "source\ttarget\na\tb\tc\n", "line 2 should have 2 cells like line 1, but has 3"),
        ("a.tsv", 'a\tb\nc\t"d\ne"\n', "quotes cannot hold a tab or a line break in TSV"),
        ("a.tsv", "a\tb\n\tc\n", "line 2 needs text for both"),
        ("a.csv", 'a,1\n"b,2\nc,3\n', "line 2 is not valid CSV"),
        ("a.csv", '"a\nb",1\nc\n', "line 3 should have 2 cells"),
        ("a.csv", "source,source,target\na,b,c\n", "several columns could be meant"),
        ("a.xlsx", b"PK\3\4", "a .xlsx file is not text"),
        ("a.jsonl", '{"source": "a", "target": "b"}\n{"source": "a"', "line 2 is not one whole JSON object"),
        ("a.json", '[{"source": "a", "target": "b"},\n{"source"]', "line 2 is not valid JSON"),
        ("a.json", '[{"source": "a", "target": "b"}, 7]', "item 2 of the array should look like"),
        ("a.json", '{"a": "b", "c": ["d"]}', "entry 2 needs text for both"),
        ("a.json", '{"train": [["a", "b"]], "test": [["c", "d"]]}', "rows under several keys: ['train', 'test']"),
        ("a.tsv", "\tl a m p\n\ts u n\n", "line 1 needs text for both"),
        ("a.txt", "Dear all\nhere are some words\n", "its lines have no tab, comma"),
        ("a.tsv", "a\tb\n".encode("utf-16")[:-1], "is not utf-16 text"),
        ("a.tsv", b"a\tb\nc\td\0\n", "line 2 is not utf-8 text"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.csv", b"PK\3\4\x14\0", "a workbook or an archive, whatever its name"),
        ("a.tsv.gz", gzip.compress(b"a\tb\n", mtime=0)[:-5], "not a whole .gz file"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
        ("a.csv", "word,ipa\na,b\nIPA,Word\nd,c\n", "line 3 has the header again, in another order"),
        ("a.jsonl", '{"a": "a", "b": "b"}\n{"a": "a", "c": "b"}', "line 2 needs text for both"),
        ("a.jsonl", '{"source": "a"}\n{"source": "a", "target": "b"}', "line 1 needs text for both"),
        ("a.jsonl", '{"source": "a", "target": null}', "line 1 needs text for both"),
        ("a.jsonl", '{"source": "a", "target": NaN}', "line 1 needs text for both"),
        ("a.jsonl", '{"source": "a", "target": ["b", "c"]}', "line 1 needs text for both"),
        ("a.jsonl", '{"source": "a", "target": "b", "target": "c"}', "line 1 has a key twice"),
        ("a.jsonl", r'{"source": "a", "target": "\ud83d"}', "has a \\u escape that is half"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_fault_is_named_with_its_file_and_line(tmp_path, name, content, cause):
    with pytest.raises(MaskDecError, match=f"{name}.*{re.escape(cause)}"):
        read(tmp_path, name, content)


WORDS = [("thé", "t e"), ("où", "u")]
TSV = "thé\tt e\noù\tu\n"


@pytest.mark.parametrize(
    ("name", "content", "message", "fix"),
    [
        ("a.tsv", "My words\n\n" + TSV, "line 1 has only one cell.*--data.skip_rows 2", {"skip_rows": 2}),
        ("a.csv", "My words;\nthé;t e\noù;u\n", "line 1 has only one cell.*--data.skip_rows 1", {"skip_rows": 1}),
        ("a.csv", "Words, May\nword,ipa\nthé,t e\noù,u", "line 2 looks like the header.*rows 1", {"skip_rows": 1}),
        ("a.tsv", "Words\tMay\t2024\n" + TSV, "line 2 should have 3 cells.*--data.skip_rows 1", {"skip_rows": 1}),
        ("a.txt", "My words\nthé=t e\noù=u", "line 1 should look like.*--data.skip_rows 1", {"skip_rows": 1}),
        ("a.tsv", ("\n" + TSV).encode("cp1252"), "line 2 is not utf-8.*--data.encoding.*1252", {"encoding": "cp1252"}),
        ("a.txt", "thé:t e\noù:u", "no tab, comma.*--data.delimiter", {"delimiter": ":"}),
    ],
)
def test_the_option_that_a_message_names_fixes_the_file(tmp_path, name, content, message, fix):
    with pytest.raises(MaskDecError, match=message):
        read(tmp_path, name, content)
    assert read(tmp_path, name, content, **fix) == WORDS


def test_skipped_lines_still_count_in_messages(tmp_path):
    with pytest.raises(MaskDecError, match="line 4 should have 2 cells like line 3"):
        read(tmp_path, "a.csv", 'A "title\n\na,b\nc\n', skip_rows=2)


@pytest.mark.parametrize(
    ("name", "content", "pairs", "doubt"),
    [
        ("a.csv", '"a,1\nb",2\n', [("a,1\nb", "2")], "quotes join lines 1 to 2"),
        ("a.csv", "a,b;c\nd,e;f\n", [("a", "b;c"), ("d", "e;f")], "split at ','; give --data.delimiter"),
        ("a.csv", "1,5;2,5\n1,5;3\n", [("1,5", "2,5"), ("1,5", "3")], "split at ';'; give --data.delimiter"),
        ("a.txt", "1+1=,2\n", [("1+1", ",2")], "split at '='; give --data.delimiter"),
        ("a.tsv", 'a\tb\n"c, d"\te\n', [("a", "b"), ('"c, d"', "e")], "quotes around a cell on line 2 were kept"),
        ("a.tsv", "src\ttgt\na\tb\nsrc\ttgt\nc\td\n", [("a", "b"), ("c", "d")], "header were left out, on line 3"),
        ("a.tsv", "src\ttgt\na\tb\nSrc\tTGT\nc\td\n", [("a", "b"), ("c", "d")], "header were left out, on line 3"),
        ("a.csv", "src,tgt\nword,ipa\n", [("word", "ipa")], "looks like a header was read as a pair, on line 2"),
        ("a.csv", "0,1\nlamp,l a m p\n", [("lamp", "l a m p")], "line 1 was left out, as a data frame's header"),
        ("a.jsonl", '{"a": "b", "c": "d"}', [("a", "b"), ("c", "d")], "keys of the only object were read as sources"),
    ],
)
def test_a_doubtful_reading_gives_one_warning(tmp_path, name, content, pairs, doubt):
    with pytest.warns(MaskDecWarning, match=doubt) as warned:
        assert read(tmp_path, name, content) == pairs
    assert len(warned) == 1


@pytest.mark.parametrize(
    "option",
    [
        {"source_column": 0},
        {"target_column": "0"},
        {"delimiter": ";;"},
        {"encoding": "rot13"},
        {"skip_rows": -1},
        {"format": "tsv"},
    ],
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(MaskDecError, match=f"--data.{next(iter(option))} "):
        FileFormat(**option)


PIECES = [*'ab1\t\t\n\n\n,;=" #[]{}', "source", "target", '{"a": ', '"b": 1', "sep=;", "a b c", " 0.5 ", "(1)", ";;;"]
OPTIONS = {
    "header": st.booleans(),
    "source_column": st.sampled_from([2, "a"]),
    "feature_column": st.just(3),
    "format": st.sampled_from(["lexicon", "table"]),
}


@settings(max_examples=400)
@given(
    pieces=st.lists(st.sampled_from(PIECES), min_size=3),
    suffix=st.sampled_from([".tsv", ".csv", ".jsonl", ".txt", ".dict"]),
    options=st.just({}) | st.fixed_dictionaries({}, optional=OPTIONS),
)
def test_any_text_gives_filled_pairs_or_a_message(tmp_path_factory, pieces, suffix, options):
    warnings.simplefilter("ignore", MaskDecWarning)
    try:
        pairs = read(tmp_path_factory.getbasetemp(), f"any{suffix}", "".join(pieces), **options)
    except MaskDecError as error:
        assert f"any{suffix}" in str(error)
    else:
        assert all(source.strip() and target.strip() for source, target in pairs)


@pytest.mark.parametrize(("name", "row"), [("a.tsv", "w{0}\t{0}"), ("a.jsonl", '{{"a": "w{0}", "b": {0}}}')])
def test_memory_is_a_few_hundred_bytes_a_row(tmp_path, name, row):
    content = "\n".join(map(row.format, range(10_000))).encode()
    tracemalloc.start()
    try:
        pairs = read(tmp_path, name, content)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert pairs == [(f"w{number}", str(number)) for number in range(10_000)]
    assert peak < 400 * len(pairs)


def test_local_files_and_mistyped_paths_use_no_network(tmp_path, monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "words").write_text(TSV, encoding="utf-8")
    assert read_pairs("data/words") == WORDS
    for slip in ("data/wrods", "dta/words.tsv", "words", "./dta/words"):
        with pytest.raises(MaskDecError, match=f"{slip}: No such file"):
            read_pairs(slip)
    assert not attempts
