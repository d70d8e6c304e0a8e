"""Seq2SeqTrainer, PEFT, activation checkpointing, resizing, half precision and torch.compile."""

from unittest import mock

import pytest
import torch
from ecosystem.behaviour import ANSWERS, SUMS, observe_here, observe_there
from ecosystem.loopback_hub import Repo
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from support import PLACE_MASKS, ROW_MASKS, tiny_model
from transformers import (
    AutoModel,
    DataCollatorForSeq2Seq,
    GenerationMixin,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

from maskdec import MaskDecError, MaskDecTokenizer, Window

LONG_SUM, LONG_ANSWER = "12" * 15 + "+" + "34" * 15, "46" * 15
MODELS = {
    "classic": {},
    "places": PLACE_MASKS | {"place_embeddings": 5},
    "rotary": {"positions": "rotary", "decoder_pattern": Window(before=2, after=0)},
}


def rows(tokenizer, sums=SUMS, answers=ANSWERS):
    return [dict(tokenizer(text, text_target=answer)) for text, answer in zip(sums, answers, strict=True)]


def batch_for(model, tokenizer=None):
    tokenizer = tokenizer or MaskDecTokenizer()
    return DataCollatorForSeq2Seq(tokenizer, model)(rows(tokenizer))


def answers_of(model, tokenizer, sums=SUMS, **settings):
    sequences = model.generate(**tokenizer(sums, padding=True, return_tensors="pt"), allow_unfamiliar=True, **settings)
    return tokenizer.batch_decode(sequences, skip_special_tokens=True)


def trainer_for(model, tokenizer, data, folder, **settings):
    settings = {"max_steps": 2, "disable_tqdm": True, "use_cpu": True, "predict_with_generate": True} | settings
    return Seq2SeqTrainer(
        model,
        Seq2SeqTrainingArguments(folder, **settings),
        DataCollatorForSeq2Seq(tokenizer, model),
        train_dataset=data,
        eval_dataset=data,
        processing_class=tokenizer,
    )


def without_the_slow_loop():
    return mock.patch.object(GenerationMixin, "generate", side_effect=AssertionError("the slow loop ran"))


def test_the_trainer_teaches_a_new_model(tmp_path):
    tokenizer = MaskDecTokenizer()
    settings = {"max_steps": 60, "learning_rate": 0.02, "save_strategy": "no"}
    trainer = trainer_for(tiny_model(), tokenizer, rows(tokenizer), tmp_path, **settings)
    trainer.train()
    predicted = trainer.predict(rows(tokenizer))
    assert tokenizer.batch_decode(predicted.predictions, skip_special_tokens=True) == ANSWERS
    assert tokenizer.batch_decode(predicted.label_ids, skip_special_tokens=True) == ANSWERS


@pytest.mark.filterwarnings("ignore:An input is longer", "error:An answer was cut")
def test_the_trainers_stored_defaults_cut_no_answer(adder, tokenizer, stranger, tmp_path):
    sums, answers = [*SUMS, LONG_SUM], [*ANSWERS, LONG_ANSWER]
    data = rows(tokenizer, sums, answers)
    settings = {"learning_rate": 1e-6, "per_device_eval_batch_size": 2, "eval_strategy": "steps", "eval_steps": 1}
    trainer = trainer_for(adder, tokenizer, data, tmp_path, **settings)
    trainer.compute_metrics = lambda _: {}  # without one, evaluation does not generate
    trainer.train()
    assert (adder.generation_config.max_length, adder.config.use_cache) == (20, False)
    for beams in 1, 3:
        predictions = trainer.predict(data, num_beams=beams).predictions
        assert tokenizer.batch_decode(predictions, skip_special_tokens=True) == answers

    checkpoint = tmp_path / "checkpoint-2"
    there = observe_there(stranger, checkpoint, sums)
    assert there["texts"] == there["piped"] == answers
    reloaded = AutoModel.from_pretrained(checkpoint)
    assert reloaded.generation_config.max_length == 20
    assert answers_of(reloaded, tokenizer, sums, generation_config=reloaded.generation_config, num_beams=2) == answers
    with without_the_slow_loop():
        assert answers_of(reloaded, tokenizer, sums) == answers


def test_the_trainer_accumulates_uneven_batches_exactly(tmp_path):
    tokenizer, weights = MaskDecTokenizer(), []
    data = rows(tokenizer, [*SUMS, LONG_SUM], [*ANSWERS, LONG_ANSWER])
    for size in 4, 1:
        model = tiny_model()
        settings = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 4 // size}
        trainer_for(model, tokenizer, data, tmp_path, optim="sgd", learning_rate=0.5, **settings).train()
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights)
    assert not torch.allclose(weights[0]["lm_head.weight"], tiny_model().lm_head.weight, atol=1e-3)


