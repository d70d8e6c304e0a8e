"""Training, streams, the commands and every kind of lookup get the rows that `maskdec data` shows."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import pipeline

from maskdec import MaskDecError, MaskDecWarning
from maskdec.evaluation import read_test_pairs
from maskdec.export.bundle import write_code
from maskdec.tasks.pairs import PairCorpus
from maskdec.tasks.stream import StreamTask
from maskdec_cli import main
from maskdec_io.lookup import read_entries
from maskdec_io.predictor import Predictor
from modeling_maskdec.words import Lexicon, read_plain_lexicon

pytestmark = pytest.mark.filterwarnings("ignore::maskdec.MaskDecWarning")

RELEASED = Path(__file__).parents[1] / "released" / "v2"


def run(*arguments):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="utf-8")) as out:
        status = main(list(map(str, arguments)))
    out.flush()
    return status, out.buffer.getvalue().decode().splitlines()


def shown(path):
    status, lines = run("data", path)
    return [tuple(json.loads(line).values()) for line in lines] if status == 0 else None


def streamed(path):
    return list(StreamTask(stream=str(path)).one_pass())


@pytest.mark.parametrize(
    ("name", "content", "pairs"),
    [
        ("a.tsv", 'ab\t"a b\ncd\tc d\nef\te f"\n', [("ab", '"a b'), ("cd", "c d"), ("ef", 'e f"')]),
        ("a.csv", "source,target\nnull,nan\n007,NA\n", [("null", "nan"), ("007", "NA")]),
        ("a.csv", "ab;a b\ncd;c d\n", [("ab", "a b"), ("cd", "c d")]),
    ],
)
def test_a_stream_has_the_rows_of_its_file(tmp_path, name, content, pairs):
    (tmp_path / name).write_text(content)
    assert streamed(tmp_path / name) == shown(tmp_path / name) == pairs


def test_a_streamed_lexicon_has_the_symbols_of_one_that_is_read_whole(tmp_path):
    (tmp_path / "a.dict").write_text("".join(f"w{number} W AH1 N\n" for number in range(200)))
    tasks = StreamTask(stream=tmp_path / "a.dict"), PairCorpus(train=tmp_path / "a.dict")
    assert [task.tokenizer(reverse=False).target_symbols for task in tasks] == [[" AH1", " N", " W"]] * 2


def test_a_stray_row_among_sums_is_named(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"{number}+1={number + 1}\n" for number in range(300)) + "1+2+3=6\n")
    with pytest.raises(MaskDecError, match=r"but 1, such as '1\+2\+3=6'"):
        PairCorpus(train=tmp_path / "a.txt").model_facts()


def test_a_stream_takes_options_a_folder_and_working_and_reads_only_as_far_as_it_is_asked(tmp_path):
    (tmp_path / "a.txt").write_text("My words\nthé:t e\n", encoding="cp1252")
    task = StreamTask(stream=tmp_path / "a.txt", delimiter=":", encoding="cp1252", skip_rows=1)
    assert list(task.one_pass()) == [("thé", "t e")]
    (tmp_path / "rows").mkdir()
    row = json.dumps({"source": "007", "target": "7", "working": ["zero"]})
    (tmp_path / "rows" / "train.jsonl").write_text(f"{row}\n" * 300 + "damaged")
    first = next(StreamTask(stream=str(tmp_path / "rows")).one_pass())
    assert (first, first.working) == (("007", "7"), ("<zero>",))
    (tmp_path / "a.csv").write_text("source,target,working\n007,7,zero\n")
    with pytest.raises(MaskDecError, match="its working as a list"):
        streamed(tmp_path / "a.csv")


@pytest.fixture(scope="module")
def pipe():
    return pipeline("maskdec", model=str(RELEASED / "words"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "lamp\tL A M P\tnoun\nrun\tR U N\tverb\n"),
        ("a.txt", "id\tword\tipa\n1\tlamp\tL A M P\n"),
        ("a.txt", "lamp;L A M P\nrun;R U N\n"),
        ("a.tsv", "lamp \tL A M P\n"),
        ("a.txt", "lamp\tL O M P\t2\nlamp\tL A M P\t30\n"),
        ("a.tsv", "lamp\t2\tL O M P\nlamp\t30\tL A M P\n"),
        ("a.csv", "lamp,2,L O M P\nlamp,30,L A M P\n"),
        ("a.csv", "freq,ipa,word\n2.5,L O M P,lamp\n30.5,L A M P,lamp\n"),
        ("a.csv", 'word,ipa,count\nlamp,L O M P,45\nlamp,L A M P,"1,200"\n'),
        ("a.csv", "word;ipa;count\nlamp;L O M P;999\nlamp;L A M P;1.200.000\n"),
        ("a.csv", "word;ipa;freq\nlamp;L O M P;1,200\nlamp;L A M P;45,5\n"),
        ("a.txt", "lamp 2 L O M P\nlamp 30 L A M P\n"),
        ("costs.txt", "lamp\t0.9\tL A M P\nlamp\t12.5\tL O M P\n"),
        ("a.json", json.dumps({"en": [{"lamp": "/LAMP/, /LOMP/"} | dict.fromkeys("abcdefghijklm", "/a/")]})),
    ],
)
def test_a_lexicon_answers_alike_in_the_command_the_pipeline_and_an_export(tmp_path, pipe, name, content):
    (path := tmp_path / name).write_text(content)
    assert ("lamp", "L A M P") in shown(path)
    assert run("predict", RELEASED / "exported-words", "lamp", "--lexicon", path) == (0, ["L A M P"])
    assert pipe("lamp", lexicon=path) == [{"generated_text": "L A M P", "looked_up": True}]
    assert Predictor(RELEASED / "exported-words", lexicon=path)("lamp") == ["L A M P"]


def test_the_script_of_an_export_takes_the_options_for_reading(tmp_path):
    write_code(folder := shutil.copytree(RELEASED / "exported-words", tmp_path / "export"))
    (path := tmp_path / "a.csv").write_text("word;ipa\nthé;T E\na.m.;EY EH M\n", encoding="cp1252")
    command = [sys.executable, folder / "predict.py", "--lexicon", path, "--encoding", "cp1252", "--sentences"]
    assert subprocess.check_output(command, input="Thé a.m.\n", encoding="utf-8") == "T E | EY EH M\n"


def test_lookup_takes_long_phones_which_training_must_be_told_of(tmp_path):
    (path := tmp_path / "a.txt").write_text("中国 zhong guo\n上 shang\n", encoding="utf-8")
    assert shown(path) is None
    assert [entry[1:3] for entry in read_entries(path)] == [("中国", "zhong guo"), ("上", "shang")]


def test_without_maskdec_only_a_plain_lexicon_is_read(tmp_path):
    plain = {"a.dict": ";;; CMUdict\nLAMP  L AE1 M P\n,COMMA(1)  K AA1\n", "a.tsv": "lamp\tl a m p\n"}
    plain["lexiconp.txt"] = "!SIL 1.0 SIL\nlamp\t0.5\tl a m p\nsun 1\t0.1\t2.0\t1.0\ts u n\n"
    with mock.patch.object(Lexicon, "read_file", read_plain_lexicon):
        for name, content in plain.items():
            (tmp_path / name).write_text(content)
            assert [entry[1:3] for entry in read_plain_lexicon(tmp_path / name)] == shown(tmp_path / name)
        for content in "lamp\tL A M P\tnoun", "word\tipa\nlamp\tl a m p", "lamp;l a m p", "read\t/ɹ ɛ d/":
            (tmp_path / "a.txt").write_text(content, encoding="utf-8")
            with pytest.raises(MaskDecError, match="no plain lexicon"):
                Lexicon(tmp_path / "a.txt")


WORDS = st.sampled_from(["lamp", "sun(2)", "null", "nan", "007", "été", '"q', "ice cream", "e-mail", ",x", "#h", "a "])
PHONES = st.sampled_from(
    ["l a m p", "S AH1 N", "a", "e t e", "a  b", '"a b', '"a b"', "/ɹɛd/, /ɹid/", "1 x", "a # bcd"]
)
USUAL_ROWS = st.tuples(st.sampled_from(["lamp", "sun", "été"]), st.sampled_from(["l a m p", "S AH1 N"]))
LAYOUTS = ["{0}{d}{1}", "{0}{d}{1}", "{0}{d}{1}{d}noun", "{0}{d}{n}{d}{1}", "{0}{d}{1}{d}{n}", "{0}{d}0.{n}{d}{1}"]
TOPS = ["", "", "", "word{d}ipa\n", "ipa{d}word\n", "My words\nword{d}ipa\n", ";;; notes\n", "# a, b\n", "\n"]


@st.composite
def files(draw):
    mark, layout = draw(st.sampled_from(["\t", "\t", " ", "  ", ",", ";"])), draw(st.sampled_from(LAYOUTS))
    rows = draw(st.lists(USUAL_ROWS | st.tuples(WORDS, PHONES), min_size=1, max_size=5))
    lines = [layout.format(*row, d=mark, n=draw(st.integers(1, 30))) for row in rows]
    text = draw(st.sampled_from(TOPS)).format(d=mark) + "\n".join(lines)
    text = text.replace("\n", draw(st.sampled_from(["\n", "\r\n", " \n"])))
    encoding = draw(st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
    return draw(st.sampled_from([".txt", ".dict", ".tsv", ".csv", ""])), text.encode(encoding)


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(file=files())
def test_every_route_gets_the_rows_that_the_command_shows_or_refuses(tmp_path_factory, file):
    warnings.simplefilter("ignore", MaskDecWarning)
    (path := tmp_path_factory.getbasetemp() / f"any{file[0]}").write_bytes(file[1])
    if (rows := shown(path)) is None:
        return
    entries = read_entries(path)
    assert PairCorpus(train=str(path)).given == streamed(path) == [entry[1:3] for entry in entries] == rows
    assert read_test_pairs(SimpleNamespace(trained_columns=None), str(path), None, {}) == rows  # evaluate and lengths
    with contextlib.suppress(MaskDecError):
        plain = read_plain_lexicon(path)
        assert [entry[1:3] for entry in plain] == rows
        assert vars(Lexicon(plain)) == vars(Lexicon(entries))


def test_evaluate_scores_the_rows_that_the_command_shows(tmp_path):
    (path := tmp_path / "a.txt").write_text("Words\nipa\tword\n/ab/, /ap/\tab \n/da/\tda\n", encoding="utf-16")
    assert shown(path) == [("ab", "a b"), ("ab", "a p"), ("da", "d a")]
    status, (line,) = run("evaluate", RELEASED / "words", "--data", path, "--json")
    assert (status, json.loads(line)["examples"]) == (0, 2)
    status, (line,) = run("lengths", RELEASED / "words", "--data", path, "--lengths", 2, "--json")
    assert status == 0 and '"examples": 2' in line
