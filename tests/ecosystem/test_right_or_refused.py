"""An input gets the right answer or a refusal, and the same one on every route."""

import ast
import json
import re
from pathlib import Path
from random import Random

import pytest
from support import STORED
from transformers import AutoModel, AutoTokenizer, pipeline

from maskdec import MaskDecError, ready_model
from maskdec.export import export_model
from maskdec.training import load_recipe
from maskdec.training.models import new_model
from maskdec_cli import main
from maskdec_io.predictor import Predictor

pytestmark = pytest.mark.filterwarnings("ignore:An answer was cut")

FIRST = STORED.with_name("v1")
CALCULATOR = Path(ready_model("calculator"))
BARELY_TRAINED = STORED / "addition", FIRST / "arithmetic"  # they must refuse the same, but their answers may be wrong
# Each recipe's stored model, with the most digits for each operator.
RECIPES = {
    STORED / "addition": {"+": 3},
    FIRST / "arithmetic": {"+": 5, "-": 5, "*": 2},
    FIRST / "long-addition": {"+": None},
    STORED / "long-subtraction": {"-": None},
    STORED / "long-multiplication": {"*": None},
    CALCULATOR: None,
}
REPORTED = ["1+100=", "12*12=", "1000+1", "1+2+3", "007+5", "-5-3", "10-3-2", "2*3*4", " ", "1 2+3"]
EXPRESSION = ast.Expression, ast.Constant, ast.BinOp, ast.UnaryOp, ast.Add, ast.Sub, ast.Mult, ast.UAdd, ast.USub
ASK = """
def ask(model, tokenizer, text):
    try:
        return tokenizer.decode(model.generate(**tokenizer([text], return_tensors="pt"))[0], skip_special_tokens=True)
    except ValueError as error:
        assert type(error).__name__ == "MaskDecError"
"""
exec(ASK, shared := {})  # the same lines run where maskdec is not installed
ask = shared["ask"]


def load(folder):
    return AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


def edited_problems(operators, count):
    """Without operators, they are expressions."""
    random = Random(0)
    for _ in range(count):
        a, b = random.randrange(10 ** random.randint(1, 4)), random.randrange(99)
        text = f"{a}{random.choice(list(operators or '+-*'))}{b}"
        text = list(text if operators else random.choice(["{}", "({})*3", "8-({})", "-({})*(2-7)"]).format(text))
        for _ in range(random.choice([1, 1, 2])):
            place = random.randint(0, len(text))
            text[place : place + random.randint(0, 1)] = random.choice([*"00179+-*   =().x７", "", ""])
        yield "".join(text)


def right_value(expression):
    """Python's, if it reads the text as whole numbers with +, -, * and parentheses. Leading zeros count for nothing."""
    text = re.sub("(?<![0-9])0+(?=[0-9])", "", expression.replace("７", "7").rstrip("= ").strip())
    try:
        tree = ast.parse(text, mode="eval")
    except SyntaxError:
        return None
    is_ours = set(text) <= set("0123456789+-*() ") and all(isinstance(node, EXPRESSION) for node in ast.walk(tree))
    return str(eval(text)) if is_ours else None


def right_answer(text, most_digits):
    """Python's, if the text is a problem of the model's kind."""
    if most_digits is None:
        return right_value(text)
    problem = re.fullmatch(r" *(0|[1-9][0-9]*) *([-+*]) *(0|[1-9][0-9]*)[ =]*", text.replace("７", "7"))
    if not problem or problem[2] not in most_digits:
        return None
    a, b, most = int(problem[1]), int(problem[3]), most_digits[problem[2]]
    return None if most and max(a, b) >= 10**most else str({"+": a + b, "-": a - b, "*": a * b}[problem[2]])


def or_none(call, text):
    try:
        return call(text)
    except MaskDecError:
        return None


@pytest.mark.parametrize("folder", RECIPES, ids=lambda folder: folder.name)
def test_a_slightly_edited_problem(folder, stranger, tmp_path, capsys):
    model, tokenizer = load(folder)
    texts = [*REPORTED, *edited_problems(RECIPES[folder], 50)]
    answers = [ask(model, tokenizer, text) for text in texts]
    right = [right_answer(text, RECIPES[folder]) for text in texts]
    assert [answer is None for answer in answers] == [answer is None for answer in right]
    assert min(right.count(None), len(texts) - right.count(None)) >= 8
    assert answers == right or folder in BARELY_TRAINED

    pipe = pipeline("maskdec", model, tokenizer=tokenizer)
    assert [or_none(lambda text: pipe(text)[0]["generated_text"], text) for text in texts] == answers

    (tmp_path / "in.txt").write_text("\n".join(texts), encoding="utf-8")
    capsys.readouterr()
    assert main(["predict", str(folder), "--input", str(tmp_path / "in.txt")]) == 2
    assert capsys.readouterr().out.splitlines() == [answer or "" for answer in answers]

    export_model(model, tokenizer, tmp_path / "export", texts=[texts[right.index(next(filter(None, right)))]] * 2)
    predictor = Predictor(tmp_path / "export")
    assert [or_none(lambda text: predictor(text)[0], text) for text in texts] == answers

    for part in model, tokenizer:
        part.save_pretrained(tmp_path / folder.name)
    remote = """
from transformers import AutoModel, AutoTokenizer
loaded = [kind.from_pretrained(folder, trust_remote_code=True) for kind in (AutoModel, AutoTokenizer)]
result = [ask(*loaded, text) for text in texts]
"""
    assert stranger(ASK + remote, folder=tmp_path / folder.name, texts=texts) == answers


