"""Patterns and counters in words."""

from collections.abc import Sequence

from modeling_maskdec.bands import Both, Either, Pattern
from modeling_maskdec.counters import Count, Tokens, token_ids
from modeling_maskdec.patterns import At, Causal, Chunked, Global, Prefix, Segments, Strided, Target, When

BUILT_IN = {
    "place": "is 0 for a number's units, 1 for its tens, and so on. A decoder's first step has place 0",
    "segment": "numbers the parts of the input",
}


def shown_name(counter: str) -> str:
    """On a page about attention, a head is never the letter that a walking decoder has reached."""
    return "letter" if counter == "head" else counter


def keys_seen(pattern: Pattern, tokens: Sequence[str]) -> list[str]:
    """A phrase for each kind of key that the pattern lets a query see. `tokens` names each id."""
    match pattern:
        case Either(left, right):
            return keys_seen(left, tokens) + keys_seen(right, tokens)
        case Both(When(values), other) | Both(other, When(values)):
            return [f"{keys}, {_condition(values, tokens)}" for keys in keys_seen(other, tokens)]
        case Both(left, right):
            return [", if they are also ".join(" or ".join(keys_seen(side, tokens)) for side in (left, right))]
        case When(values):
            return [f"every key, {_condition(values, tokens)}"]
        case At(targets, before, after):
            first, *others = map(_target, targets)
            reach = " or ".join(f"{size} {way}" for size, way in ((before, "lower"), (after, "higher")) if size)
            return ["keys " + " and ".join([f"{first} (or up to {reach})" if reach else first, *others])]
        case Global(first=first, tokens=marks, sees_all=sees_all):
            leading = "the first token" if first == 1 else f"the first {first} tokens"
            kinds = [leading] * bool(first) + [f"any {_listed(marks, tokens)}"] * bool(marks)
            return kinds + ["every key, if the query is such a token"] * sees_all
        case Causal() | Prefix():
            prefix = [f"the first {pattern.length} tokens"] if isinstance(pattern, Prefix) else []
            return [*prefix, "keys up to the query's position"]
        case Chunked(size, before):
            return [f"the query's own chunk of {size} tokens" + f", and the {before} before it" * bool(before)]
        case Strided(stride):
            return [f"keys that lie a multiple of {stride} positions away"]
        case Segments(None):
            return ["the keys of the query's own segment"]
        case Segments(tuple() as sees):
            return [f"segment {key}, from segment {query}" for query, row in enumerate(sees) for key in row]
    return [f"the keys of {pattern}"]


def counted(count: Count, tokens: Sequence[str]) -> str:
    """What a counter counts, to follow its name."""
    what = f"each {_listed(count.tokens, tokens)}" if count.tokens else "the tokens"
    way, limit = ("still to come", "up to the next") if count.from_end else ("so far", "since the last")
    span = "in a row" if count.unbroken else f"{limit} {_listed(count.since, tokens)}" if count.since else way
    return f"counts {what} {span}" + f", {count.times} times over" * (count.times != 1)


def _listed(marks: Tokens, tokens: Sequence[str]) -> str:
    names = [tokens[each] for each in token_ids(marks)]
    return " or ".join(names if len(names) < 6 else [*names[:3], f"one of {len(names) - 3} others"])


def _target(target: Target) -> str:
    def term(factor: int, name: str) -> str:
        times = f"{abs(factor)} times " if abs(factor) > 1 else ""
        return f"{'plus' if factor > 0 else 'minus'} {times}the query's {shown_name(name)}"

    value = " ".join(term(*each) for each in target.terms).removeprefix("plus ")
    shift = f" {'plus' if target.shift > 0 else 'minus'} {abs(target.shift)}" if target.shift else ""
    return f"whose {shown_name(target.counter)} is {value + shift if value else target.shift}"


def _condition(values: tuple[tuple[str, tuple[int, ...]], ...], tokens: Sequence[str]) -> str:
    def holds(name: str, choices: tuple[int, ...]) -> str:
        if name == "ids":
            return f"the query reads {_listed(choices, tokens)}"
        return f"the query's {shown_name(name)} is {' or '.join(map(str, choices))}"

    return "if " + " and ".join(holds(*each) for each in values)
