"""The greedy loop around a traced step, inside the graph.

The inner loop takes steps. The outer one runs it in rounds, and between them drops the rows that have ended.
"""

from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from maskdec.export.graph import ABSENT, Value, Values, as_value, depends_on, loop, only_if, op, to_model
from maskdec.export.lowering import Lowering
from maskdec.export.narrow import DENSE_TO_LENGTH, needed_forms
from maskdec.export.tensors import Ranges
from maskdec.export.tracing import Step, trace

ROUND_TOKENS = 256  # and a sixteenth of the source: each step copies the round's logits, and each round the source
LARGEST_BLOCK = 128  # of steps that are guessed at once, for one row
PASSES_TO_SETTLE = 8


class Greedy:
    """A model, traced in each form that it needs."""

    def __init__(self, model: Any) -> None:
        forms = needed_forms(model.config)
        self.decoders = [Decoder(Step(model, sparse), depth=len(forms) - 1) for sparse in forms]

    def to_model(self, ranges: Ranges | None = None) -> onnx.ModelProto:
        """With `ranges`, the linear layers are quantised."""
        input_ids, most = Value("input_ids"), Value("max_new_tokens")
        batch = _length(input_ids, 0)
        state = {"ids": input_ids, "most": most, "written": _filled(0, batch, [0]), "scores": _filled(0.0, batch)}
        if len(self.decoders) == 1:
            state = self.decoders[0].decode(state, ranges)
        else:
            is_long = op.Squeeze(op.Greater(_length(input_ids, 1), DENSE_TO_LENGTH))
            for decoder, is_due in zip(self.decoders, (op.Not(is_long), is_long), strict=True):
                state = only_if(is_due, state, partial(decoder.decode, ranges=ranges))
        declare = helper.make_tensor_value_info
        return to_model(
            [
                declare(input_ids.name, TensorProto.INT64, ["batch", "source_length"]),
                declare(most.name, TensorProto.INT64, [1]),
            ],
            [
                (declare("output_ids", TensorProto.INT64, ["batch", "answer_length"]), state["written"]),
                (declare("scores", TensorProto.FLOAT, ["batch"]), state["scores"]),
            ],
        )