def test_a_final_equals_sign_changes_no_answer_even_of_a_barely_trained_model():
    model, tokenizer = load(STORED / "addition")
    answers = json.loads((STORED / "addition" / "answers.json").read_bytes())
    assert {text: ask(model, tokenizer, f"{text}=") for text in answers} == answers


def test_an_input_that_starts_with_a_sign_is_answered(capsys):
    assert (main(["predict", "calculator", "-5-3", "-(2)"]), capsys.readouterr().out) == (0, "-8\n-2\n")


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [(" ", [], "empty"), ("1984", [], "'1984'"), ("сова", [], "'сова'"), ("box сова", ["--sentences"], " 'сова' has")],
)
def test_the_command_drops_a_leading_space_and_refuses_a_word_by_its_name(text, options, cause, capsys):
    assert main(["predict", str(STORED / "words"), " box", "box", text, *options]) == 2
    out, err = capsys.readouterr()
    assert out.splitlines() == ["b o k s", "b o k s", ""] and err.startswith("error: input 3: ") and cause in err


def test_a_refusal_names_what_the_model_takes_and_can_be_overridden(capsys):
    model, tokenizer = load(STORED / "long-subtraction")
    batch = tokenizer(["5-3", "10-3-2"], padding=True, padding_side="left", return_tensors="pt")
    with pytest.raises(MaskDecError, match=r"'10-3-2' has a second operator, at character 5 .* takes a-b, where"):
        model.generate(**batch)
    with pytest.raises(MaskDecError, match="'10-3-2' has a second operator"):
        model.generate(encoder_outputs=model.get_encoder()(**batch))
    assert len(model.generate(**batch, allow_unfamiliar=True)) == 2
    assert main(["predict", str(STORED / "long-subtraction"), "-5-3", "3-5"]) == 2
    out, err = capsys.readouterr()
    assert out == "\n-2\n" and "input 1: The input '-5-3' lacks a number" in err


@pytest.mark.filterwarnings("ignore:.*no source had")
@pytest.mark.parametrize("folder", [STORED / "words", STORED / "pairs", FIRST / "pairs"], ids=["words", "pairs", "v1"])
def test_a_word_is_guessed_at_only_if_it_has_a_known_letter(folder):
    model, tokenizer = load(folder)
    pipe = pipeline("maskdec", model, tokenizer=tokenizer)
    for answer in lambda text: ask(model, tokenizer, text), lambda text: pipe(text)[0]["generated_text"]:
        assert answer(" box") == answer("box\n") == answer("box") and answer("bøx")
        assert [or_none(answer, text) for text in (" ", "1984", "сова")] == [None] * 3
    with pytest.raises(MaskDecError, match="'сова' has no letter"):
        pipe(["box", "сова"])


@pytest.mark.filterwarnings("ignore:.*no source had", "ignore:.*align badly")
def test_a_copied_letter_is_never_dropped(tmp_path):
    stems = ["".join(Random(seed).choices("abcdefg", k=4)) for seed in range(40)]
    (tmp_path / "forms.tsv").write_text("".join(f"{stem}\t{stem}s\n" for stem in stems))
    model, tokenizer = new_model(load_recipe("words", {"data.train": str(tmp_path / "forms.tsv")}))
    model.eval().lm_head.bias.data[tokenizer.unk_token_id] = 99  # it copies wherever it may
    assert "ø" in pipeline("maskdec", model, tokenizer=tokenizer)("aøb")[0]["generated_text"]
    with pytest.raises(MaskDecError, match="copies a letter"):
        model.generate(**tokenizer(["aøb"], return_tensors="pt"))


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        (
            "bbh.json",
            {
                "canary": "x",
                "examples": [{"input": "12 - 345 =", "target": "-333"}, {"input": "(1 - 2) =", "target": "-1"}],
            },
            [],
        ),
        (
            "gpt.jsonl",
            [
                {"context": "\n\nQ: What is 12 minus 345?\n\nA:", "completion": " -333"},
                {"context": "Q: What is (9 + 8) * 2?\n\nA:", "completion": " 34"},
            ],
            [],
        ),
        (
            "own.jsonl",
            [{"input": "Do 1-1: 0. Do 2000-1:", "target": "1,999"}, {"input": "Hello", "target": "1"}],
            ["--problem", "Do (.*?):"],
        ),
    ],
    ids=["BIG-Bench Hard", "GPT-3", "a prompt"],
)
def test_evaluate_takes_a_benchmark_as_it_is_published(name, content, options, tmp_path, capsys):
    (tmp_path / name).write_text("\n".join(map(json.dumps, content if isinstance(content, list) else [content])))
    assert main(["evaluate", str(STORED / "long-subtraction"), "--data", str(tmp_path / name), "--json", *options]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores == {"examples": 1, "exact_match": 1, "symbol_error_rate": 0, "refused": 1}
