"""Two made-up languages whose right answers are known for any word."""

import re
from random import Random

LETTERS = "abcehinostx"
SPELLINGS = {"sh": "ʃ", "x": "k s", "ce": "s e", "ci": "s i", "c": "k", "nn": "n"}
ENDINGS = {"N;SG": "", "N;PL": "ens", "V;PST": "te"}


def made_up_words(count, lengths, seed):
    draw = Random(seed)
    words = ("".join(draw.choices(LETTERS, k=draw.choice(lengths))) for _ in range(count))
    return list(dict.fromkeys(word for word in words if "nnn" not in word))


def pronounce(word):
    return " ".join(SPELLINGS.get(part, part) for part in re.findall("|".join([*SPELLINGS, "."]), word))


def inflect(word, tags):
    return ("ge" if tags.startswith("V") else "") + word + ENDINGS[tags]
