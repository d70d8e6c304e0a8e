"""Prove that a model is right at every length, by running every context that its masks let a step see.

The task supplies the cases. docs/length-generalisation.md gives the argument.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from maskdec.tasks import Task, recorded_task, task_record
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from maskdec.tasks.cases import Case
from maskdec.threads import sharing_cores
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.generation_maskdec import LIMITS, TOKEN_IDS, TRAINER_MAX_LENGTH, beyond_greedy
from modeling_maskdec.pipeline_maskdec import answer_texts, encode_batch

MAX_CONTEXTS = 5_000_000
BATCH_SIZE = 1024
SEARCHED_LENGTH, SEARCHED_PROBLEMS = 12, 256  # for a real problem that fails, when a made-up working has


@dataclass(frozen=True)
class Proof:
    """`margin` is the right token's smallest lead in logits, met in `problem` after the model had written `working`.

    `answer` is the model's answer to `problem`. A `counterexample` is a problem whose answer is wrong.
    """

    field: Any
    sight: str
    scope: str
    contexts: int
    margin: float
    required_margin: float
    problem: str
    working: str
    answer: str
    counterexample: bool

    @property
    def passed(self) -> bool:
        return self.margin > self.required_margin


def prove(model: Any, tokenizer: Any, max_contexts: int = MAX_CONTEXTS) -> Proof:
    """Run every context of the model's task, or stop at one that fails. A model that records no task must add."""
    task = recorded_task(model.config) if task_record(model.config) else ArithmeticCorpus()
    return _prove(task, model, tokenizer, max_contexts)


def prove_addition(model: Any, tokenizer: Any, max_contexts: int = MAX_CONTEXTS) -> Proof:
    """`prove` for sums, whatever the model was trained on."""
    return _prove(ArithmeticCorpus(), model, tokenizer, max_contexts)


def _prove(task: Task, model: Any, tokenizer: Any, max_contexts: int) -> Proof:
    if not tokenizer.arithmetic and isinstance(task, ArithmeticCorpus):
        raise MaskDecError("Cannot prove this model: it was not trained on arithmetic.")
    cases = task.proof_cases(model.config)
    _require_plain_decoding(task, model, tokenizer)
    if cases.most > max_contexts:
        raise MaskDecError(
            f"The model's receptive field is too large: it makes more than {max_contexts:,} contexts. {cases.sight} "
            "Use fewer layers or narrower patterns, or raise max_contexts."
        )
    contexts, margin, worst = 0, torch.inf, Case("", [])
    with sharing_cores(model):
        for batch in tqdm(_batches(cases.cases), desc="proving", unit=" batches", disable=None, leave=False):
            margins = _margins(model, tokenizer, batch)
            contexts += len(batch)
            if margins.min() < margin:
                margin, worst = float(margins.min()), batch[int(margins.argmin())]
            if margin < 0:
                break
    problem, working, is_wrong = worst.source, "".join(worst.tokens[:-1]), margin < 0 and cases.real
    if margin < 0 and not cases.real and (found := _wrongly_answered(task, model, tokenizer)):
        problem, working, is_wrong = found, "", True
    dtype = str(model.dtype).removeprefix("torch.")
    scope = (
        f"{cases.problems} for whole numbers without leading zeros, within the model's length limits, "
        f"decoded greedily by these weights in {dtype}"
    )
    # A smaller lead could be lost to the rounding of another batch shape or kernel.
    required = max(1e-3, 128 * _rounding(model))
    answer = answer_texts(model, tokenizer, [problem])[0]
    return Proof(cases.field, cases.sight, scope, contexts, margin, required, problem, working, answer, is_wrong)


def _rounding(model: Any) -> float:
    """The relative step between the numbers in a matrix product. torch can be set to round them to TF32 or bf16."""
    backend = torch.backends.cuda if model.device.type == "cuda" else torch.backends.mkldnn
    return max(torch.finfo(model.dtype).eps, {"tf32": 2**-10, "bf16": 2**-7}.get(backend.matmul.fp32_precision, 0))


def _require_plain_decoding(task: Task, model: Any, tokenizer: Any) -> None:
    """The cases are about the likeliest token, so `generate()` and the tokenizer must do nothing else."""
    if model.training:
        raise MaskDecError("Cannot prove a model in training mode: call model.eval() first.")
    if not tokenizer.reverse:
        raise MaskDecError("Cannot prove this model: its tokenizer does not put the lowest digit first.")
    own = task.tokenizer(reverse=True)
    if (own.working, own.drop_leading_zeros) != (tokenizer.working, tokenizer.drop_leading_zeros):
        raise MaskDecError(f"Cannot prove this model: its tokenizer does not decode as the {task.name} task's does.")
    stored = {name: value for name, value in model.generation_config.to_dict().items() if value is not None}
    stored = {name: value for name, value in stored.items() if not name.startswith("_") and name != "use_cache"}
    if stored.get("max_length") == TRAINER_MAX_LENGTH:  # generate() ignores it
        del stored["max_length"]
    unproved = beyond_greedy(stored) + [name for name in (*LIMITS, "min_new_tokens") if stored.get(name)]
    unproved += [name for name in TOKEN_IDS if stored.get(name) != getattr(model.config, name)]
    if unproved:
        raise MaskDecError(
            f"Cannot prove this model: its generation config sets {', '.join(sorted(unproved))}, "
            "and the proof is about plain greedy decoding."
        )


def _batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    """Cases with the same number of tokens."""
    waiting = defaultdict(list)
    for case in cases:
        waiting[len(case.tokens)].append(case)
        if len(waiting[len(case.tokens)]) == BATCH_SIZE:
            yield waiting.pop(len(case.tokens))
    yield from waiting.values()


@torch.inference_mode()
def _margins(model: Any, tokenizer: Any, cases: list[Case]) -> Tensor:
    """By how much each case's last token leads all others, after the tokens before it."""
    ids, start = tokenizer.get_vocab(), model.config.decoder_start_token_id
    tokens = torch.tensor([[start, *(ids[token] for token in case.tokens)] for case in cases], device=model.device)
    sources = encode_batch(tokenizer, [case.source for case in cases]).to(model.device)
    logits = model(sources, decoder_input_ids=tokens[:, :-1], use_cache=False).logits[:, -1].float()
    right = tokens[:, -1:]
    lead = logits.gather(1, right)[:, 0] - logits.scatter(1, right, -torch.inf).amax(1)
    return lead.nan_to_num(nan=-torch.inf)


def _wrongly_answered(task: Task, model: Any, tokenizer: Any) -> str | None:
    pairs = task.pairs_of_length(SEARCHED_LENGTH, SEARCHED_PROBLEMS)
    answers = answer_texts(model, tokenizer, [pair.source for pair in pairs])
    return next((pair.source for pair, answer in zip(pairs, answers, strict=True) if answer != pair.target), None)