def test_the_trainer_resumes_and_evaluates_without_generating(tmp_path):
    tokenizer, models = MaskDecTokenizer(), [tiny_model(**PLACE_MASKS), tiny_model(1, **PLACE_MASKS)]
    settings = {"save_steps": 1, "learning_rate": 0.01, "label_smoothing_factor": 0.1, "predict_with_generate": False}
    for model, checkpoint in zip(models, [None, str(tmp_path / "checkpoint-1")], strict=True):
        trainer = trainer_for(model, tokenizer, rows(tokenizer), tmp_path, **settings)
        trainer.train(checkpoint)
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())
    assert trainer.predict(rows(tokenizer)).predictions[0].shape == (3, 5, len(tokenizer))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("knows_model", [False, True])
def test_a_collated_batch_has_the_loss_of_its_rows(adder, tokenizer, side, knows_model):
    tokenizer.padding_side = side
    collate = DataCollatorForSeq2Seq(tokenizer, adder if knows_model else None, pad_to_multiple_of=8)
    data = rows(tokenizer, answers=["7", "12345", "99"])  # wrong, so that the loss is far from 0
    alone = [adder(**DataCollatorForSeq2Seq(tokenizer)([row]), num_items_in_batch=1).loss for row in data]
    torch.testing.assert_close(adder(**collate(data)).loss, sum(alone) / 11)


def test_lora_trains_saves_and_merges(adder, tokenizer, stranger, tmp_path):
    wanted = ["7", "42", "310"]
    frozen = {name: weight.clone() for name, weight in adder.state_dict().items()}
    lora = LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["q_proj", "v_proj", "fc1", "fc2"], lora_alpha=32)
    model = get_peft_model(adder, lora)
    settings = {"max_steps": 60, "learning_rate": 0.01, "gradient_checkpointing": True}
    trainer = trainer_for(model, tokenizer, rows(tokenizer, answers=wanted), tmp_path, **settings)
    trainer.train()
    model.eval()
    assert answers_of(adder, tokenizer) == answers_of(model, tokenizer) == wanted
    assert answers_of(model, tokenizer, num_beams=3) == wanted
    with model.disable_adapter():
        assert answers_of(model, tokenizer) == ANSWERS

    adapter, base = tmp_path / "checkpoint-60", AutoModel.from_pretrained(adder.name_or_path)
    torch.testing.assert_close(base.state_dict(), frozen)
    reloaded = PeftModel.from_pretrained(base, adapter)
    assert answers_of(reloaded, tokenizer) == wanted
    assert answers_of(AutoModel.from_pretrained(adapter), tokenizer) == wanted

    merged = reloaded.merge_and_unload()
    with without_the_slow_loop():
        assert answers_of(merged, tokenizer) == wanted
    for part in merged, tokenizer:
        part.save_pretrained(tmp_path / "merged")
    assert observe_there(stranger, tmp_path / "merged")["texts"] == observe_here(tmp_path / "merged")["texts"] == wanted


def test_a_pickled_adapter_is_not_loaded(adder, hub, tmp_path, monkeypatch):
    get_peft_model(adder, LoraConfig(target_modules=["q_proj"])).save_pretrained(tmp_path, safe_serialization=False)
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("a pickle was opened"))
    with pytest.raises(MaskDecError, match="only safetensors"):
        AutoModel.from_pretrained(tmp_path)
    hub.repos["me/adapter"] = Repo(private=False, files={file.name: file.read_bytes() for file in tmp_path.iterdir()})
    with pytest.raises(MaskDecError, match=r"adapter_model\.bin is not a safetensors file"):
        AutoModel.from_pretrained("me/adapter")


