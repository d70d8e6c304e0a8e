"""Ways to reach inside one forward pass of any torch code, with no hook on the model and no knowledge of its layout."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

SDPA = "scaled_dot_product_attention"
HALVES = (torch.float16, torch.bfloat16)
MASKED = -5000.0  # a score below this was put there by a mask: the mildest fill in common use is -1e4

# A mode sees torch's own function as one call. This copy of it does not hand itself over, so its steps are seen.
_multi_head_attention = FunctionType(
    functional.multi_head_attention_forward.__code__,
    vars(functional) | {"has_torch_function": lambda _: False},
    argdefs=functional.multi_head_attention_forward.__defaults__,
)


Call = tuple[tuple[Any, ...], dict[str, Any]]  # its positional and its named arguments


class Instrument(TorchFunctionMode):
    """Sees each torch call by name, and may replace its arguments and its result."""

    def prepare(self, name: str, /, *args: Any, **kwargs: Any) -> Call:
        return args, kwargs

    def observe(self, name: str, result: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        return result

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.multi_head_attention_forward:  # look inside nn.MultiheadAttention
            with self:
                return _multi_head_attention(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        args, kwargs = self.prepare(name, *args, **kwargs or {})
        result = func(*args, **kwargs)
        if not (isinstance(result, Tensor) and result.is_floating_point()) or result.is_nested:
            return result
        return self.observe(name.strip("_"), result, *args, **kwargs)


class NoDropout(Instrument):
    """Switches every dropout off, whether a module, a function or an argument of fused attention."""

    def prepare(self, name: str, /, *args: Any, **kwargs: Any) -> Call:
        if name != SDPA and "dropout" not in name:
            return args, kwargs
        place, keyword = (4, "dropout_p") if name == SDPA else (1, "p")
        if len(args) > place:
            return (*args[:place], 0.0, *args[place + 1 :]), kwargs
        return args, kwargs | {keyword: 0.0}


class SinglePrecision(Instrument):
    """Runs a model of half precision in float32, one call at a time, so that its weights stay as they are."""

    def prepare(self, name: str, /, *args: Any, **kwargs: Any) -> Call:
        def single(value: Any) -> Any:
            if isinstance(value, torch.dtype) and value in HALVES:
                return torch.float32
            return value.float() if isinstance(value, Tensor) and value.dtype in HALVES else value

        kept = bool(re.fullmatch("__get__|size|dim|__setitem__|[a-z_]*[a-z]_", name))  # only read about, or written to
        return (*args[:kept], *map(single, args[kept:])), {key: single(each) for key, each in kwargs.items()}


class Jitter(Instrument):
    """Disturbs each product about as much as rounding does, to measure how far this model carries rounding errors."""

    PRODUCTS = {"linear", "matmul", "addmm", "bmm", "baddbmm", "einsum", "softmax", SDPA}

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)
        self.applied = False

    def observe(self, name: str, result: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        if name not in self.PRODUCTS and not name.startswith("conv"):
            return result
        self.applied = True
        tf32 = result.is_cuda and (name.startswith("conv") or torch.backends.cuda.matmul.fp32_precision == "tf32")
        # Half precision rounds once, at the end. Single precision rounds at each term of the sum.
        error = max(torch.finfo(result.dtype).eps / 2, 2**-11 if tf32 else 2**-20)
        noise = torch.randn(result.shape, generator=self.generator).to(result.device)
        return (result * (1 + error * noise)).to(result.dtype)


class Nudge(Instrument):
    """Moves the embeddings at some positions and leaves their ids alone, for masks that are made from the ids."""

    def __init__(self, ids: Tensor, where: Tensor, generator: torch.Generator) -> None:
        super().__init__()
        self.ids, self.where, self.generator = ids, where, generator
        self.applied = False

    def observe(self, name: str, result: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        if name not in ("embedding", "getitem", "masked_scatter") or result.ndim != 3 or len(args) < 2:
            return result
        for own, where in ((self.ids, self.where), (self.ids.T, self.where.T)):
            # An image's features are written over the embeddings of its placeholders.
            overwritten = name == "masked_scatter" and self.applied and result.shape[:-1] == own.shape
            if overwritten or _stand_for(args[name == "getitem"], own):
                self.applied = True
                noise = torch.randn(result.shape, generator=self.generator) * where[..., None]
                return result + noise.to(result) * result.std()
        return result


def _stand_for(looked_up: Any, ids: Tensor) -> bool:
    """Whether these are the ids, but for placeholders that a model replaces with one id of its vocabulary."""
    if not isinstance(looked_up, Tensor) or looked_up.shape != ids.shape:
        return False
    looked_up = looked_up.cpu()
    replaced = looked_up[looked_up != ids].unique()
    return len(replaced) == 0 or len(replaced) == 1 < len(looked_up.unique())


class Soften(Instrument):
    """Evens attention weights out, so that a key which is allowed and all but ignored shows. A weight of 0 stays 0."""

    def __init__(self, lengths: list[int]) -> None:
        super().__init__()
        self.lengths, self.attentions = lengths, 0

    def prepare(self, name: str, /, *args: Any, **kwargs: Any) -> Call:
        self.attentions += "attention" in name
        return ((args[0] / 16, *args[1:]) if name == SDPA and args else args), kwargs

    def observe(self, name: str, result: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        if name != "softmax" or not (result.ndim > 3 or (result.ndim == 3 and result.shape[-1] in self.lengths)):
            return result
        self.attentions += 1
        return torch.where(result > 1e-30, result ** (1 / 16), result)


class Survey(Instrument):
    """Notes what a model calls, on which devices, and what it does with its inputs as they come."""

    def __init__(self, inputs: list[Tensor], note_device: Callable[[torch.device], None]) -> None:
        super().__init__()
        self.inputs, self.note_device = inputs, note_device
        self.names: set[str] = set()
        self.compared: set[int] = set()  # the ids that it looks for
        self.vocab_size: int | None = None
        self.convolves_input = False

    def prepare(self, name: str, /, *args: Any, **kwargs: Any) -> Call:
        self.names.add(name := name.strip("_"))
        for each in (each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)):
            self.note_device(each.device)
        if name in ("eq", "ne", "embedding", "conv1d") and len(args) > 1 and self._is_input(args[0]):
            if name == "embedding":
                self.vocab_size = min(len(args[1]), self.vocab_size or len(args[1]))
            self.compared |= {args[1]} if type(args[1]) is int else set()
            self.convolves_input |= name == "conv1d" and args[0].shape == self.inputs[0].shape
        return args, kwargs

    @property
    def convolves(self) -> bool:
        return any(name.startswith("conv") for name in self.names)

    @property
    def only_attends(self) -> bool:
        return not (self.convolves or self.names & {"lstm", "gru", "rnn_tanh", "rnn_relu"})

    def _is_input(self, tensor: Any) -> bool:
        forms = [form for each in self.inputs for form in ((each, each.T) if each.ndim == 2 else (each,))]
        fitting = [form for form in forms if isinstance(tensor, Tensor) and form.numel() == tensor.numel()]
        return any(torch.equal(tensor.cpu().flatten(), form.flatten().to(tensor.dtype)) for form in fitting)


@dataclass
class Attention:
    """One attention call. The grids are [query, key], and True where any head has the property."""

    heads: int
    allowed: Tensor  # the mask leaves the score as it is
    filled: Tensor  # the whole row is masked, with a finite number, so the softmax spreads over it all
    zero_score: Tensor
    zeroed_after: Tensor
    mask_added: bool  # a 0/1 mask was added to the scores


class Watch(Instrument):
    """Records how each softmax over a grid of scores was masked, in one row of a batch."""

    def __init__(self, row: int = 0, rows: int = 1) -> None:
        super().__init__()
        self.row, self.rows = row, rows
        self.calls: list[Attention] = []
        self.plus_mask: Tensor | None = None
        self.weights: Tensor | None = None

    def observe(self, name: str, result: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        if result.ndim < 3:
            return result
        if name == SDPA:
            self._fused(*args, **kwargs)
        elif name == "softmax":
            scores = tensors[0]
            self._record(scores, scores == 0, math.prod(scores.shape[:-2]), _same(scores, self.plus_mask))
            self.weights = result.clone()
        elif name == "matmul" and self.weights is not None and tensors[0].shape == self.weights.shape:
            self._drop_null_key(tensors[1])
        elif name in ("add", "iadd", "baddbmm") and any(map(_is_zero_one, tensors)):
            self.plus_mask = result.clone()
        elif name in ("mul", "imul", "masked_fill", "where") and self.weights is not None:
            weights = self.weights.to(result)
            if result.shape == weights.shape and ((result == weights) | (result == 0)).all():
                self.calls[-1].zeroed_after |= self._any_head((result == 0) & (weights > 0))
        return result

    def _fused(
        self, query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *more: Any, **named: Any
    ) -> None:
        bias = torch.zeros(1, query.shape[-2], key.shape[-2])
        if named.get("is_causal") or any(more[1:2]):
            bias = torch.full_like(bias, -math.inf).triu(1)
        added = attn_mask is not None and attn_mask.is_floating_point() and _is_zero_one(attn_mask)
        if attn_mask is not None:
            mask = attn_mask.cpu()
            bias = bias + mask if mask.is_floating_point() else bias.masked_fill(~mask, -math.inf)
        self._record(bias, torch.zeros_like(bias, dtype=torch.bool), math.prod(query.shape[:-2]), added)
        self._drop_null_key(value)

    def _drop_null_key(self, value: Tensor) -> None:
        """A last key that holds no data, and that every query sees, is no token."""
        call, self.weights = self.calls[-1], None
        if call.allowed[:, -1].all() and not value[..., -1, :].any():
            vars(call).update({name: each[:, :-1] for name, each in vars(call).items() if isinstance(each, Tensor)})

    def _record(self, scores: Tensor, zero_score: Tensor, grids: int, mask_added: bool) -> None:
        allowed = scores > MASKED
        filled = ~allowed.any(-1, keepdim=True) & scores.isfinite()
        allowed, filled, zero_score = map(self._any_head, (allowed, filled, zero_score))
        heads = grids // self.rows
        self.calls.append(Attention(heads, allowed, filled, zero_score, torch.zeros_like(allowed), mask_added))

    def _any_head(self, cells: Tensor) -> Tensor:
        if len(cells) % self.rows == 0:  # otherwise one grid serves all rows
            cells = cells.unflatten(0, (self.rows, -1))[self.row]
        return cells.flatten(0, -3).any(0).cpu()


def _is_zero_one(tensor: Tensor) -> bool:
    return bool(((tensor == 0) | (tensor == 1)).all() and tensor.any() and not tensor.all())


def _same(scores: Tensor, other: Tensor | None) -> bool:
    return other is not None and torch.equal(scores, other.to(scores))
