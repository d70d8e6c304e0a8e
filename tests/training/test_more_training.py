"""What happens to a trained model in the Trainer, under PEFT, and when another tool changes its weights."""

import json
import shutil
from random import Random

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from support import STORED
from transformers import AutoModel, AutoTokenizer, DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments

from maskdec import MaskDecError, MaskDecForConditionalGeneration
from maskdec.data.pairs import Pair
from maskdec.evaluation import evaluate
from maskdec.loading import load_model
from maskdec.tasks import recorded_task
from maskdec.training import load_recipe, train
from maskdec.training.models import new_model
from modeling_maskdec.record import checksum

LORA = LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["q_proj", "v_proj", "fc1", "fc2"])
SPELLED_OUT = [("x", "e k s t o d")]


def fit(model, tokenizer, pairs, folder, **settings):
    rows = [dict(tokenizer(source, text_target=target)) for source, target in pairs]
    quiet = {"use_cpu": True, "save_strategy": "no", "disable_tqdm": True}
    arguments = Seq2SeqTrainingArguments(folder, **quiet, **settings)
    trainer = Seq2SeqTrainer(model, arguments, DataCollatorForSeq2Seq(tokenizer, model), train_dataset=rows)
    trainer.train()
    return trainer


def answer(model, tokenizer, text):
    return tokenizer.batch_decode(model.generate(**tokenizer([text], return_tensors="pt")), skip_special_tokens=True)[0]


def problems(operator, count, seed):
    random = Random(seed)
    texts = [f"{random.randrange(10000)}{operator}{random.randrange(1000)}" for _ in range(count)]
    return [(text, str(eval(text))) for text in texts]


@pytest.mark.parametrize(("name", "operator"), [("long-multiplication", "*"), ("long-subtraction", "-")])
def test_the_trainer_on_right_answers_leaves_a_model_right(name, operator, tmp_path):
    model, tokenizer = load_model(STORED / name)
    before = checksum(model)
    fit(model, tokenizer, problems(operator, 240, seed=0), tmp_path, num_train_epochs=1)
    assert checksum(model) != before
    assert evaluate(model, tokenizer, problems(operator, 50, seed=1)).exact_match == 1
    with pytest.raises(MaskDecError, match="This model takes"):
        answer(model, tokenizer, operator.join("234"))