def gradients(model, forward=None, **inputs):
    model.zero_grad()
    torch.manual_seed(0)
    (model if forward is None else forward)(**inputs).loss.backward()
    return {name: weight.grad for name, weight in model.named_parameters()}


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_activation_checkpointing_recomputes_the_same_gradients(name, reentrant):
    model = tiny_model(**MODELS[name], dropout=0.2).train()
    batch = batch_for(model)
    expected, calls = gradients(model, **batch), []
    enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
    enable({"use_reentrant": reentrant})
    for stack in model.get_encoder(), model.get_decoder():
        stack.layers[0].fc1.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(gradients(model, **batch), expected)
    assert len(calls) == 4


def test_resizing_keeps_what_was_learnt_and_takes_new_symbols(adder, tokenizer, tmp_path):
    known, before = len(tokenizer), adder(**batch_for(adder, tokenizer)).logits
    tokenizer.add_tokens(["x", "mod"])
    adder.resize_token_embeddings(len(tokenizer))
    for part in adder, tokenizer:
        part.save_pretrained(tmp_path)
    model = AutoModel.from_pretrained(tmp_path)
    assert model.config.vocab_size == known + 2
    torch.testing.assert_close(model(**batch_for(model, tokenizer)).logits[..., :known], before)
    assert answers_of(model, tokenizer) == ANSWERS
    learnt = gradients(model, **tokenizer(["7mod2"], text_target=["xmod"], return_tensors="pt"))
    assert learnt["model.encoder.embed_tokens.weight"][known:].any(1).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_loading(adder_folder, tokenizer, dtype, tmp_path):
    AutoModel.from_pretrained(adder_folder, dtype=dtype).save_pretrained(tmp_path)
    model = AutoModel.from_pretrained(tmp_path)
    assert {weight.dtype for weight in model.parameters()} == {dtype}
    for settings in {}, {"num_beams": 3}, {"cache_implementation": "static"}, {"use_cache": False}:
        assert answers_of(model, tokenizer, **settings) == ANSWERS
    assert all(gradient.isfinite().all() for gradient in gradients(model, **batch_for(model, tokenizer)).values())


@pytest.mark.parametrize("name", MODELS)
def test_the_forward_pass_compiles_to_one_graph(name):
    torch.compiler.reset()
    model = tiny_model(**MODELS[name], encoder_layers=1, decoder_layers=1)
    batch = dict(batch_for(model))
    if name == "classic":
        batch["cross_attention_mask"] = torch.ones(1, 1, 5, 8).tril(3)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager" if name == "places" else "eager")
    torch.testing.assert_close(gradients(model, compiled, **batch), gradients(model, **batch))
    del batch["labels"]  # and so with a cache
    with torch.no_grad():
        torch.testing.assert_close(compiled(**batch).logits, model(**batch).logits)


def test_prompt_tuning_teaches_a_model_whose_masks_read_the_tokens(adder, tokenizer):
    torch.manual_seed(0)
    tuned = get_peft_model(adder, PromptTuningConfig(task_type="SEQ_2_SEQ_LM", num_virtual_tokens=4))
    batch = tokenizer(["2+2", "13+100"], text_target=["5", "113"], padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam([weight for weight in tuned.parameters() if weight.requires_grad], lr=0.3)
    for _ in range(100):
        optimizer.zero_grad()
        (loss := tuned(**batch).loss).backward()
        if loss < 0.05:
            break
        optimizer.step()
    for beams in 1, 2:
        answers = tuned.generate(input_ids=batch.input_ids, attention_mask=batch.attention_mask, num_beams=beams)
        assert tokenizer.batch_decode(answers, skip_special_tokens=True) == ["5", "113"]


def test_a_prompt_moves_no_counter():
    encoder, ids = tiny_model(**ROW_MASKS).get_encoder(), MaskDecTokenizer()("12*345", return_tensors="pt").input_ids
    prompted = encoder(inputs_embeds=torch.cat([torch.randn(1, 3, 16), encoder.embed_tokens(ids)], dim=1))
    assert torch.equal(prompted.source_layout[..., 3:], encoder(ids).source_layout)
