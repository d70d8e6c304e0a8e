import pytest
import torch
from hypothesis import settings
from support import PAD, PLACE_MASKS, tiny_model

from maskdec import MaskDecTokenizer
from maskdec.tasks.arithmetic import ArithmeticCorpus
from maskdec.training.muon import Muon

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def adder_folder(tmp_path_factory):
    """A small model with the masks of `long-addition`, trained until it adds."""
    corpus = ArithmeticCorpus(max_digits=4, carry_share=0.3, train_size=None)
    tokenizer = MaskDecTokenizer(corpus.symbols, reverse=True)
    model = tiny_model(
        **PLACE_MASKS,
        vocab_size=len(tokenizer),
        d_model=48,
        ffn_dim=128,
        num_attention_heads=4,
        encoder_layers=1,
        decoder_layers=1,
        trained_source_length=corpus.longest_source,
        trained_target_length=corpus.longest_target,
        trained_operands=corpus.operands,
    ).train()
    matrices = [layer.weight for layer in model.model.modules() if isinstance(layer, torch.nn.Linear)]
    others = [weight for weight in model.parameters() if not any(weight is matrix for matrix in matrices)]
    optimizers = [Muon(matrices, lr=0.02, weight_decay=0.1), torch.optim.AdamW(others, lr=0.01, fused=True)]
    steps, size = 700, 64
    schedules = [torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps) for optimizer in optimizers]

    def padded(texts, target):
        rows = [torch.tensor(row) for row in tokenizer.encode_texts(texts, target)]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)

    for step in range(steps):
        sources, targets = zip(*corpus.training_rows(step * size, (step + 1) * size), strict=True)
        model(padded(sources, False), labels=padded(targets, True)).loss.backward()
        for part in (*optimizers, *schedules):
            part.step()
        model.zero_grad()

    folder = tmp_path_factory.mktemp("adder")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