@pytest.mark.parametrize("recipe", ["long-subtraction", "long-multiplication", "parity", "calculator"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_plain_labels_have_the_loss_of_the_tasks_own_rows(recipe, side):
    recipe = load_recipe(recipe)
    model, tokenizer = new_model(recipe)
    pairs = recipe.data.held_out("validation")[:4]
    tokenizer.padding_side = side
    plain = [dict(tokenizer(source, text_target=target)) for source, target in pairs]
    worked = [row | {"labels": ids} for row, ids in zip(plain, recipe.data.target_ids(pairs, tokenizer), strict=True)]
    collate = DataCollatorForSeq2Seq(tokenizer, model)
    losses = [model(**collate(rows)).loss.item() for rows in (worked, plain, worked[:2] + plain[2:])]
    assert losses == pytest.approx([losses[0]] * 3, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "pair", "settings", "cause"),
    [
        ("long-multiplication", ("12*12", "145"), {}, r"'12\*12' ends in '144', not in '145'"),
        ("long-multiplication", ("2*3*4", "24"), {}, r"'2\*3\*4' is not"),
        ("long-subtraction", ("5-3", "2"), {"label_smoothing_factor": 0.1}, "leave out label_smoothing_factor"),
        ("words", ("box", "b o k s"), {"label_smoothing_factor": 0.1}, "leave out label_smoothing_factor"),
        ("words", ("box", "b o ɬ"), {}, "tokenizer lacks.*--training.start_from"),
        ("pairs", ("box", "b o ɬ"), {}, "tokenizer lacks.*--training.start_from"),
        ("pairs", ("box", "b o ɬ"), {"label_smoothing_factor": 0.1}, "tokenizer lacks.*--training.start_from"),
    ],
)
def test_what_cannot_be_taught_is_refused_before_a_weight_changes(name, pair, settings, cause, tmp_path):
    model, tokenizer = load_model(STORED / name)
    before = checksum(model)
    with pytest.raises(MaskDecError, match=cause):
        fit(model, tokenizer, [pair], tmp_path, max_steps=1, **settings)
    assert checksum(model) == before


def test_the_working_of_a_users_function_cannot_be_made_up():
    model, tokenizer = new_model(load_recipe("parity", {"data.function": draw}))
    with pytest.raises(MaskDecError, match="Only your own code knows"):
        model(**tokenizer(["10"], text_target=["1"], return_tensors="pt"))


def draw(random, length):
    return f"{random.getrandbits(20):b}", "1", ["odd"]


def test_a_letter_learns_a_longer_run_than_any_before(tmp_path):
    model, tokenizer = load_model(STORED / "words")
    fit(model, tokenizer, SPELLED_OUT, tmp_path, max_steps=60, learning_rate=0.01).save_model(tmp_path)
    for tuned in model, AutoModel.from_pretrained(tmp_path):
        assert answer(tuned, tokenizer, "x") == SPELLED_OUT[0][1]
        assert tuned.config.max_symbols_per_letter == len(SPELLED_OUT[0][1])


def test_an_adapter_that_is_loaded_later_is_not_held_to_the_limits_of_its_base(tmp_path):
    model, tokenizer = load_model(STORED / "words")
    tuned = get_peft_model(model, LORA)
    fit(tuned, tokenizer, [("x", "e k s")], tmp_path, max_steps=80, learning_rate=0.02).save_model()
    later = PeftModel.from_pretrained(AutoModel.from_pretrained(STORED / "words"), tmp_path)
    for tuned in later, AutoModel.from_pretrained(tmp_path):
        assert answer(tuned, tokenizer, "x") == "e k s"


def test_the_domain_follows_the_trainers_data(tmp_path):
    model, tokenizer = load_model(STORED / "addition")
    fit(model, tokenizer, [("1000+1", "1001")], tmp_path, max_steps=1).save_model(tmp_path)
    for tuned in model, AutoModel.from_pretrained(tmp_path):
        answer(tuned, tokenizer, "2000+2")
        assert tuned.config.trained_temperature is None
        for text in "10000+1", "1+2+3":
            with pytest.raises(MaskDecError, match="This model takes"):
                answer(tuned, tokenizer, text)


def test_a_gradient_alone_changes_nothing():
    model, tokenizer = load_model(STORED / "addition")
    before = model.config.to_dict()
    model.train()(**tokenizer(["1000+1"], text_target=["1001"], return_tensors="pt")).loss.backward()
    assert model.eval().config.to_dict() == before


def test_an_edit_in_memory_sets_the_record_aside_until_it_is_undone(tmp_path):
    model, tokenizer = load_model(STORED / "addition")
    before, bias = model.config.to_dict(), model.lm_head.bias.data.clone()
    assert before["trained_temperature"] == 1.091
    model.lm_head.bias.data[3] += 1e-3
    with pytest.warns(UserWarning):
        answer(model, tokenizer, "1000+1")
    model.save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "config.json").read_text())
    assert saved["trained_temperature"] is saved["trained_operands"] is saved["trained_source_length"] is None
    model.lm_head.bias.data.copy_(bias)
    assert model.eval().config.trained_temperature == 1.091
    with pytest.raises(MaskDecError, match="This model takes"):
        answer(model, tokenizer, "1000+1")


def test_a_file_that_another_library_saved_loses_the_record(tmp_path):
    AutoModel.from_pretrained(STORED / "addition").save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt", "saved_by": "another"})
    assert AutoModel.from_pretrained(tmp_path).config.trained_temperature == 1.091
    save_file(weights | {"lm_head.bias": weights["lm_head.bias"] * 2}, tmp_path / "model.safetensors")
    assert AutoModel.from_pretrained(tmp_path).config.trained_temperature is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_another_precision_keeps_the_record(dtype):
    assert AutoModel.from_pretrained(STORED / "addition").to(dtype).eval().config.trained_temperature == 1.091


