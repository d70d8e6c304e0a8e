import io
import json
import math
import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

import maskdec_cli
from maskdec import MaskDecTokenizer
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from maskdec_cli import input_lines
from maskdec_io.predictor import Predictor

EXPORT = Path(__file__).with_name("released") / "v2" / "exported-words"


@pytest.fixture
def run(adder_folder, capsys, monkeypatch, tmp_path):
    """Run a command on the adder, in a folder of its own, and give its exit status and its lines of output."""
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments, stdin=b"", model=adder_folder):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        try:
            status = maskdec_cli.main([command, str(model), *arguments])
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        return status, out.splitlines(), err.splitlines()

    return run


def test_help_imports_no_heavy_library():
    code = """
import contextlib, sys, maskdec_cli
for argv in [], ["predict"], ["evaluate"]:
    with contextlib.suppress(SystemExit):
        maskdec_cli.main([*argv, "--help"])
assert not sys.modules.keys() & {"torch", "transformers", "pandas", "maskdec"}
"""
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert output.count("usage: maskdec") == 3


def test_predict_reads_sums_as_people_type_them(run):
    assert run("predict", "1+100", "1 + 100", "1+100=", "１＋１００", "999+1") == (0, ["101"] * 4 + ["1000"], [])


@pytest.mark.parametrize(
    "content", [b"1+1\n987+432\n5+5\n", b"\xef\xbb\xbf1+1\r\n987+432\r\n5+5", b"1+1\r987+432\r5+5\r"]
)
@pytest.mark.parametrize("block_bytes", [1, 5, input_lines.BLOCK_BYTES])
def test_predict_reads_a_file_or_standard_input(run, monkeypatch, content, block_bytes):
    monkeypatch.setattr(input_lines, "BLOCK_BYTES", block_bytes)
    Path("sums.txt").write_bytes(content)
    expected = (0, ["2", "1419", "10"], [])
    assert run("predict", "--input", "sums.txt") == expected
    assert run("predict", stdin=content) == expected


def test_predict_has_nothing_to_say_to_nothing(run):
    assert run("predict") == (0, [], [])


@pytest.mark.parametrize("block_bytes", [7, input_lines.BLOCK_BYTES])
def test_a_bad_line_is_named_and_shifts_no_answer(run, monkeypatch, block_bytes):
    monkeypatch.setattr(input_lines, "BLOCK_BYTES", block_bytes)
    lines = [b"1+1", b"1/2", b"", b"2+2", b"\xff+1", b"1" * 5000, b"<pad>", b"1 2+3", b"3+3"]
    status, out, err = run("predict", stdin=b"\n".join(lines))
    assert (status, out) == (2, ["2", "", "", "4", "", "", "", "", "6"])
    causes = {2: "'/'", 3: "empty", 5: "not UTF-8", 6: "limit is 4,096", 7: "'<'", 8: "space"}
    for message, (number, cause) in zip(err, causes.items(), strict=True):
        assert message.startswith(f"error: line {number}: ") and cause in message


def test_a_bad_argument_is_named(run):
    status, out, err = run("predict", "1+1", "x")
    assert (status, out) == (2, ["2", ""])
    assert len(err) == 1 and err[0].startswith("error: input 2: ")


def test_an_unfamiliar_input_is_refused_unless_it_is_allowed(run):
    status, out, (error,) = run("predict", "1234512345+1", "1+1")
    assert (status, out) == (2, ["", "2"]) and "over 4 digits" in error and "--allow-unfamiliar" in error
    assert run("predict", "1234512345+1", "--allow-unfamiliar") == (0, ["1234512346"], [])


def test_a_cut_answer_is_an_error_for_its_line(run):
    status, out, (error,) = run("predict", "1+1", "999+1", "1+2", "--max-new-tokens", "3")
    assert (status, out) == (2, ["2", "", "3"]) and error.startswith("error: input 2: The answer to '999+1' was cut")


def test_beams_and_scored_answers(run):
    assert run("predict", "--beams", "3", "1+100", "58+7") == (0, ["101", "65"], [])
    status, out, _ = run("predict", "1+100", "?", "58+7", "--n-best", "3", "--beams", "4")
    assert (status, len(out), out[1]) == (2, 3, "")
    for line, best in [(out[0], "101"), (out[2], "65")]:
        answers, scores = line.split("\t")[::2], list(map(float, line.split("\t")[1::2]))
        assert answers[0] == best and len(set(answers)) == 3
        assert scores == sorted(scores, reverse=True)
        assert 0.9 < sum(map(math.exp, scores)) <= 1.001
    assert run("predict", "1+1", "--n-best", "1")[1][0].startswith("2\t")


def test_predict_answers_each_line_as_it_arrives_and_stops_quietly_at_a_closed_pipe():
    command = [sys.executable, "-m", "maskdec_cli", "predict", EXPORT]  # an export starts without torch
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, env=os.environ | {"PYTHONUNBUFFERED": ""}, **pipes) as process:
        for word in "daba", "abba":
            process.stdin.write(f"{word}\n".encode())
            assert select.select([process.stdout], [], [], 300)[0]
            assert process.stdout.readline().decode() == Predictor(EXPORT)(word)[0] + "\n"
        process.stdout.close()
        process.stdin.write(b"dab\n")
        assert (process.wait(300), process.stderr.read()) == (141, b"")


