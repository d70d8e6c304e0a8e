"""Check the measured masks against those that the user means."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from maskdec_audit import causes
from maskdec_audit.batches import Batch, Side, attention_between, side_pairs
from maskdec_audit.errors import AuditError, Imprecise, NotRun
from maskdec_audit.findings import Finding
from maskdec_audit.masks import LayerMask, MeasuredMasks, measure, spread
from maskdec_audit.probe import Probe

MOST_KEYS = 512  # each takes a pass
LONG = 2048  # a rule is tried at this length, to see whether it hides what a short batch cannot show
POSITIONAL = {"position", "order", "is_token"}  # the counters of a pattern that a length alone gives


def dense_mask(mask: Any, shape: tuple[int, int, int, int], device: Any = "cpu") -> Tensor:
    """A FlexAttention `mask_mod` or `BlockMask` as booleans that broadcast to [batch, heads, queries, keys]."""
    if hasattr(mask, "mask_mod"):  # a kernel skips the blocks that are not listed, whatever the function says
        blocks, (height, width), (queries, keys) = mask.to_dense().bool(), mask.BLOCK_SIZE, mask.seq_lengths
        listed = blocks[:, :, torch.arange(queries) // height][..., torch.arange(keys) // width].cpu()
        shape = (max(shape[0], len(listed)), max(shape[1], listed.shape[1]), queries, keys)
        return listed & dense_mask(mask.mask_mod, shape, blocks.device)
    indices = [torch.arange(size, device=device).view(-1, *[1] * (3 - axis)) for axis, size in enumerate(shape)]
    try:
        allowed = torch.as_tensor(mask(*indices)).cpu()
    except Exception as error:  # it is the user's code
        raise AuditError(
            f"a mask_mod takes tensors of indices (batch, head, query, key), and joins conditions with & and |. "
            f"This one raised {type(error).__name__}: {error}"
        ) from error
    if allowed.dtype != torch.bool:
        raise AuditError(f"a mask_mod must return booleans, not {allowed.dtype}")
    return allowed.expand(torch.broadcast_shapes(allowed.shape, (1, 1, *shape[2:])))


class Expectation:
    """A rule, a list with one for each layer, or a dict of those by attention. None leaves a mask unjudged."""

    def __init__(self, expect: Any, probe: Probe) -> None:
        sides = probe.subject.sides
        self.sides = side_pairs(sides)
        self.rules = dict(expect) if isinstance(expect, Mapping) else {attention_between(sides[-1], sides[-1]): expect}
        if len(sides) == 1 and len(self.rules) == 1 and set(self.rules) < {"encoder", "decoder"}:
            self.rules = dict(zip(self.sides, self.rules.values(), strict=True))
        if not self.rules or set(self.rules) - set(self.sides):
            raise AuditError(f"the keys of expect must be among {list(self.sides)}, not {list(self.rules)}")
        self.by_layer: dict[str, dict[Any, Any]] = {}  # as matched in evaluation mode, since training may drop layers
        self.heads = max(probe.subject.config.sizes("num_attention_heads"), default=0)
        with contextlib.suppress(NotRun):
            self.heads = self.heads or max((call.heads for call in probe.watch(probe.plain)), default=1)
        self.lengths: dict[Side, int] = {}  # a tensor or a BlockMask sets the length of the audit's own batches
        for attention in self.rules:
            for rule in self._listed(attention):
                sizes = getattr(rule, "seq_lengths", getattr(rule, "shape", ())[-2:])
                self.lengths |= {
                    side: size for side, size in zip(self.sides[attention], sizes, strict=False) if size > 1
                }

    def _listed(self, attention: str) -> list[Any]:
        rules = self.rules.get(attention)
        return [rule for rule in (rules if isinstance(rules, list | tuple) else [rules]) if rule is not None]

    def sized(self, probe: Probe) -> Probe:
        """With the lengths of the user's tensors, or past a short window that the config names."""
        return probe.at_lengths(self.lengths) if self.lengths and not probe.given else probe.past_short_windows()

    def grid(self, rule: Any, probe: Probe, queries: Tensor, keys: Tensor) -> Tensor:
        """[batch, queries, keys], True where any head may attend. `queries` and `keys` are False at padding."""
        shape = (len(keys), self.heads or 1, queries.shape[1], keys.shape[1])
        if hasattr(rule, "reads"):  # a pattern, whose positions count real tokens
            if counters := set().union(*rule.reads()) - POSITIONAL:
                raise AuditError(f"{rule} reads {min(counters)}, which the audit does not know; pass its mask(layout)")
            grid = rule.mask(max(shape[2:]))[0, 0].cpu()
            rows, columns = ((real.cumsum(1) - 1).clamp(min=0) for real in (queries, keys))
            return grid[rows[:, :, None], columns[:, None]]
        if not (callable(rule) or hasattr(rule, "mask_mod") or hasattr(rule, "shape")):
            raise AuditError(f"expect takes a pattern, a tensor, a mask_mod or a BlockMask, not {rule!r:.60}")
        is_flex = callable(rule) or hasattr(rule, "mask_mod")
        grid = dense_mask(rule, shape, probe.subject.device) if is_flex else torch.as_tensor(rule).cpu()
        if not ((grid == 0) | (grid == 1)).all():
            raise AuditError(
                "a tensor in expect must be True where a key may be seen; for an additive mask, pass mask == 0"
            )
        grid = grid.bool().any(1) if grid.ndim == 4 else grid.bool()
        try:
            return grid.expand(shape[0], *shape[2:])
        except RuntimeError:
            raise AuditError(
                f"expect holds a mask of shape {list(grid.shape)}, where {[shape[0], *shape[2:]]} is needed"
            ) from None

    def union(self, attention: str, probe: Probe, batch: Batch) -> Tensor | None:
        """What any layer may see."""
        real = [batch.real[side] for side in self.sides[attention]]
        grids = [self.grid(rule, probe, *real) for rule in self._listed(attention)]
        return torch.stack(grids).any(0) if grids else None

    def may_stop(self, probe: Probe) -> Tensor:
        """The positions of the last side before which no query may see that position or a later one."""
        side = probe.subject.sides[-1]
        sized, length = self.sized(probe), probe.lengths[side]
        allowed = self.union(attention_between(side, side), sized, self._rows(sized, sized.plain))
        furthest = torch.arange(length) if allowed is None else (allowed.any(0) * torch.arange(len(allowed[0]))).amax(1)
        stops = furthest.cummax(0).values[:-1] < torch.arange(1, len(furthest))
        return torch.cat([torch.tensor([True]), stops, torch.zeros(length, dtype=torch.bool)])[:length]

    def _rows(self, probe: Probe, batch: Batch) -> Batch:
        """Of the audit's own rows, as many as the user's tensors have."""
        shapes = [getattr(rule, "shape", ()) for attention in self.rules for rule in self._listed(attention)]
        rows = max((shape[0] for shape in shapes if len(shape) > 2), default=1)
        return batch if probe.given else batch.rows(torch.arange(rows) % batch.size)

    def check(self, probe: Probe) -> Iterator[Finding | str]:
        """Yields a finding for the first layer that departs from its rule, and notes on what could not be judged."""
        probe = self.sized(probe)
        sides = {self.sides[attention][1] for attention in self.rules}
        keys = {side: spread(torch.arange(size), MOST_KEYS) for side, size in probe.lengths.items() if side in sides}
        if any(len(keys[side]) < probe.lengths[side] for side in keys):
            yield f"it judged {MOST_KEYS} keys, evenly spread"
        for when, batch in probe.variants().items():
            batch = self._rows(probe, batch)
            try:
                masks = measure(probe, batch, keys)
            except NotRun:
                if not when:  # trouble with padding is another check's to report
                    raise
                continue
            for attention in filter(self._listed, self.rules):
                for result in self._judge(attention, probe, batch, masks, when):
                    yield result
                    if isinstance(result, Finding):
                        return
        self._require_length(probe)

    def _judge(self, attention: str, probe: Probe, batch: Batch, masks: MeasuredMasks, when: str) -> Iterator[Any]:
        layers, outside = ([mask for mask in each if mask.attention == attention] for each in (masks, masks.outside))
        union, real = self.union(attention, probe, batch), [batch.real[side] for side in self.sides[attention]]
        if not layers:
            if attention == "cross" or not outside:
                raise NotRun(f"the layers are out of sight, and no output shows what the {attention} attention sees")
            yield from _as_a_whole(probe, batch, outside[0], union, when)
            return
        rules, any_attends = self._matched(attention, layers), any(mask.attentions for mask in layers)
        for mask in (*layers, *outside):
            most, least = union, None  # what lies outside the layers, or is a convolution among them, may see less
            if (name := (mask.layer, mask.module)) in rules:
                most = None if rules[name] is None else self.grid(rules[name], probe, *real)
                least = most if mask.attentions or not any_attends else None
            if most is not None and (finding := _departure(probe, batch, mask, most, least, when)):
                yield finding

    def _matched(self, attention: str, layers: list[LayerMask]) -> dict[Any, Any]:
        rules, names = self.rules[attention], [(mask.layer, mask.module) for mask in layers]
        if not isinstance(rules, list | tuple):
            return dict.fromkeys(names, rules)
        if attention not in self.by_layer:
            attending = [name for name, mask in zip(names, layers, strict=True) if mask.attentions]
            if len(rules) not in (len(names), len(attending)):
                found = ", ".join(str(module) for _, module in names)
                raise AuditError(f"expect lists {len(rules)} masks, and {len(names)} layers mix positions: {found}")
            self.by_layer[attention] = dict(zip(names if len(rules) == len(names) else attending, rules, strict=True))
        return self.by_layer[attention]

    def _require_length(self, probe: Probe) -> None:
        """A window or a chunk that is longer than the batch cannot be told from none."""
        for attention, (own, side) in () if probe.given else self.sides.items():
            for rule in (rule for rule in self._listed(attention) if not hasattr(rule, "shape")):
                sizes = (probe.lengths[own], probe.lengths[side]), (LONG, LONG)
                with contextlib.suppress(AuditError):  # a rule may look its positions up in a short table
                    short, long = (
                        self.grid(rule, probe, *(torch.ones(1, n).bool() for n in each))[0] for each in sizes
                    )
                    if (short[-1].all() and not long[-1].all()) or (short.all() and not long.all()):
                        raise NotRun(f"the expected mask hides keys only beyond {sizes[0][0]} tokens; raise the length")


