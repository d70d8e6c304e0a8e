"""Training that a page asks for, cut to one step of a small model."""

from dataclasses import replace

import maskdec.training

SMALL = ["--model.d_model=16", "--model.ffn_dim=16", "--model.num_attention_heads=2", "--training.precision=fp32"]


def train_briefly(page, request):
    def one_step(recipe, *arguments, train=maskdec.training.train, **options):
        sizes = {name: 20 for name in ("validation_size", "test_size") if hasattr(recipe.data, name)}
        data, training = replace(recipe.data, **sizes), replace(recipe.training, steps=1)
        return train(replace(recipe, data=data, training=training), *arguments, **options)

    page.training_options = SMALL
    request.getfixturevalue("monkeypatch").setattr(maskdec.training, "train", one_step)