def test_evaluate_reports_scores_lengths_and_mistakes(run):
    Path("sums.txt").write_text("0+10=10\n1+100=101\n5+70=76\n1+1=2\n")
    status, out, err = run("evaluate", "--data", "sums.txt", "--plot", "map.svg")
    assert (status, err) == (0, [])
    assert [" ".join(line.split()) for line in out] == [
        "examples 4",
        "exact match 75%",
        "symbol error rate 12.5%",
        "",
        "a + b: 75% of 4 exact (rows: first operand, columns: second)",
        "digits 1 2 3",
        "1 100 50 100",
        "2 . . .",
        "3 . . .",
        "",
        "commonest confusions (1 in all)",
        "1 '6' as '5'",
        "",
        "wrong answers (1 of 1)",
        "'5+70' gave '75', not '76'",
    ]
    assert "digits in the first operand" in Path("map.svg").read_text()
    status, out, _ = run("evaluate", "--data", "sums.txt", "--json")
    assert json.loads(*out) == {"examples": 4, "exact_match": 0.75, "symbol_error_rate": 0.125}


def test_evaluate_lists_only_some_mistakes_and_says_where_long_ones_differ(run):
    Path("sums.txt").write_text(f"{'1' * 50}+1={'1' * 49}3\n" + "1+1=3\n" * 30)
    out = run("evaluate", "--data", "sums.txt")[1]
    assert out[-11] == "wrong answers (10 of 31)"
    assert out[-10].endswith("(they differ from character 50)")


def test_evaluate_takes_a_split_of_a_saved_corpus(run):
    ArithmeticCorpus(train_size=5, validation_size=6, test_size=7).to_datasets().save_to_disk("corpus")
    for split, size in [((), 7), (("--split", "validation"), 6)]:
        assert json.loads(*run("evaluate", "--data", "corpus", "--json", *split)[1])["examples"] == size


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predict", "--input", "nowhere.txt"], "nowhere.txt"),
        (["predict", "1+1", "--input", "digits.txt"], "not both"),
        (["predict", "1+1", "--beams", "0"], "from 1 to 256"),
        (["predict", "1+1", "--beams", "2", "--n-best", "3"], "at least as many --beams"),
        (["evaluate", "--data", "nowhere.txt"], "nowhere.txt"),
        (["evaluate", "--data", "digits.txt", "--plot", "map.doc"], "must end in"),
        (["evaluate", "--data", "digits.txt", "--plot", "nowhere/map.png"], "no folder nowhere"),
        (["predict", "1+1", "--lexicon", "nowhere.dict"], "nowhere.dict"),
        (["predict", "1+1", "--lexicon", "words.txt"], "words.txt: line 1 should have a word"),
        (["predict", "--input", "words.txt", "--encoding", "cp1252"], "is for the file of --lexicon"),
        (["predict", "1+1", "--sentences", "--n-best", "2"], "a sentence gets one answer"),
    ],
)
def test_a_mistake_gets_a_message(run, arguments, cause):
    Path("digits.txt").write_text("12=12\n")
    Path("words.txt").write_text("lamp\nsun\n")
    status, _, err = run(*arguments)
    assert status == 2
    assert "error: " in err[-1] and cause in err[-1]


def test_a_missing_model_gets_one_line(run):
    assert run("predict", "1+1", model="nowhere") == (2, [], ["error: cannot load nowhere: there is no such folder"])


def test_an_answer_with_line_breaks_or_tabs_keeps_to_its_line_and_cell(run, monkeypatch):
    monkeypatch.setattr(MaskDecTokenizer, "decode_answer", lambda *_: "a\r\nb\tc")
    assert run("predict", "1+1", "2+2")[1] == ["a\\r\\nb\tc"] * 2
    (line,) = run("predict", "1+1", "--n-best", "2")[1]
    assert line.split("\t")[::2] == ["a\\r\\nb\\tc"]


def test_escape_codes_reach_a_file_but_not_a_terminal(run, monkeypatch):
    monkeypatch.setattr(MaskDecTokenizer, "decode_answer", lambda *_: "\x1b[2J\x9b")
    assert run("predict", "1+1")[1] == ["\x1b[2J\x9b"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run("predict", "1+1")[1] == [r"\x1b[2J\x9b"]


def test_answers_are_utf_8_on_a_console_that_is_not(monkeypatch):
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    assert maskdec_cli.main(["predict", str(Path(__file__).with_name("released") / "v1" / "pairs"), "dish"]) == 0
    assert console.buffer.getvalue() == "d i ʃ\n".encode()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_read(run, encoding):
    Path("sums.txt").write_text("1+1\n2+2\n", encoding=encoding)
    assert run("predict", "--input", "sums.txt") == (0, ["2", "4"], [])


def test_a_terminal_gets_a_prompt_and_line_editing():
    code = "from maskdec_cli.input_lines import typed_lines; print(list(typed_lines()))"
    ours, theirs = os.openpty()
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"TERM": "dumb"}, **ends):
        # A line; the arrow up, which brings it back, and a digit before its last; an empty line; Ctrl-D.
        for keys, awaited in [
            (b"", b"> "),
            (b"1+1\n", b"> "),
            (b"\x1b[A\x1b[D2\n", b"> "),
            (b"\n", b"> "),
            (b"\4", b"]]"),
        ]:
            os.write(ours, keys)
            shown = b""
            while awaited not in shown:
                assert select.select([ours], [], [], 60)[0], shown
                shown += os.read(ours, 1024)
    os.close(ours)
    os.close(theirs)
    assert b"[['1+1'], ['1+21']]" in shown