def test_new_weights_for_a_trained_config_get_no_record_and_take_none_away():
    trained = AutoModel.from_pretrained(STORED / "addition")
    assert MaskDecForConditionalGeneration(trained.config).eval().config.trained_temperature is None
    assert trained.eval().config.trained_temperature == 1.091


def test_an_old_model_that_the_trainer_saved_loses_its_temperature_and_its_lengths(tmp_path):
    shutil.copytree(STORED / "addition", tmp_path, dirs_exist_ok=True)
    (tmp_path / "training_args.bin").touch()
    model, tokenizer = AutoModel.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    assert model.config.trained_temperature is None
    with pytest.warns(UserWarning, match="longer than any seen|before its weights were changed"):
        model.generate(**tokenizer("1000+1", return_tensors="pt"))
    with pytest.raises(MaskDecError, match="second operator"):
        model.generate(**tokenizer("1+2+3", return_tensors="pt"))


@pytest.mark.parametrize(
    ("name", "operator", "task"),
    [
        ("long-addition", "+", "arithmetic"),
        ("long-subtraction", "-", "subtraction"),
        ("long-multiplication", "*", "multiplication"),
    ],
)
def test_a_file_of_problems_makes_an_arithmetic_model_like_any_other(name, operator, task, tmp_path):
    rows = problems(operator, 60, seed=0)
    (tmp_path / "problems.txt").write_text("".join(f"{source}={target}\n" for source, target in rows))
    recipe, drawn = load_recipe(name, {"data.train": tmp_path / "problems.txt"}), load_recipe(name).data
    model, tokenizer = new_model(recipe)
    pairs = [Pair(*row) for row in rows]
    assert set(recipe.data.training_rows(0, 60)) < set(pairs)
    assert recipe.data.target_ids(pairs, tokenizer) == drawn.target_ids(pairs, drawn.tokenizer(reverse=True))
    assert model.config.trained_task["name"] == task
    assert recorded_task(model.config).proof_cases(model.config).problems.startswith(f"a{operator}b for")
    with pytest.raises(MaskDecError, match="This model takes"):
        answer(model, tokenizer, operator.join("123"))


@pytest.mark.parametrize("recipe", ["addition", "words"])
@pytest.mark.filterwarnings("ignore:.*align badly")
def test_sources_without_a_letter_are_never_guessed_at(recipe, tmp_path):
    (tmp_path / "sums.tsv").write_text("".join(f"{a}+{b}+1\t{a + b + 1}\n" for a in range(10) for b in range(4)))
    model, tokenizer = new_model(load_recipe(recipe, {"data.train": tmp_path / "sums.tsv"}))
    model.eval().generate(**tokenizer(["1+2+1"], return_tensors="pt"), max_new_tokens=1)
    with pytest.raises(MaskDecError, match="unknown to this model"):
        answer(model, tokenizer, "1*2+1")


def test_a_file_of_expressions_trains_the_calculator(tmp_path):
    (tmp_path / "lines.txt").write_text("(1+2)*3=9\n2 * -4 = -8\n7-1-1=5\n")
    recipe = load_recipe("calculator", {"data.train": tmp_path / "lines.txt"})
    model, tokenizer = new_model(recipe)
    rows = recipe.data.target_ids(recipe.data.given, tokenizer)
    assert [tokenizer.decode_answer(row) for row in rows] == ["9", "-8", "5"]
    assert all(len(row) > 20 for row in rows) and model.config.trained_task["name"] == "calculator"


@pytest.mark.parametrize(("line", "cause"), [("7-2=4", "'7-2' ends in '5', not in '4'"), ("7+2=9", r"'7\+2' is not")])
def test_a_file_with_a_line_that_has_no_working_is_refused(line, cause, tmp_path):
    (tmp_path / "problems.txt").write_text(f"5-3=2\n{line}\n9-10=-1\n")
    with pytest.raises(MaskDecError, match=cause):
        train(load_recipe("long-subtraction", {"data.train": tmp_path / "problems.txt"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()
