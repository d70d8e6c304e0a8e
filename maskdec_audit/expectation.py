"""Check the measured masks against those that the user means."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from maskdec_audit import causes
from maskdec_audit.batches import Batch, attention_between, side_pairs
from maskdec_audit.errors import AuditError, Imprecise, NotRun
from maskdec_audit.findings import Finding
from maskdec_audit.masks import LayerMask, measure, spread
from maskdec_audit.probe import Probe

MOST_KEYS = 512  # each takes a pass
LONG = 1024  # a rule is tried at this length, to see whether it hides what a short batch cannot show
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
        usage = "a mask_mod takes tensors of indices (batch, head, query, key), and joins conditions with & and |"
        raise AuditError(f"{usage}. This one raised {type(error).__name__}: {error}") from error
    if allowed.dtype != torch.bool:
        raise AuditError(f"a mask_mod must return booleans, not {allowed.dtype}")
    return allowed.expand(torch.broadcast_shapes(allowed.shape, (1, 1, *shape[2:])))


class Expectation:
    """A rule, a list with one for each layer, or a dict of those by attention. None leaves a mask unjudged."""

    def __init__(self, expect: Any, probe: Probe) -> None:
        self.sides, last = side_pairs(probe.subject.sides), probe.subject.sides[-1]
        self.rules = dict(expect) if isinstance(expect, Mapping) else {attention_between(last, last): expect}
        if not self.rules or set(self.rules) - set(self.sides):
            raise AuditError(f"the keys of expect must be among {list(self.sides)}, not {list(self.rules)}")
        lists = {name: rules if isinstance(rules, list | tuple) else [rules] for name, rules in self.rules.items()}
        self.listed = [(name, rule) for name, rules in lists.items() for rule in rules if rule is not None]
        if not self.listed:
            raise AuditError("expect holds no rule, so it would judge nothing")
        self.by_layer: dict[str, dict[Any, Any]] = {}  # as matched in evaluation mode, since training may drop layers
        heads = probe.subject.config.sizes("num_attention_heads") or {call.heads for call in probe.watch(probe.plain)}
        self.heads = max(heads, default=1)
        # A tensor or a BlockMask sets the size of the audit's own batches.
        shapes = [(name, rule.shape) for name, rule in self.listed if hasattr(rule, "shape")]
        self.rows = max((shape[0] for _, shape in shapes if len(shape) > 2), default=1)
        sizes = (pair for name, shape in shapes for pair in zip(self.sides[name], shape[-2:], strict=False))
        self.lengths = {side: size for side, size in sizes if size > 1}

    def sized(self, probe: Probe) -> Probe:
        """With the lengths of the user's tensors, or past a short window that the config names."""
        return probe.at_lengths(self.lengths) if self.lengths and not probe.given else probe.past_short_windows()

    def grid(self, rule: Any, probe: Probe, queries: Tensor, keys: Tensor) -> Tensor:
        """[batch, queries, keys], True where any head may attend. `queries` and `keys` are False at padding."""
        shape = (len(keys), self.heads, queries.shape[1], keys.shape[1])
        if hasattr(rule, "reads"):  # a pattern, whose positions count real tokens
            if counters := set().union(*rule.reads()) - POSITIONAL:
                raise AuditError(f"{rule} reads {min(counters)}, which the audit does not know; pass its mask(layout)")
            grid = rule.mask(max(shape[2:]))[0, 0].cpu()
            rows, columns = ((real.cumsum(1) - 1).clamp(min=0) for real in (queries, keys))
            return grid[rows[:, :, None], columns[:, None]]
        if callable(rule) or hasattr(rule, "mask_mod"):
            rule = dense_mask(rule, shape, probe.subject.device)
        if not hasattr(rule, "shape"):
            raise AuditError(f"expect takes a pattern, a tensor, a mask_mod or a BlockMask, not {rule!r:.60}")
        grid, needed = torch.as_tensor(rule).cpu(), [shape[0], *shape[2:]]
        if not ((grid == 0) | (grid == 1)).all():
            raise AuditError("a tensor in expect is True where a key may be seen; for an additive mask, pass mask == 0")
        grid = grid.bool().any(1) if grid.ndim == 4 else grid.bool()
        sizes = zip(grid.shape[::-1], needed[::-1], strict=False)
        if grid.ndim > 3 or any(size not in (1, need) for size, need in sizes):
            raise AuditError(f"expect holds a mask of shape {list(grid.shape)}, where {needed} is needed")
        return grid.expand(needed)

    def union(self, attention: str, probe: Probe, batch: Batch) -> Tensor | None:
        """What any layer may see."""
        real = [batch.real[side] for side in self.sides[attention]]
        grids = [self.grid(rule, probe, *real) for name, rule in self.listed if name == attention]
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
        return batch if probe.given else batch.rows(torch.arange(self.rows) % batch.size)

    def check(self, probe: Probe) -> Iterator[Finding]:
        """The first layer that departs from its rule."""
        probe = self.sized(probe)
        if max(probe.lengths.values()) > MOST_KEYS:
            probe.subject.notes.append(f"it judged {MOST_KEYS} keys, evenly spread")
        for found in probe.in_variants(lambda batch: next(filter(None, self._departures(probe, batch)), None)):
            yield found
            return
        # A window or a chunk that is longer than the batch cannot be told from none. A mask_mod may look positions up
        # in a short table, and on a GPU such an error cannot be caught.
        for name, rule in () if probe.given else self.listed:
            if hasattr(rule, "reads") or (callable(rule) and probe.subject.device.type == "cpu"):
                with contextlib.suppress(AuditError):
                    short = self.grid(rule, probe, *(probe.plain.real[side] for side in self.sides[name]))[0]
                    long = self.grid(rule, probe, *torch.ones(2, 1, LONG, dtype=torch.bool))[0]
                    if (short[-1].all() and not long[-1].all()) or (short.all() and not long.all()):
                        raise NotRun(f"the expected mask hides keys only beyond {len(short)} tokens; raise the length")

    def _departures(self, probe: Probe, batch: Batch) -> Iterator[Finding | None]:
        batch, keys = self._rows(probe, batch), {side: torch.arange(size) for side, size in probe.lengths.items()}
        masks = measure(probe, batch, {side: spread(each, MOST_KEYS) for side, each in keys.items()})
        for attention in dict(self.listed):
            layers, outside = ([m for m in each if m.attention == attention] for each in (masks, masks.outside))
            union, real = self.union(attention, probe, batch), [batch.real[side] for side in self.sides[attention]]
            if not layers and (attention == "cross" or not outside):
                raise NotRun(f"the layers are out of sight, and no output shows what the {attention} attention sees")
            if not layers:
                yield _as_a_whole(probe, batch, outside[0], union)
                continue
            rules, any_attends = self._matched(attention, layers), any(mask.attentions for mask in layers)
            for mask in (*layers, *outside):
                if (name := (mask.layer, mask.module)) not in rules:
                    yield _departure(probe, batch, mask, union, None)
                elif rules[name] is not None:  # a convolution that stands among attention layers may see less
                    meant = self.grid(rules[name], probe, *real)
                    yield _departure(probe, batch, mask, meant, meant if mask.attentions or not any_attends else None)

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