class Decoder:
    """The loops around one form of the step. They stand inside `depth` others."""

    def __init__(self, step: Step, depth: int) -> None:
        self.step, self.config, self.depth = step, step.model.config, depth
        self.program, self.shapes = trace(step), step.shapes()
        self.input_ids = Value("input_ids")
        self.ranges: Ranges | None = None
        self.carried = self._find_carried()

    def decode(self, given: Values, ranges: Ranges | None) -> Values:
        """Fills in `written` and `scores`, for the source's `ids` and with `most` tokens at most."""
        self.input_ids, self.most, self.ranges = given["ids"], given["most"], ranges
        self.batch = _length(self.input_ids, 0)
        start = {name: given[name] for name in ("written", "scores")} | {
            "rows": op.Range(0, op.Squeeze(self.batch), 1),
            "tokens": _filled(self.config.decoder_start_token_id, self.batch, [1]),
        }
        return given | loop(self.depth + 1, start | {name: self._first(name) for name in self.carried}, self._round)

    def _take_step(self, inputs: Values) -> Values:
        inputs = inputs | {"input_ids": self.input_ids}
        return Lowering(self.program, self.ranges).run([inputs.get(name, Value(name)) for name in self.shapes])

    def _find_carried(self) -> list[str]:
        """The parts of the state that some later step reads."""
        outputs, carried = self._take_step({}), ["logits", *["needed"] * self.step.forgets]
        while new := sorted(depends_on(outputs[name] for name in carried) & outputs.keys() - set(carried)):
            carried += new
        return [name for name in self.shapes if name in carried]

    def _first(self, name: str) -> Value:
        """No keys yet, and the counters of a step before the first."""
        sizes = [self.batch if size == "rows" else [0 if size == "past" else size] for size in self.shapes[name]]
        return _filled(-1 if name == "last.order" else 0.0 if name.startswith(("keys", "values")) else 0, *sizes)

    def _round(self, _turn: Value, state: Values) -> tuple[Value, Values]:
        rows, count = state["rows"], _length(state["rows"], 0)
        room = op.Sub(self.most, _length(state["written"], 1))
        quota = op.Min(room, op.Add(op.Div(_length(self.input_ids, 1), 16), ROUND_TOKENS))
        start = {name: state[name] for name in ("tokens", *self.carried)}
        start |= {"live": _filled(1, count, [1]), "logits": _filled(0.0, count, [0], [self.config.vocab_size])}
        if self.step.takes_blocks:
            start["pace"] = _length(self.input_ids, 1)
            end = loop(self.depth + 2, start, lambda _, inner: self._settle_block(rows, quota, inner))
        else:
            end = loop(self.depth + 2, start, lambda _, inner: self._write_one(rows, inner), op.Squeeze(quota))

        tokens, scores = self._read_logits(end["logits"])
        block = _filled(self.config.pad_token_id, self.batch, _length(tokens, 1))
        places = op.Unsqueeze(rows, [1])
        following = {
            "written": op.Concat(state["written"], op.ScatterND(block, places, tokens), axis=1),
            "scores": op.ScatterND(state["scores"], places, scores, reduction="add"),
        }
        live = _indices(op.Reshape(end["live"], [-1]))
        following |= {"rows": op.Gather(rows, live), "tokens": op.Gather(op.Slice(end["tokens"], [0], [1], [1]), live)}
        for name in self.carried:
            following[name] = op.Gather(end[name], live) if self.shapes[name][0] == "rows" else end[name]
        go_on = op.And(op.Greater(op.Size(live), 0), op.Less(_length(tokens, 1), room))
        return op.Squeeze(go_on), following

    def _read_logits(self, logits: Value) -> tuple[Value, Value]:
        """The tokens, with padding after <eos>, and the log-probability of each row."""
        tokens = _likeliest(logits)
        is_over = op.Greater(op.CumSum(op.Sub(1, self._goes_on(tokens)), 1, exclusive=1), 0)
        scores = op.ReduceMax(
            op.LogSoftmax(op.Div(logits, float(self.config.trained_temperature or 1))), [2], keepdims=0
        )
        scores = op.ReduceSum(op.Where(is_over, 0.0, scores), [1], keepdims=0)
        return op.Where(is_over, self.config.pad_token_id, tokens), scores

    def _write_one(self, rows: Value, state: Values) -> tuple[Value, Values]:
        outputs = self._take_step(state | {"rows": rows})
        tokens = _likeliest(outputs["logits"])
        following = {
            "tokens": tokens,
            "live": op.Mul(state["live"], self._goes_on(tokens)),
            "logits": op.Concat(state["logits"], outputs["logits"], axis=1),
        }
        kept = self._keep(outputs, outputs["needed"]) if self.step.forgets else outputs
        return _enough_left(following["live"], rows), kept | following

    def _settle_block(self, rows: Value, quota: Value, state: Values) -> tuple[Value, Values]:
        """As `Greedy.in_parallel`: after its first token, the block is a guess, and settles up to its first mistake."""
        count, fed = _length(rows, 0), state["tokens"]
        outputs = self._take_step(state | {"rows": rows})
        predicted = _likeliest(outputs["logits"])
        ends = op.CumSum(op.Sub(1, self._goes_on(predicted)), 1)
        live = op.Mul(state["live"], _ones_where(op.Equal(ends, 0)))
        guess = op.Pad(fed, [-1, 1], -1, [1])  # nothing was guessed after the block, which counts as a mistake
        wrong = op.ReduceMax(op.Mul(live, _ones_where(op.Not(op.Equal(predicted, guess)))), [0], keepdims=0)
        last = op.ArgMax(op.Concat(op.Slice(wrong, [0], [-1]), [1], axis=0))
        settled = op.Add(last, 1)
        logits = op.Concat(state["logits"], op.Slice(outputs["logits"], [0], settled, [1]), axis=1)

        # The block follows how fast tokens settle. Many rows keep the processor busy without guessing.
        pace = op.Add(op.Div(op.Mul(state["pace"], PASSES_TO_SETTLE - 1), PASSES_TO_SETTLE), settled)
        left = op.Sub(quota, _length(logits, 1))
        size = op.Min(pace, op.Div(LARGEST_BLOCK, op.Mul(count, count)), left)
        filled = op.Pad(predicted, [0, LARGEST_BLOCK], ABSENT, [1])
        following = {
            "tokens": op.Slice(filled, last, op.Add(last, op.Max(size, 1)), [1]),
            "live": op.Gather(live, last, axis=1),
            "logits": logits,
            "pace": op.Min(pace, 2 * LARGEST_BLOCK),
        }
        following |= {name: op.Gather(outputs[name], last, axis=1) for name in self.carried if name.startswith("last.")}
        needed = op.Slice(outputs["needed"], [0], op.Add(_length(state["kept"], 2), settled))
        go_on = op.And(_enough_left(following["live"], rows), op.Squeeze(op.Greater(left, 0)))
        return go_on, self._keep(outputs, needed) | following

    def _keep(self, outputs: Values, needed: Value) -> Values:
        steps = _indices(needed)
        grown = [name for name in self.carried if "past" in self.shapes[name]]
        return outputs | {name: op.Gather(outputs[name], steps, axis=2) for name in grown}

    def _goes_on(self, tokens: Value) -> Value:
        """0 at <eos>, and 1 at any other token."""
        return op.Gather((np.arange(self.config.vocab_size) != self.config.eos_token_id).astype(np.int64), tokens)


def _enough_left(live: Value, rows: Value) -> Value:
    """Whether too few rows have ended to be worth copying the others."""
    return op.Greater(op.ReduceSum(live, keepdims=0), op.Div(op.Size(rows), 2))


def _likeliest(logits: Value) -> Value:
    return op.ArgMax(logits, axis=2, keepdims=0)


def _length(tensor: Value, axis: int) -> Value:
    return op.Shape(tensor, start=axis, end=axis + 1)


def _filled(number: float, *sizes: Any) -> Value:
    return op.Expand(number, op.Concat(*map(as_value, sizes), axis=0))


def _indices(chosen: Value) -> Value:
    return op.Squeeze(op.NonZero(chosen), [0])


def _ones_where(condition: Value) -> Value:
    return op.Cast(condition, to=TensorProto.INT64)
