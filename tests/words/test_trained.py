"""Models of the words recipe, as users meet them."""

import base64
import json
import re
from itertools import product

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments, pipeline
from words.languages import ENDINGS, inflect, made_up_words, pronounce

from maskdec import MaskDecError, MaskDecWarning, attention_report
from maskdec.evaluation import evaluate
from maskdec.loading import load_model
from maskdec.training import load_recipe, train
from maskdec_cli import main
from modeling_maskdec.walking import with_steps


def answers_of(model, tokenizer, words):
    sequences = model.generate(**tokenizer(words, padding=True, return_tensors="pt"))
    return tokenizer.batch_decode(sequences, skip_special_tokens=True)


def piped(model, tokenizer):
    return pipeline("maskdec", model=model, tokenizer=tokenizer, device="cpu")


def test_rules_learned_on_12_letters_hold_at_300(speaker):
    words = made_up_words(40, [300], seed=1)
    assert evaluate(*speaker, [(word, pronounce(word)) for word in words]).exact_match >= 0.95


def test_five_words_joined_into_one_lose_no_symbols(speaker):
    words = made_up_words(200, range(6, 13), seed=2)
    compounds = ["".join(words[start : start + 5]) for start in range(0, len(words), 5)]
    apart, joined = (evaluate(*speaker, [(text, pronounce(text)) for text in texts]) for texts in (words, compounds))
    assert joined.symbol_error_rate <= apart.symbol_error_rate + 0.005


def test_no_string_of_three_consonants_gets_an_empty_or_runaway_answer(speaker):
    answers = answers_of(*speaker, list(map("".join, product("bchnstx", repeat=3))))
    assert {len(answer.split()) for answer in answers} <= set(range(1, 7))  # `x` alone writes two


def test_case_makes_no_difference(speaker, recwarn):
    assert answers_of(*speaker, ["shine", "Shine", "SHINE"]) == ["ʃ i n e"] * 3
    assert piped(*speaker)("BOX", lexicon={"box": "b o"})[0]["generated_text"] == "b o"
    assert not [warning for warning in recwarn if warning.category is MaskDecWarning]


def test_tags_are_seen_from_far_away_and_unseen_characters_are_copied(inflector):
    words = ["bonesatohinasebonesato", "aжo7t", "ßono", "tinΩ"]
    rows = [(f"{word}\t{tags}", inflect(word, tags)) for word in words for tags in ENDINGS]
    with pytest.warns(MaskDecWarning, match="no source had"):
        answers = piped(*inflector)([source for source, _ in rows])
        assert evaluate(*inflector, rows).exact_match == 1
    assert [answer["generated_text"] for answer in answers] == [target for _, target in rows]


def test_the_best_answers_differ_as_text(speaker):
    texts = [answer["generated_text"] for answer in piped(*speaker)("anna", num_return_sequences=8, return_scores=True)]
    assert texts[0] == "a n a" and len(set(texts)) == len(texts) > 1


def test_alignments(speaker, speaker_folder, capsys):
    (answer,) = piped(*speaker)("annex", align=True)
    assert answer["alignment"] == [("a", ["a"]), ("n", ["n"]), ("n", []), ("e", ["e"]), ("x", ["k", "s"])]
    assert main(["predict", str(speaker_folder), "--align", "annex"]) == 0
    assert main(["predict", str(speaker_folder), "--align", "--sentences", "a box."]) == 0
    assert capsys.readouterr().out == "a n e k s\ta:a n:n n:_ e:e x:k+s\na | b o k s .\ta:a b:b o:o x:k+s\n"


def test_another_model_refuses_to_align(request):
    with pytest.raises(MaskDecError, match="words recipe"):
        piped(*load_model(request.config.rootpath / "tests/released/v1/pairs"))("a", align=True)


def test_validation_is_what_decoding_gives_for_the_last_step(speaker_folder):
    results = json.loads((speaker_folder / "metrics.json").read_text())
    assert results["best_step"] == results["steps"] and results["validation"]["exact_match"] > 0.95


