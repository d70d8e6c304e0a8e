"""What a model can answer, from its config's `domain`. It needs no torch. docs/commands.md has the keys."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from .errors import MaskDecError
from .spelling import SPECIAL_TOKENS, is_tag

Fields = dict[str, Any]
Tokens = Sequence[str]  # a source's symbols, in written order

LATER_TRAINING = ", and inputs like those of its later training"
ROWS_TO_TEACH_A_FORM = 100  # fewer are strays, and would open the domain to all else of that form


class Domain:
    """`added` are the tokens that a user added to the vocabulary, which count as known."""

    def __init__(self, config: Any, added: Iterable[str] = ()) -> None:
        self.config, self.fields = config, config.domain or {}
        self.known = {*self.fields.get("symbols", ()), *added}
        self.longest_seen = config.trained_source_length if config.warn_on_long_input else None
        self.row_mark, self.most_working = config.row_for_each_token_before, config.max_working_length
        # Lengths are no limit under masks that ignore them, and those of other weights are only a cause for doubt.
        self.limits_length = config.warn_on_long_input and not self.fields.get("other_weights")
        rules = self.fields.get("rules", ())
        self.rules = [(_search(rule), rule) for rule in rules if self.limits_length or not rule.get("long_input")]

    def refusal(self, tokens: Tokens) -> str | None:
        """Why the model cannot answer, as the end of a sentence about the input."""
        fault = self.fault(tokens)
        return fault and f"{fault}. This model takes {self.fields.get('takes', 'inputs like those of its training')}"

    def doubt(self, tokens: Tokens) -> str | None:
        """Why an answer is more of a guess than usual."""
        if unknown := self._unknown(tokens):
            return f"has a symbol that no source had in training: {named(unknown)}"
        if self.longest_seen is not None and len(tokens) > self.longest_seen:
            return f"is longer than any seen in training ({len(tokens):,} symbols against {self.longest_seen:,})"
        if self.fields.get("other_weights") and self.config.warn_on_long_input:
            rules = [(_search(rule), rule) for rule in self.fields.get("rules", ()) if rule.get("long_input")]
            fault = self._too_long(tokens) or _first_fault(rules, "".join(tokens))
            return fault and f"{fault}, which the model could not take before its weights were changed"
        return None

    def working_length(self, tokens: Tokens) -> int:
        """At most how many tokens of working the source takes, or 0 if the config does not tell."""
        if working := self.fields.get("working"):
            sizes = nested_sizes("".join(tokens), working["operand"], working["joiner"], self.fields["brackets"])
            return sum(cost * sizes[name] for name, cost in working["costs"].items())
        if (mark := self.row_mark) is None:
            return 0
        rows = [*(reversed(tokens) if is_reversed(self.config) else tokens), mark].index(mark)
        return (rows + 1) * len(tokens) if rows else 0  # the answer has a row too

    def fault(self, tokens: Tokens) -> str | None:
        """What puts a source outside the domain."""
        if not self.fields:
            return None
        if not tokens:
            return "is empty"
        if unknown := self._unknown(tokens):
            if not self.fields.get("guesses"):
                return f"has a symbol that is unknown to this model: {named(unknown)}"
            if not any(token[-1].isalnum() and not is_tag(token) for token in set(tokens).difference(unknown)):
                return "has no letter that this model knows"
        text = "".join(tokens)
        fault = _first_fault(self.rules, text) or _unmatched(text, self.fields.get("brackets"))
        return fault or (self._too_long(tokens) if self.limits_length else None)

    def _unknown(self, tokens: Tokens) -> list[str]:
        if "symbols" not in self.fields:
            return ["<unk>"] if "<unk>" in tokens else []
        return [] if self.known.issuperset(tokens) else [one for one in dict.fromkeys(tokens) if one not in self.known]

    def _too_long(self, tokens: Tokens) -> str | None:
        longest = self.fields.get("longest", len(tokens))
        return f"has {len(tokens):,} symbols, and the limit is {longest:,}" if len(tokens) > longest else None


def is_reversed(config: Any) -> bool:
    return bool((config.trained_tokenizer or {}).get("reverse"))


def widened(domain: Fields, sources: Iterable[Tokens], enough: int = ROWS_TO_TEACH_A_FORM) -> Fields:
    """The domain after training on these sources: limits are raised, and a rule goes once `enough` rows broke it."""
    sources, wider = list(sources), dict(domain)
    # A stray character teaches no new form.
    texts = ["".join(source) for source in sources if source and (domain.get("guesses") or "<unk>" not in source)]
    if "symbols" in domain:
        wider["symbols"] = sorted(set(domain["symbols"]).union(*sources).difference(SPECIAL_TOKENS))
    if "longest" in domain:
        wider["longest"] = max([domain["longest"], *map(len, sources)])
    enough = 1 if domain.get("guesses") else enough
    wider["rules"] = [kept for rule in domain.get("rules", ()) if (kept := _loosened(rule, texts, enough))]
    if len(wider["rules"]) < len(domain.get("rules", ())) and "takes" in domain and not domain.get("guesses"):
        wider["takes"] = domain["takes"].removesuffix(LATER_TRAINING) + LATER_TRAINING
    return wider


def _loosened(rule: Fields, texts: list[str], enough: int) -> Fields | None:
    while texts := list(filter(_search(rule), texts)):
        if rule.get("limit", len(texts[0])) >= len(texts[0]):
            broken = rule.get("broken", 0) + len(set(texts))
            return rule | {"broken": broken} if broken < enough else None
        rule = rule | {"limit": rule["limit"] + 1}
    return rule


def _search(rule: Fields) -> Any:
    return re.compile(rule["search"].replace("LIMIT", str(rule.get("limit")))).search


def _first_fault(rules: list[tuple[Any, Fields]], text: str) -> str | None:
    """The mistake is the last character of the match that ends first."""
    if not (broken := [(found, rule) for search, rule in rules if (found := search(text))]):
        return None
    found, rule = min(broken, key=lambda pair: pair[0].end())
    fault = rule["fault"].replace("LIMIT", f"{rule.get('limit', 0):,}")
    return fault if found[0] == text else fault + _place(text, found.end())


def _unmatched(text: str, brackets: str | None) -> str | None:
    if not brackets:
        return None
    opened = []
    for found in re.finditer(f"[{re.escape(brackets)}]", text):
        if found[0] == brackets[0]:
            opened.append(found.end())
        elif not opened:
            return f"has a {found[0]!r} that closes nothing{_place(text, found.end())}"
        else:
            opened.pop()
    return f"has a {brackets[0]!r} that is never closed{_place(text, opened[-1])}" if opened else None


def _place(text: str, number: int) -> str:
    return f", at character {number:,} ({'...' * (number > 10) + text[max(number - 10, 0) : number]!r})"


def nested_sizes(text: str, operand: str, joiner: str, brackets: str) -> dict[str, int]:
    """How much a reader from the right has to keep, from the lengths of the operands alone.

    A term is operands with a `joiner` between them, and is as large as they are together. A bracket is an operand as
    large as its largest term, plus the digits of their count. Each operand adds to three sums: `outer`, what the
    brackets around it hold; `inner`, what its own bracket holds; and `pairs`, its size times its term's.
    """
    sums, waiting = {"symbols": len(text), "outer": 0, "inner": 0, "pairs": 0}, []
    outer = largest = terms = term = 0
    joined = False
    for digits, mark in reversed(re.findall(f"({operand})|(.)", text)):
        size = len(digits)
        if mark == joiner:
            joined = True
        elif mark == brackets[1]:
            waiting.append((outer, largest, terms, term, joined))
            outer += largest + len(str(terms)) + term + 3
            sums["outer"] += outer
            largest, terms, term, joined = 0, 0, 0, False
        elif mark == brackets[0] and waiting:
            size = max(largest, term) + len(str(terms))
            outer, largest, terms, term, joined = waiting.pop()
        if size:
            if not joined:
                largest, terms, term = max(largest, term), terms + 1, 0
            sums["pairs"] += size * term
            term, joined = term + size, False
            sums["inner"] += largest + len(str(terms)) + term
            sums["outer"] += outer
    return sums


def check_domain(config: Any) -> None:
    """Use every part once, so that a damaged one is refused as the config loads."""
    try:
        domain = Domain(config)
        for rule in domain.fields.get("rules", ()):
            _search(rule), rule["fault"].replace("LIMIT", f"{rule.get('limit', 0):,d}")
        "".join(domain.known), domain._too_long("0"), _unmatched("0", domain.fields.get("brackets"))
        range(domain.working_length("0"))
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, re.error) as error:
        raise MaskDecError(f"domain is not valid ({error!r:.100}).") from None


def named(symbols: Sequence[str]) -> str:
    """The first few, with the Unicode names of single characters, which may be invisible or look like others."""
    names = [f"{one!r} ({unicodedata.name(one, 'unnamed').lower()})" if len(one) == 1 else repr(one) for one in symbols]
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
