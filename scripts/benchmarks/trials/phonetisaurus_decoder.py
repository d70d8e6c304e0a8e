"""Phonetisaurus's decoder itself. Its Python wrapper does not wait for it, and so hides its processor time."""

import subprocess
from pathlib import Path

from benchmarks.cases import Facts, Trial, require
from benchmarks.worker import processor_seconds


def decode(fst: Path, words: list[str]) -> list[tuple[str, str]]:
    """Each word with its phones, under the decoder's defaults."""
    from phonetisaurus import guess_environment

    command = ["phonetisaurus-g2pfst", f"--model={fst}", "--wordlist=/dev/stdin"]
    given = "".join(f"{word}\n" for word in words)
    done = subprocess.run(command, input=given, capture_output=True, text=True, check=True, env=guess_environment())
    return [(word, phones) for word, _score, phones in (line.split("\t") for line in done.stdout.splitlines())]


def loading_seconds(fst: Path, word: str) -> float:
    decode(fst, [word])  # brings the file into the system's cache
    start = processor_seconds()
    decode(fst, [word])
    return processor_seconds() - start


def word_list(fst: Path, words: list[str]) -> Trial:
    def check(answers: list[tuple[str, str]]) -> Facts:
        require([word for word, _ in answers] == words, "Phonetisaurus did not answer every word")
        return {}

    return Trial(lambda: decode(fst, words), check, loading_seconds(fst, words[0]))