def test_the_report_draws_the_moving_mask(speaker):
    page = attention_report(*speaker, "abxtoxab")
    data = json.loads(re.search(r"<script[^>]*application/json[^>]*>(.*?)</script>", page, re.S)[1])
    cross = data["recording"]["attentions"]["cross"]
    mask = np.frombuffer(base64.b64decode(cross["mask"]), np.uint8).reshape(-1, 10)
    heads = [head for head, letter in enumerate("abxtoxab") for _ in range(3 if letter == "x" else 2)] + [8]
    assert mask.tolist() == [[abs(key - head - 1) <= 2 for key in range(10)] for head in heads]


def test_a_number_alone_is_refused_even_by_a_model_that_knows_its_digits(speaker, monkeypatch):
    model, tokenizer = speaker
    domain = model.config.domain
    monkeypatch.setattr(model.config, "domain", domain | {"symbols": [*domain["symbols"], "3"], "rules": []})
    assert piped(model, tokenizer)("33", lexicon={"33": "TH"})[0]["generated_text"] == "TH"
    with pytest.raises(MaskDecError, match="has a number"):
        piped(model, tokenizer)("3.3")


def test_tags_without_letters_are_refused(inflector):
    with pytest.raises(MaskDecError, match="has tags, but no letters"):
        piped(*inflector)("\tV;PST")


@pytest.mark.filterwarnings("ignore:with corrections alone", "ignore:the sizes come from")
@pytest.mark.parametrize("mix", [False, True])
def test_corrections_are_learned_in_either_case(speaker, speaker_folder, mix, tmp_path):
    (tmp_path / "fixes.tsv").write_text("BOSTON\tb ɔ s t n\nAbbe\ta b\n", encoding="utf-8")
    settings = {"training.start_from": speaker_folder, "data.train": tmp_path / "fixes.tsv"}
    settings |= {"data.mix": speaker_folder.with_name("pairs.tsv")} if mix else {"data.corrections": True}
    train(load_recipe("words", settings | {"training.learning_rate": 0.01}), tmp_path / "fixed")
    model, tokenizer = load_model(tmp_path / "fixed")
    assert answers_of(model, tokenizer, ["boston", "Boston", "abbe"]) == ["b ɔ s t n", "b ɔ s t n", "a b"]
    assert tokenizer.source_symbols == speaker[1].source_symbols
    assert model.config.max_symbols_per_letter >= speaker[0].config.max_symbols_per_letter


@pytest.mark.parametrize("side", ["left", "right"])
def test_plain_labels_get_the_steps_that_the_model_writes(speaker, side):
    model, tokenizer = speaker
    words = made_up_words(20, range(1, 10), seed=2)
    batch = tokenizer(
        words, text_target=list(map(pronounce, words)), padding=True, padding_side=side, return_tensors="pt"
    )
    labels = with_steps(model, batch.pop("labels"), **batch)
    assert labels.masked_fill(labels < 0, tokenizer.pad_token_id).equal(model.generate(**batch)[:, 1:])


@pytest.mark.parametrize("adapter", [False, True])
def test_the_trainer_fine_tunes_from_plain_pairs(speaker, adapter, tmp_path):
    model, tokenizer = speaker
    words = made_up_words(48, range(3, 7), seed=3)
    dialect = [pronounce(word).replace("b", "b h") for word in words]
    rows = [dict(tokenizer(word, text_target=answer)) for word, answer in zip(words[:40], dialect, strict=False)]
    torch.manual_seed(0)
    if adapter:
        model = get_peft_model(model, LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules="all-linear", lora_alpha=32))
    settings = {"max_steps": 40, "learning_rate": 0.01, "per_device_train_batch_size": 20, "save_strategy": "no"}
    arguments = Seq2SeqTrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True, **settings)
    assert answers_of(model, tokenizer, words[40:]) != dialect[40:]
    Seq2SeqTrainer(model, arguments, DataCollatorForSeq2Seq(tokenizer, model), train_dataset=rows).train()
    assert answers_of(model, tokenizer, words[40:]) == dialect[40:]
