"""Small models as people write them for themselves. They need only torch."""

import torch
from torch import nn
from torch.nn import functional

VOCAB, WIDTH = 16, 16


def causal(batch, head, query, key):
    return key <= query


def window(size):
    return lambda batch, head, query, key: (key <= query) & (query - key < size)


def block_causal(size):
    return lambda batch, head, query, key: key // size <= query // size


def frames(length=16):
    return torch.randn(2, length, WIDTH, generator=torch.Generator().manual_seed(0))


class Block(nn.Module):
    def __init__(self, rule, in_training=None):
        super().__init__()
        self.rule, self.in_training = rule, in_training or rule
        self.norm, self.attention = nn.LayerNorm(WIDTH), nn.MultiheadAttention(WIDTH, 2, 0.1, batch_first=True)

    def forward(self, states):
        length, rule = states.shape[1], self.in_training if self.training else self.rule
        positions = torch.arange(length, device=states.device)
        allowed = rule(0, 0, positions[:, None], positions).expand(length, length)
        normed = self.norm(states)
        return states + self.attention(normed, normed, normed, attn_mask=~allowed)[0]


class Stack(nn.Module):
    """A layer for each rule, or two layers of one."""

    def __init__(self, *rules, in_training=None):
        super().__init__()
        torch.manual_seed(0)
        self.tokens, self.head = nn.Embedding(VOCAB, WIDTH), nn.Linear(WIDTH, VOCAB)
        self.layers = nn.Sequential(*(Block(rule, in_training) for rule in rules * (2 if len(rules) == 1 else 1)))

    def forward(self, ids):
        return self.head(self.layers(self.tokens(ids)))


class Convolution(nn.Module):
    """On [batch, features, time]."""

    def __init__(self, is_causal):
        super().__init__()
        self.padding, self.convolution = (2, 0) if is_causal else (1, 1), nn.Conv1d(WIDTH, WIDTH, 3)

    def forward(self, states):
        return self.convolution(functional.pad(states, self.padding))


class Conformer(Block):
    def __init__(self, is_causal):
        super().__init__(block_causal(4))
        self.convolution = Convolution(is_causal)

    def forward(self, states):
        states = super().forward(states)
        return states + self.convolution(states.mT).mT


class Streaming(nn.Module):
    """Attention over chunks of 4 frames and all earlier ones, with a convolution in one of three places."""

    def __init__(self, place, is_causal):
        super().__init__()
        torch.manual_seed(0)
        self.place, self.convolution = place, Convolution(is_causal)
        self.layers = nn.ModuleList(Conformer(is_causal) if place == "inside" else Block(block_causal(4)) for _ in "12")

    def forward(self, features):
        states = self.convolution(features.mT).mT if self.place == "before" else features
        for layer in self.layers:
            states = layer(states)
            states = states + self.convolution(states.mT).mT if self.place == "between" else states
        return states


class Cached(Stack):
    """Its step keeps the inputs of each layer. `forgets` is how many of the oldest it wrongly drops."""

    def __init__(self, rule, forgets=0):
        super().__init__(rule)
        self.forgets = forgets

    def step(self, ids, cache):
        states, kept = self.tokens(ids), []
        for layer, past in zip(self.layers, cache or [states[:, :0]] * 2, strict=True):
            kept.append(torch.cat([past, states], dim=1))
            seen = kept[-1][:, self.forgets :] if cache else kept[-1]
            states = layer(seen)[:, -ids.shape[1] :]
        return self.head(states), kept