def _departure(probe: Probe, batch: Batch, mask: LayerMask, most: Any, least: Any) -> Finding | None:
    """Where a mask shows more than `most`, or less than `least`."""
    pairs = mask.between_tokens(batch)
    shown = pairs & mask.allowed & ~most[..., mask.keys]
    hidden = pairs & ~mask.allowed & (False if least is None else least[..., mask.keys])
    if not shown.any() and (hidden & (mask.change.size > 0)).any() and probe.tolerance > 2**-10:
        raise Imprecise("in this precision, rounding cannot be told from a faint effect")
    if not (shown | hidden).any():
        return None
    found = mask.finding(shown | hidden)
    calls = probe.watch(batch, *mask.sides, row=found.row or 0) if probe.sides_differ else []
    pair = found.query, found.key
    if calls and not mask.mixes and all(call.allowed[pair] and not call.zeroed_after[pair] for call in calls):
        raise NotRun(f"the attention of {mask.title} has no effect, as when its output weights start at 0")
    is_outside = shown.any() and calls and not any(call.allowed[pair] or call.filled[pair] for call in calls)
    cause = causes.outside_attention(probe.survey.convolves) if is_outside else ""
    fault = "sees a key that it should not" if shown.any() else "does not see a key that it should"
    return replace(found, summary=f"a query {fault}", cause=cause)


def _as_a_whole(probe: Probe, batch: Batch, mask: LayerMask, meant: Any) -> Finding | None:
    """The whole model's reach is held against that of a layer for each attention call, or of any number of layers."""
    step = (meant | torch.eye(meant.shape[-1], dtype=torch.bool)).float()
    most, further = step > 0, step @ step > 0
    for _ in range((mask.attentions or meant.shape[-1]) - 1):
        if not torch.equal(most, further):
            most, further = further, further.float() @ step > 0
    probe.subject.notes.append("the layers are out of sight, so it judged what the model sees as a whole")
    finding, pairs = _departure(probe, batch, mask, most, meant), mask.between_tokens(batch)
    as_one, as_all = (torch.equal(mask.allowed & pairs, each[..., mask.keys] & pairs) for each in (meant, most))
    if not (finding or as_one or (as_all and not torch.equal(most, further))):
        raise NotRun("as a whole it sees what several such layers could, which does not show what each one sees")
    return finding
