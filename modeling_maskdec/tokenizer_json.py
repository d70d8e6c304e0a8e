"""`tokenizer.json` for programs that read nothing else: it gives a source the model's ids, or it does not load."""

import json
import re
import sys
from collections.abc import Iterable
from typing import Any

from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers, processors

SPACE, START, END = r"[\s\u001c-\u001f\u0085]", r"(?<![\s\S])", r"(?![\s\S])"  # the same in Rust and in JavaScript
NO_SYMBOL = "\uffff"
UNREADABLE = "tokenizer.json alone cannot spell for this model: use AutoTokenizer with trust_remote_code=True"


def tokenizer_json(tokenizer: Any) -> str:
    """The steps of `TextCodec`, in the terms of the `tokenizers` library."""
    saved, separator = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()), tokenizer.source_separator
    saved.no_padding()  # the last call's settings are no part of the tokenizer
    saved.no_truncation()
    if tokenizer.reverse or tokenizer.feature_separator or (separator and (tokenizer.framed or tokenizer.fold_case)):
        # Rust's error quotes the version, and JavaScript's the type.
        refusal = {"version": UNREADABLE, "normalizer": {"type": UNREADABLE}}
        return json.dumps(json.loads(saved.to_str()) | refusal, ensure_ascii=False, indent=2)
    saved.normalizer = normalizers.Sequence(_cleaning(tokenizer) + _spelling(tokenizer))
    symbol = f"{_escaped(separator)}(?:(?!{_escaped(separator)})[\\s\\S])+" if separator else r"[\s\S]"
    saved.pre_tokenizer = pre_tokenizers.Split(Regex(symbol), "removed", invert=True)
    if tokenizer.framed:
        frame = [(token, saved.token_to_id(token)) for token in ("<bos>", "<eos>")]
        saved.post_processor = processors.TemplateProcessing(single="<bos> $A <eos>", special_tokens=frame)
    return saved.to_str(pretty=True)


def _cleaning(tokenizer: Any) -> list[normalizers.Normalizer]:
    known = {"", " ", *"".join(one for one in tokenizer.get_vocab() if one not in tokenizer.all_special_tokens)}
    steps = [(_escaped(chr(code)), plain) for code, plain in tokenizer.plain_forms.items() if plain in known]
    if tokenizer.reads_sums:
        steps += [(f"{SPACE}+", " "), ("(?<![0-9]) | (?![0-9])", ""), (f"(?<!=)=+{END}", "")]
    elif tokenizer.strips():
        steps += [(f"{START}{SPACE}+|(?<!{SPACE}){SPACE}+{END}", "")]
    return [normalizers.Replace(Regex(old), new) for old, new in steps]


def _spelling(tokenizer: Any) -> list[normalizers.Normalizer]:
    steps = [getattr(normalizers, tokenizer.normalization)()] if tokenizer.normalization else []
    known = set(tokenizer.source_symbols or ())
    for one in map(chr, range(sys.maxunicode // 8) if tokenizer.fold_case else ()):  # no later letter has a case
        if one not in known and (other := tokenizer.by_folded_case.get(one.casefold())):
            steps.append(normalizers.Replace(one, other))
    if tokenizer.framed and known:
        steps.append(normalizers.Replace(Regex(f"[^{_escaped(sorted(known))}]"), NO_SYMBOL))
    return steps + ([normalizers.Prepend(tokenizer.source_separator)] if tokenizer.source_separator else [])


def _escaped(characters: Iterable[str]) -> str:
    return re.sub(r"[\0-/:-@\[-`{-~]", lambda found: f"\\u{ord(found[0]):04x}", "".join(characters))
