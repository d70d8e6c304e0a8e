"""What users wait for, from text to text: a new process's first answer, and a list of words."""

import re
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

from benchmarks.cases import Facts, Trial, require
from maskdec_io.predictor import Predictor


class Start(NamedTuple):
    answer: str
    status: str


def cold_start(command: list[str], **_unused: object) -> Trial:
    """The files are in the system's cache, as after any first use. Ending the process tidily is not timed."""

    def run() -> Start:
        with subprocess.Popen([sys.executable, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdin and process.stdout
            process.stdin.write(b"1+100\n")
            process.stdin.flush()
            start = Start(process.stdout.readline().decode().strip(), Path(f"/proc/{process.pid}/status").read_text())
            process.kill()
        return start

    def check(start: Start) -> Facts:
        require(start.answer == "101", f"the answer to 1+100 was {start.answer!r}")
        peak = int(re.findall(r"VmHWM:\s+(\d+) kB", start.status)[0])
        return {"whole process": f"{peak * 1024 / 1e6:.0f} MB"}

    return Trial(run, check)


def word_list(folder: Path, words: list[str], alone: bool, **_unused: object) -> Trial:
    """On one thread, with the checks and the spelling of `maskdec predict`."""
    warnings.simplefilter("ignore")
    predictor = Predictor(folder, threads=1)
    predictor(words[0][:5])  # loads the graph
    calls = [[word] for word in words] if alone else [words]

    def check(answers: list[str]) -> Facts:
        require(len(answers) == len(words) and all(answers), f"{len(words)} words got {len(answers)} answers")
        return {} if alone else {"validation": (folder / "validation.txt").read_text()}

    return Trial(lambda: [answer for call in calls for answer in predictor(call)], check)
