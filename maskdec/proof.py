"""Prove that a model is right at every length, by running every context that its masks let a step see.

The task supplies the cases, and docs/length-generalisation.md gives the argument. A user's own task has no such list,
so `check` runs the contexts that its examples meet.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from maskdec.contexts import Tally, step_contexts
from maskdec.data.pairs import Pair
from maskdec.tasks import Task, recorded_task, task_named
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from maskdec.tasks.cases import Case, require_bounded
from maskdec.tasks.found import FoundFunction
from maskdec.tasks.generated import Example
from maskdec.threads import sharing_cores
from maskdec.training.batches import IGNORED, Examples
from modeling_maskdec.domain import named
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.generation_maskdec import LIMITS, TOKEN_IDS, TRAINER_MAX_LENGTH, beyond_greedy
from modeling_maskdec.pipeline_maskdec import answer_texts, encode_batch

MAX_CONTEXTS = 5_000_000
BATCH_SIZE, BATCH_TOKENS = 1024, 2**15
BATCH_PAIRS = 2**21  # of a query and a key, while contexts are counted
SEARCHED_LENGTH, SEARCHED_PROBLEMS = 12, 256  # for a real problem that fails, when a made-up working has
DRAWN, DRAWN_LONGER, LONGER = 20_000, 4_000, 4  # a check draws at the trained lengths, and at up to 4 times them


@dataclass(frozen=True)
class Outcome:
    """`margin` is the right token's smallest lead in logits, met in `problem` after the model had written `working`.

    `answer` is the model's answer to `problem`. A `counterexample` is a problem whose answer is wrong.
    """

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


@dataclass(frozen=True)
class Proof(Outcome):
    field: Any
    sight: str
    scope: str


@dataclass(frozen=True)
class Check(Outcome):
    """`unmet_share` estimates the share of a new long example's steps whose context was not run (Good-Turing)."""

    examples: int
    longest_source: int
    unmet_share: float


def prove(model: Any, tokenizer: Any, max_contexts: int = MAX_CONTEXTS) -> Proof:
    """Run every context of the model's task, or stop at one that fails. A model that records no task must add."""
    record = model.config.trained_task
    if record and task_named(record.get("name")).proof_cases is Task.proof_cases:
        require_bounded(model.config)
        raise MaskDecError(
            "This model learned a task of your own, whose contexts nobody has listed. "
            "Check it on those that examples meet, with --function FILE:NAME or --data FILE."
        )
    return _prove(recorded_task(model.config) if record else ArithmeticCorpus(), model, tokenizer, max_contexts)


def prove_addition(model: Any, tokenizer: Any, max_contexts: int = MAX_CONTEXTS) -> Proof:
    """`prove` for sums, whatever the model was trained on."""
    return _prove(ArithmeticCorpus(), model, tokenizer, max_contexts)


def check(model: Any, tokenizer: Any, pairs: Iterable[Pair] = (), function: Any = None) -> Check:
    """Run every context of the pairs, and of examples that the function draws at the trained lengths and beyond."""
    require_bounded(model.config)
    _require_plain_decoding(model)
    given: list[Pair] = [Example(*pair) for pair in pairs]
    task = _own_task(model.config, function)
    if function is not None:
        longer = replace(task, min_length=task.max_length + 1, max_length=LONGER * task.max_length)
        given += task.training_rows(0, DRAWN) + longer.training_rows(0, DRAWN_LONGER)
    pairs = list(dict.fromkeys(given))
    if not pairs:
        raise MaskDecError("A check needs pairs or a function.")
    if new := tokenizer.unseen(chain.from_iterable(tokenizer.split_texts(pair.source for pair in pairs)), False):
        raise MaskDecError(f"The examples have a symbol that is unknown to this model: {named(new)}.")
    examples = Examples.encode(pairs, tokenizer, task)
    if tokenizer.working and not set(tokenizer.convert_ids_to_tokens(examples.targets.ids.unique())) & {
        *tokenizer.working
    }:
        raise MaskDecError(
            "The model writes working, which these examples lack. Name a function that returns it with --function, "
            "or score the answers alone with `maskdec evaluate`."
        )
    rows, steps, tally = _tallied(model, examples)
    checked = defaultdict(list)
    firsts = np.unique(tally.context * len(tokenizer) + tally.wanted, return_index=True)[1]
    for row, step in zip(rows[firsts].tolist(), steps[firsts].tolist(), strict=True):
        checked[row].append(step)
    targets = task.target_ids([pairs[row] for row in checked], tokenizer)
    tokens = map(tokenizer.convert_ids_to_tokens, targets)
    cases = map(Case, (pairs[row].source for row in checked), tokens, checked.values())
    lengths = examples.sources.lengths.numpy()
    unmet = float((tally.share[lengths[rows] >= np.quantile(lengths, 0.9)] == 1).mean())
    outcome = _run(model, tokenizer, cases)
    return Check(**vars(outcome), examples=len(pairs), longest_source=int(lengths.max()), unmet_share=unmet)


