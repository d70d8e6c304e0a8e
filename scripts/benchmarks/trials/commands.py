"""What users wait for, from text to text: a new process's first answer, and a list of words."""

import re
import subprocess
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.cases import Facts, Trial, require
from maskdec_cli.predict import loaded_answerer

OPEN = ExitStack()  # until the worker's process ends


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


def word_list(folder: Path, words: list[str], one_by_one: bool, **_unused: object) -> Trial:
    """By the code of `maskdec predict`, with its checks and spelling."""
    warnings.simplefilter("ignore")
    answerer = OPEN.enter_context(loaded_answerer(str(folder), None))
    calls = [[word] for word in words] if one_by_one else [words]

    def check(answers: list[object]) -> Facts:
        require(len(answers) == len(words), f"{len(words)} words got {len(answers)} answers")
        return {}

    return Trial(lambda: [answer for call in calls for answer in answerer(call)], check)
