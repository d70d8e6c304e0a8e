def prepare(page, request):
    page.stand_in("runs/words", request.getfixturevalue("speaker_folder"))


def check(page):
    model, tokenizer, dialect = page.names["model"].eval(), page.names["tokenizer"], page.names["dialect"]
    written = model.generate(**tokenizer(list(dialect), return_tensors="pt"))
    assert tokenizer.batch_decode(written, skip_special_tokens=True) == list(dialect.values())
