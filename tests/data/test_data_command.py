import argparse
import dataclasses
import io
import json
import subprocess
import sys

import pytest

import maskdec_cli
from maskdec.data.pairs import FileFormat
from maskdec.training import load_recipe
from maskdec_cli.reading import OPTIONS, add_format_options, format_options


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Show a file, on a terminal that is not UTF-8. Gives the exit status, the records and the lines of stderr."""

    def run(content, *options):
        path = tmp_path / "pairs.txt"
        path.write_bytes(content)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
            status = maskdec_cli.main(["data", str(path), *options])
        records = [json.loads(line) for line in stdout.buffer.getvalue().decode().splitlines()]
        return status, records, capsys.readouterr().err.splitlines()

    return run


def test_pairs_go_to_stdout_and_a_summary_to_stderr(run):
    assert run("Word,IPA\naf,aː v\n007,a\u2028b\n".encode()) == (
        0,
        [{"source": "af", "target": "aː v"}, {"source": "007", "target": "a\u2028b"}],
        ["2 pairs: CSV with ',', header on line 1, source from column 1 ('Word'), target from column 2 ('IPA')"],
    )


def test_tags_are_shown_apart_from_the_source(run):
    status, records, _ = run(b"a\tb,c,V;PST\nd,e,\n", "--feature-column", "3", "--delimiter", ",")
    assert status == 0
    assert records == [
        {"source": "a\tb", "target": "c", "features": "V;PST"},
        {"source": "d", "target": "e", "features": ""},
    ]


def test_a_fault_gives_one_message_whose_option_works(run):
    content = "My words\nété\te t e\tN\n".encode("cp1252")
    for options, fix in [([], "--data.encoding"), (["--data.encoding", "cp1252"], "--data.skip_rows 1")]:
        status, records, (message,) = run(content, *options)
        assert (status, records) == (2, [])
        assert message.startswith("error: ") and fix in message
    status, records, (warning, _) = run(content, "--data.encoding", "cp1252", "--data.skip_rows", "1")
    assert (status, records) == (0, [{"source": "été", "target": "e t e"}])
    assert warning.startswith("warning: ") and "--data.feature_column" in warning


def test_every_field_is_an_option_in_both_spellings():
    assert list(OPTIONS) == [field.name for field in dataclasses.fields(FileFormat)]
    parser = argparse.ArgumentParser()
    add_format_options(parser)
    assert format_options(parser.parse_args([])) == {}
    for words in ["--data.header False --data.skip_rows 0", "--header no --skip-rows 0"]:
        assert format_options(parser.parse_args(words.split())) == {"header": False, "skip_rows": 0}


def test_a_file_is_shown_without_importing_torch(tmp_path):
    code = """
import sys, maskdec_cli
assert maskdec_cli.main(["data", sys.argv[1]]) == 0
assert not sys.modules.keys() & {"maskdec", "torch", "transformers", "datasets"}
"""
    (tmp_path / "lexicon.txt").write_text("LAMP  L AE1 M P\n")
    assert "L AE1 M P" in subprocess.check_output([sys.executable, "-c", code, tmp_path / "lexicon.txt"], text=True)


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("name", ["#word", "yes", "1.50", "a: b", "[word]"])
def test_train_reads_a_column_as_this_command_does(run, tmp_path, name):
    content = f"id\t{name}\tipa\n1\tlamp\tl a m p\n2\tsun\ts u n\n"
    _, records, _ = run(content.encode(), "--data.source_column", name)
    corpus = load_recipe("pairs", {"data.train": tmp_path / "pairs.txt", "data.source_column": name}).data
    trained = sorted(corpus.training_rows(0, 1) + corpus.held_out("validation"))
    assert trained == [tuple(record.values()) for record in records] == [("lamp", "l a m p"), ("sun", "s u n")]