def _own_task(config: Any, function: Any) -> FoundFunction:
    """With the lengths and the automaton that the model records. Without a function, it only spells targets."""
    settings = (config.trained_task or {}).get("settings", {})
    recorded = {name: settings[name] for name in ("min_length", "max_length", "automaton") if name in settings}
    return FoundFunction(function=function or "", **recorded)


def _tallied(model: Any, examples: Examples) -> tuple[np.ndarray, np.ndarray, Tally]:
    """Each step's row and number, shortest rows first, and the tally of their contexts."""
    longest, parts = int((examples.sources.lengths + examples.targets.lengths).max()), []
    for batch in examples.by_length().split(max(BATCH_PAIRS // longest**2, 1)):
        sources, labels = examples[batch].model_inputs(model.device).values()
        contexts = step_contexts(model, sources, model.prepare_decoder_input_ids_from_labels(labels)).cpu()
        rows, steps = (labels.cpu() != IGNORED).nonzero(as_tuple=True)
        parts.append(torch.stack([batch[rows], steps, contexts[rows, steps], labels.cpu()[rows, steps]]))
    rows, steps, contexts, wanted = torch.cat(parts, dim=1).numpy()
    return rows, steps, Tally(contexts, wanted)


def _prove(task: Task, model: Any, tokenizer: Any, max_contexts: int) -> Proof:
    if not tokenizer.arithmetic and isinstance(task, ArithmeticCorpus):
        raise MaskDecError("Cannot prove this model: it was not trained on arithmetic.")
    cases = task.proof_cases(model.config)
    _require_plain_decoding(model)
    if tokenizer.reverse != cases.reverse:
        fault = "does not put the lowest digit first" if cases.reverse else "reverses the text"
        raise MaskDecError(f"Cannot prove this model: its tokenizer {fault}.")
    own = task.tokenizer(cases.reverse)
    if (own.working, own.drop_leading_zeros) != (tokenizer.working, tokenizer.drop_leading_zeros):
        raise MaskDecError(f"Cannot prove this model: its tokenizer does not decode as the {task.name} task's does.")
    if cases.most > max_contexts:
        raise MaskDecError(
            f"The model's receptive field is too large: it makes more than {max_contexts:,} contexts. {cases.sight} "
            "Use fewer layers or narrower patterns, or raise --max-contexts."
        )
    outcome = _run(model, tokenizer, cases.cases)
    if outcome.margin < 0 and not cases.real:
        outcome = replace(outcome, **_wrongly_answered(task, model, tokenizer) or {"counterexample": False})
    dtype = str(model.dtype).removeprefix("torch.")
    scope = f"{cases.problems}, within the model's length limits, decoded greedily by these weights in {dtype}"
    return Proof(**vars(outcome), field=cases.field, sight=cases.sight, scope=scope)


def _run(model: Any, tokenizer: Any, cases: Iterable[Case]) -> Outcome:
    """Stops after the first batch with a wrong token."""
    contexts, margin, worst, step = 0, torch.inf, Case("", []), 0
    with sharing_cores(model):
        for batch in tqdm(_batches(cases), desc="running contexts", unit=" batches", disable=None, leave=False):
            rows, steps = zip(*((row, step) for row, case in enumerate(batch) for step in case.checked), strict=True)
            margins = _margins(model, tokenizer, batch, list(rows), list(steps))
            contexts, least = contexts + len(rows), int(margins.argmin())
            if margins[least] < margin:
                margin, worst, step = float(margins[least]), batch[rows[least]], steps[least]
            if margin < 0:
                break
    answer = answer_texts(model, tokenizer, [worst.source])[0]
    is_whole = worst.tokens[-1] == tokenizer.eos_token  # and then a slip in the working may leave the answer right
    is_right = is_whole and answer == tokenizer.decode_answer(tokenizer.convert_tokens_to_ids(worst.tokens))
    # A smaller lead could be lost to the rounding of another batch shape or kernel.
    required = max(1e-3, 128 * _rounding(model))
    return Outcome(
        contexts, margin, required, worst.source, "".join(worst.tokens[:step]), answer, margin < 0 and not is_right
    )


def _rounding(model: Any) -> float:
    """The relative step between the numbers in a matrix product. torch can be set to round them to TF32 or bf16."""
    backend = torch.backends.cuda if model.device.type == "cuda" else torch.backends.mkldnn
    return max(torch.finfo(model.dtype).eps, {"tf32": 2**-10, "bf16": 2**-7}.get(backend.matmul.fp32_precision, 0))


def _require_plain_decoding(model: Any) -> None:
    """The cases are about the likeliest token, so `generate()` must do nothing else."""
    if model.training:
        raise MaskDecError("The model is in training mode: call model.eval() first.")
    stored = {name: value for name, value in model.generation_config.to_dict().items() if value is not None}
    stored = {name: value for name, value in stored.items() if not name.startswith("_") and name != "use_cache"}
    if stored.get("max_length") == TRAINER_MAX_LENGTH:  # generate() ignores it
        del stored["max_length"]
    unproved = beyond_greedy(stored) + [name for name in (*LIMITS, "min_new_tokens") if stored.get(name)]
    unproved += [name for name in TOKEN_IDS if stored.get(name) != getattr(model.config, name)]
    if unproved:
        raise MaskDecError(
            f"The model's generation config sets {', '.join(sorted(unproved))}, "
            "and running its contexts tells only about plain greedy decoding."
        )


def _batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    """Cases with the same number of tokens."""
    waiting: dict[int, list[Case]] = defaultdict(list)
    for case in cases:
        batch = waiting[len(case.tokens)]
        batch.append(case)
        if len(batch) == BATCH_SIZE or len(batch) * (len(case.source) + len(case.tokens)) >= BATCH_TOKENS:
            yield waiting.pop(len(case.tokens))
    yield from waiting.values()


@torch.inference_mode()
def _margins(model: Any, tokenizer: Any, cases: list[Case], rows: list[int], steps: list[int]) -> Tensor:
    """By how much the right token leads all others at these steps, after the tokens before it."""
    ids, start = tokenizer.get_vocab(), model.config.decoder_start_token_id
    tokens = torch.from_numpy(np.array([[start, *map(ids.get, case.tokens)] for case in cases])).to(model.device)
    sources = encode_batch(tokenizer, [case.source for case in cases]).to(model.device)
    logits = model(sources, decoder_input_ids=tokens[:, :-1], use_cache=False).logits[rows, steps].float()
    right = tokens[:, 1:][rows, steps, None]
    lead = logits.gather(1, right)[:, 0] - logits.scatter(1, right, -torch.inf).amax(1)
    return lead.nan_to_num(nan=-torch.inf).cpu()


def _wrongly_answered(task: Task, model: Any, tokenizer: Any) -> dict[str, Any]:
    """The fields of an outcome, for a real problem that fails."""
    pairs = task.pairs_of_length(SEARCHED_LENGTH, SEARCHED_PROBLEMS)
    for pair, answer in zip(pairs, answer_texts(model, tokenizer, [pair.source for pair in pairs]), strict=True):
        if answer != pair.target:
            return {"problem": pair.source, "working": "", "answer": answer, "counterexample": True}
    return {}
