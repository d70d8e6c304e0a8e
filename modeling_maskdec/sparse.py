"""Cut a sparse pattern into small dense tiles, in time and memory that grow with the keys seen.

A tile is a few queries and every key that one of them may see. Tiles have one shape, so they fold into the batch
dimension, and ordinary attention runs on them with ordinary gradients.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .bands import Both, Either, Pattern
from .counters import Layout

FEW_KEYS = 8  # with no more keys than this, each query is a tile of its own
SMALLEST_TILE, LARGEST_TILE = 16, 128
LOWEST = -(2**63)


class Tiles(NamedTuple):
    queries: Tensor  # [B, N, Q] indices into the queries of each row
    keys: Tensor  # [B, N, K] indices into its keys
    used: Tensor  # [B, N, K]; False where a key only fills its tile up


class Tiling(NamedTuple):
    groups: list[Tiles]
    slots: Tensor  # [B, T]: where each query stands when the groups' tiles are laid end to end


class Run(NamedTuple):
    """Each query's keys in one band: `length` of the sorted `keys`, from `start` on."""

    keys: Tensor  # [B, S] indices
    start: Tensor  # [B, T]
    length: Tensor  # [B, T]


class KeyIndex:
    """Keys sorted by each band's coordinate. A source is sorted once, and each step then searches it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.sorted: dict[Pattern, list[tuple[Tensor, Tensor]]] = {}

    def runs(self, pattern: Pattern, query: Layout) -> list[Run]:
        """Runs that together hold every key that the pattern allows."""
        if isinstance(pattern, Either):
            return self.runs(pattern.left, query) + self.runs(pattern.right, query)
        if isinstance(pattern, Both):  # either side holds them all
            for one, other in (pattern.left, pattern.right), (pattern.right, pattern.left):
                if (queries := one.condition(query)) is not None:
                    return [run._replace(length=run.length * queries) for run in self.runs(other, query)]
            sides = self.runs(pattern.left, query), self.runs(pattern.right, query)
            return min(sides, key=lambda runs: sum(int(run.length.sum()) for run in runs))
        if pattern not in self.sorted:
            padding = self.layout["is_token"] == 0
            coordinates = [band.coordinate.masked_fill(padding, LOWEST) for band in pattern.bands(query, self.layout)]
            self.sorted[pattern] = [coordinate.sort() for coordinate in coordinates]
        bounds = pattern.bands(query, self.layout.map(lambda table: table[..., :1]))  # they depend on no key
        runs = []
        for band, (coordinate, keys) in zip(bounds, self.sorted[pattern], strict=True):
            start = torch.searchsorted(coordinate, band.low.contiguous())
            stop = torch.searchsorted(coordinate, band.high.contiguous(), right=True)
            runs.append(Run(keys, start, stop - start))
        return runs


def plan_tiles(runs: list[Run], largest_share: float) -> Tiling | None:
    """Tile the queries, unless they see more than `largest_share` of the keys on average."""
    seen = torch.stack([run.length for run in runs]).sum(0)
    typical = float(seen.float().mean())
    if typical > largest_share * runs[0].keys.shape[1]:
        return None
    if int(seen.max()) <= FEW_KEYS:
        return tile_each_query(runs)
    size = min(max(int(typical), SMALLEST_TILE), LARGEST_TILE)
    # Queries that see the same keys share a tile, and the few that see far more than the rest get tiles of their own.
    likeness = max(runs, key=lambda run: int(run.length.sum())).start
    wide = seen > 4 * typical + size
    groups, slots, taken = [], torch.empty_like(seen), 0
    for members in (~wide, wide):
        if members.any():
            order = likeness.masked_fill(~members, runs[0].keys.shape[1] + 1).argsort(stable=True)
            groups.append(_tile_group(runs, members, order, size))
            slots = torch.where(members, order.argsort() + taken, slots)
            taken += groups[-1].queries[0].numel()
    return Tiling(groups, slots)


def tile_each_query(runs: list[Run]) -> Tiling:
    batch_size, length = runs[0].start.shape
    queries = torch.arange(length, device=runs[0].start.device).expand(batch_size, -1)
    unused = runs[0].keys.shape[1]
    keys = _once_each(_list_keys(runs), unused)
    return Tiling([Tiles(queries[..., None], keys.clamp(max=unused - 1), keys != unused)], queries)


def _tile_group(runs: list[Run], members: Tensor, order: Tensor, size: int) -> Tiles:
    """Tiles of `size` for the `members`, which come first in `order`. Other queries only fill up, and bring no keys."""
    count, unused = int(members.sum(1).max()), runs[0].keys.shape[1]
    size = min(size, count)
    filler = (0, -count % size)
    queries = functional.pad(order[:, :count], filler)
    is_member = functional.pad(members.gather(1, order[:, :count]), filler)
    runs = [Run(run.keys, run.start.gather(1, queries), run.length.gather(1, queries) * is_member) for run in runs]
    listed = _list_keys(runs).unflatten(1, (-1, size)).flatten(2)
    keys = _once_each(listed, unused).sort().values
    keys = keys[..., : max(int((keys != unused).sum(-1).max()), 1)]
    return Tiles(queries.unflatten(1, (-1, size)), keys.clamp(max=unused - 1), keys != unused)


def _list_keys(runs: list[Run]) -> Tensor:
    """Each query's keys, [B, T, K], filled up with the index past the last key."""
    lists, unused = [], runs[0].keys.shape[1]
    for run in runs:
        steps = torch.arange(run.length.max().clamp(min=1).item(), device=run.length.device)
        ranks = (run.start[..., None] + steps).clamp(max=unused - 1)
        keys = run.keys.gather(1, ranks.flatten(1)).view_as(ranks)
        lists.append(keys.masked_fill(steps >= run.length[..., None], unused))
    return torch.cat(lists, dim=-1)


def _once_each(keys: Tensor, unused: int) -> Tensor:
    """Two bands, or two queries of a tile, may hold the same key."""
    keys = keys.sort().values
    return keys.masked_fill(keys == functional.pad(keys, (1, -1), value=-1), unused)


def take_tokens(states: Tensor, index: Tensor) -> Tensor:
    """Pick tokens from [B, H, L, D] by an index of [B, N, K], giving [B * N, H, K, D]."""
    batch_size, heads, length, width = states.shape
    first_rows = torch.arange(batch_size * heads, device=index.device).view(batch_size, 1, heads, 1) * length
    rows = first_rows + index[:, :, None]
    return states.flatten(0, 2).index_select(0, rows.flatten()).view(-1, heads, index.shape[-1], width)