def _departure(probe: Probe, batch: Batch, mask: LayerMask, most: Any, least: Any, when: str) -> Finding | None:
    """Where a mask shows more than `most`, or less than `least`."""
    pairs = mask.between_tokens(batch)
    shown = pairs & mask.allowed & ~most[..., mask.keys]
    hidden = pairs & ~mask.allowed & (False if least is None else least[..., mask.keys])
    if not shown.any() and (hidden & (mask.change.size > 0)).any() and probe.tolerance > 2**-10:
        raise Imprecise("in this precision, rounding cannot be told from a faint effect")
    if not (shown | hidden).any():
        return None
    place, cause = mask.place(probe, shown | hidden), ""
    calls = probe.watch(batch, *mask.sides, row=place["row"] or 0) if shown.any() and probe.sides_differ else []
    if calls and not any((call.allowed | call.filled)[place["query"], place["key"]] for call in calls):
        cause = causes.outside_attention(probe.survey.convolves)
    fault = "sees a key that it should not" if shown.any() else "does not see a key that it should"
    return Finding(check="expect", summary=f"a query {fault}{when}", cause=cause, **place)


def _as_a_whole(probe: Probe, batch: Batch, mask: LayerMask, meant: Any, when: str) -> Iterator[Finding | str]:
    """The whole model's reach is held against that of a layer for each attention call, or of any number of layers."""
    step = (meant | torch.eye(meant.shape[-1], dtype=torch.bool)).float()
    most, further = step > 0, step @ step > 0
    for _ in range((mask.attentions or meant.shape[-1]) - 1):
        if not torch.equal(most, further):
            most, further = further, further.float() @ step > 0
    yield "the layers are out of sight, so it judged what the model sees as a whole"
    if finding := _departure(probe, batch, mask, most, meant, when):
        yield finding
    pairs = mask.between_tokens(batch)
    as_one, as_all = (torch.equal(mask.allowed & pairs, each[..., mask.keys] & pairs) for each in (meant, most))
    if not (when or as_one or (as_all and not torch.equal(most, further))):
        raise NotRun("as a whole it sees what several such layers could, which does not show what each one sees")
