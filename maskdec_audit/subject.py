"""One way to call any model, and to read what it returns: a transformers model, a plain module or a function."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from maskdec_audit.batches import IGNORED, SIDES, Batch, Kind, Outputs, Side
from maskdec_audit.configs import Config
from maskdec_audit.errors import AuditError
from maskdec_audit.instruments import Survey
from maskdec_audit.modes import evaluating

ID_NAMES = ("input_ids", "decoder_input_ids")
MASK_NAMES = ("attention_mask", "decoder_attention_mask")
CPU = torch.device("cpu")


class Subject(contextlib.ExitStack):
    """The model under audit, in evaluation mode. On exit its modes and all random states are as they were."""

    def __init__(
        self, model: Any, fields: Mapping[str, Any], kind: Any = None, vocab_size: Any = None, pad_token_id: Any = None
    ) -> None:
        super().__init__()
        if not callable(model):
            raise AuditError(f"the audit takes a model or a function, not {type(model).__name__}; load it first")
        if kind not in (None, *SIDES):
            raise AuditError(f"kind must be 'encoder', 'decoder' or 'encoder-decoder', not {kind!r}")
        self.model, self.config, self.parameters = model, Config(model), _parameters_of(model)
        self.name: str = getattr(model, "__name__", type(model).__name__)
        owner = getattr(model, "__self__", model)  # a bound method brings its module along
        self.module = owner if isinstance(owner, nn.Module) else None
        self.roots = [] if self.module is None else [self.module]  # for a function, the modules that it calls
        is_pair = {"tgt", "target", "target_ids", "decoder_input_ids"} & set(self.positional[1:])
        guessed: Kind = "encoder-decoder" if is_pair else "encoder"
        self.kind: Kind = kind or (self.config.kind(model, fields) if self.config else guessed)
        self.sides = SIDES[self.kind]
        self.vocab_size = vocab_size or self.config.vocab_size
        if pad_token_id is not None and not 0 <= pad_token_id < (self.vocab_size or sys.maxsize):
            raise AuditError(f"pad_token_id {pad_token_id} is outside the vocabulary of {self.vocab_size} tokens")
        self.pad_token_id = pad_token_id if pad_token_id is not None else next(iter(self.token_ids("pad")), None)

        self.input_names = dict(zip(self.sides, ID_NAMES, strict=False))
        self.mask_names = {side: name for side, name in zip(self.sides, MASK_NAMES, strict=False) if self.takes(name)}
        self.features_first = False  # the model takes its floats as [batch, features, time]
        self.pooled_width: int | None = None  # set where a pooled output is as wide as the input is long
        self.tapped: Outputs = {}  # a layer's output in the last call, to be read in place of the model's
        self.notes: list[str] = []  # on what the running check could judge
        self.random_states: dict[Any, Callable[[], Any]] = {}  # each puts a generator beside the CPU's back
        weights = (each for root in self.roots for each in root.parameters())
        tensors = (*weights, *(each for each in fields.values() if isinstance(each, Tensor)))
        self.device = next((each.device for each in tensors if not each.is_meta), CPU)

    def __enter__(self) -> "Subject":
        self.enter_context(evaluating(self.model))
        self.enter_context(torch.random.fork_rng(devices=[]))
        self.callback(self.rewind)
        self._note_device(self.device)
        if numpy := sys.modules.get("numpy"):  # speech models draw their training masks from it
            self.random_states[numpy] = partial(numpy.random.set_state, numpy.random.get_state())
        return self

    def rewind(self) -> None:
        for restore in self.random_states.values():
            restore()

    def _note_device(self, device: torch.device) -> None:
        if device.type not in ("cpu", "meta") and device not in self.random_states:
            backend = torch.get_device_module(device.type)
            self.random_states[device] = partial(backend.set_rng_state, backend.get_rng_state(device), device)

    def survey(self, batch: Batch) -> Survey:
        """Run once, to learn what no signature tells: a function's modules and device, and what becomes of the input.

        An error is left for the first real run to report.
        """

        def adopt(module: nn.Module, _inputs: Any) -> None:
            if not any(module is each for root in self.roots for each in root.modules()):
                self.roots.append(module)
                self.enter_context(evaluating(module))

        def runs() -> bool:
            with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
                if self.module is None:
                    stack.enter_context(nn.modules.module.register_module_forward_pre_hook(adopt))
                with torch.compiler.set_stance("force_eager"), survey:
                    self.call(batch)
                return True
            return False

        survey = Survey(list(batch.inputs.values()), self._note_device)
        ran, devices = runs(), [each for each in self.random_states if isinstance(each, torch.device)]
        if devices and self.device == CPU:
            self.device = devices[0]
            if not runs() and ran:  # it moves its input itself
                self.device = CPU
        return survey

    @property
    def modules(self) -> list[nn.Module]:
        return list(dict.fromkeys(module for root in self.roots for module in root.modules()))

    @property
    def positional(self) -> list[str]:
        return [name for name, each in self.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]

    def token_ids(self, *roles: str) -> list[int]:
        return [token for token in self.config.token_ids(*roles) if token < (self.vocab_size or 0)]

    def takes(self, name: str) -> bool:
        return name in self.parameters or any(each.kind is each.VAR_KEYWORD for each in self.parameters.values())

    def inputs(self, batch: Batch) -> list[Tensor]:
        """Copies, since a model may write into its input."""
        inputs = [batch.inputs[side].to(self.device, copy=True) for side in self.sides]
        return [each.mT if self.features_first and each.ndim == 3 else each for each in inputs]

    def call(self, batch: Batch, model: Callable[..., Any] | None = None, **options: Any) -> Any:
        """`model` stands in for the one under audit."""
        model, inputs, options = model or self.model, self.inputs(batch), self._arguments(batch) | options
        if batch.labels_alone:  # the target's position t holds label t - 1
            labels, scored = options["labels"][:, :-1], options["labels"][:, :-1] != IGNORED
            labels[scored] = inputs.pop()[:, 1:][scored]
        names = list(self.input_names.values())[: len(inputs)]
        by_keyword = self.config or all(each.kind is each.VAR_KEYWORD for each in self.parameters.values())
        if not all(name in self.parameters or (by_keyword and self.takes(name)) for name in names):
            names = [name for name in self.positional if name not in (*MASK_NAMES, *options)][: len(inputs)]
        if len(names) < len(inputs):
            return model(*inputs, **options)
        return model(**dict(zip(names, inputs, strict=True)), **options)

    def _arguments(self, batch: Batch) -> dict[str, Any]:
        """Everything beside the inputs that the model is called with."""
        arguments: dict[str, Any] = {"output_hidden_states": True, "return_dict": True} if self.config else {}
        if batch.arguments is not None:
            arguments |= batch.arguments
        else:
            arguments |= {"use_cache": False} if self.config else {}
            if batch.send_masks:
                arguments |= {name: batch.real[side].long() for side, name in self.mask_names.items()}
        return {
            name: value.to(self.device, copy=True) if isinstance(value, Tensor) else value
            for name, value in arguments.items()
            if self.takes(name)
        }

    def read(self, result: Any, batch: Batch) -> Outputs:
        """The output at each position of each side, where the model returns it, and a pooled one such as a score."""
        outputs = dict(self.tapped)
        for name, side, value in self.returned(result, batch):
            length, width = batch.real[side].shape[1], value.shape[1] if value.ndim > 1 else 1
            if value.ndim > 2 and width >= length:  # prompts that a model adds itself come first
                outputs.setdefault(side, value[:, -length:])
            elif side != self.sides[-1] or any(word in name for word in ("loss", "state", "pooler", "mask")):
                continue
            elif value.ndim == 2 and width == length != self.pooled_width and not (self.config and name == "logits"):
                outputs.setdefault(side, value[..., None])
            elif side not in outputs or side in self.tapped or _is_score(name, value):
                outputs.setdefault("pooled", value.reshape(batch.size, 1, -1))
        if not {self.sides[-1], "pooled"} & set(outputs):
            shape = [*batch.real[self.sides[-1]].shape, "features"]
            raise AuditError(f"it returned no tensor of shape {shape}, and none with a value for each row")
        return dict(sorted(outputs.items(), key=lambda item: ("source", "target", "pooled").index(item[0])))

    def returned(self, result: Any, batch: Batch) -> list[tuple[str, Side, Tensor]]:
        """The float tensors with the batch's rows, by name and side. Those that a loss is made from come first."""
        if not isinstance(result, Mapping | tuple | list):
            result = vars(result) if hasattr(result, "__dataclass_fields__") else [torch.as_tensor(result)]
        fields = dict(result if isinstance(result, Mapping) else ((str(at), each) for at, each in enumerate(result)))
        states = fields.get("decoder_hidden_states", fields.get("hidden_states"))
        fields["hidden_states"] = states[-1] if isinstance(states, tuple | list) and states else states
        names = dict.fromkeys(["logits", "last_hidden_state", *(["hidden_states"] if self.config else []), *fields])
        return [
            (name, self.sides[0 if name == "encoder_last_hidden_state" else -1], value)
            for name in names
            if isinstance(value := fields.get(name), Tensor) and value.is_floating_point()
            if value.shape[:1] == (batch.size,)
        ]


def _is_score(name: str, value: Tensor) -> bool:
    """Beside an output for each position, only a number for each row counts as pooled, or a vector with a name."""
    return value.numel() == len(value) or (value.ndim == 2 and not name.isdigit())


def _parameters_of(model: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    model = getattr(model, "_orig_mod", model)  # torch.compile hides the signature
    try:
        return inspect.signature(model.forward if isinstance(model, nn.Module) else model).parameters
    except ValueError:  # compiled code has none
        return {}
