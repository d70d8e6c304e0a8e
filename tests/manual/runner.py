"""Follows a page of the manual as a reader would, from its top, in an empty folder.

- Python blocks run in one namespace. `sh` blocks run a command a line, and so do the `$` lines of `console` blocks.
- What a `console` block shows, or a `text` block straight after another block, must be what was printed. There, `...`
  stands for any text.
- A block after "Save ... as `NAME`:" is written to that file.
"""

import builtins
import contextlib
import doctest
import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from maskdec_cli import main

BLOCK = re.compile(
    r"(?:Save [\w ]+ as `(?P<file>[\w.-]+)`:\n\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```\n"
    r"(?:\n```text\n(?P<shown>.*?)^```)?",
    re.DOTALL | re.MULTILINE,
)
# They install, log in, or measure for minutes.
NEVER_RUN = r"(\w+=\S+ )*(make|pip|source|hf|git|npm|cd|pytest|python scripts/)\b"


class Page:
    """`pages/NAME.py` may define `prepare(page, request)`, to set the fields below, and `check(page)` for the end."""

    def __init__(self, path):
        self.text = path.read_text(encoding="utf-8")
        self.skipped = []  # regular expressions, for commands or blocks that cannot run here
        self.training_options = []  # added to `maskdec train`, to make it quick
        self.python = [sys.executable]  # what a command means by `python`
        self.elsewhere = {}  # Python that holds the key goes to this function, which returns what it printed
        self.printed = {}  # by command
        self.names = {}  # of the Python blocks

    def stand_in(self, name, folder):
        """A trained model in place of the page's own. The command that would train it is left out."""
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).unlink(missing_ok=True)
        Path(name).symlink_to(folder)
        self.skipped.append(rf"^maskdec train .*--output {re.escape(name)}( |$)")

    def follow(self):
        for block in BLOCK.finditer(self.text):
            file, language, text, shown = block.groups()
            if file:
                Path(file).write_text(text, encoding="utf-8")
            elif language == "python":
                self.compare(text, self.run_python(text), shown)
            elif language == "sh":
                outputs = [self.run_command(line) for line in text.replace("\\\n", "").splitlines() if line]
                self.compare(text, outputs[-1], shown)
            elif language == "console":
                for session in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
                    command, _, shown = session.partition("\n")
                    self.compare(command, self.run_command(command), shown or None)

    def compare(self, source, printed, shown):
        if printed is not None and shown is not None:
            matches = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
            assert matches, f"{source}\nprinted:\n{printed}\nbut the page shows:\n{shown}"

    def is_skipped(self, source):
        return any(re.search(pattern, source) for pattern in self.skipped)

    def run_python(self, code):
        if self.is_skipped(code):
            return None
        for mark, run in self.elsewhere.items():
            if mark in code:
                return run(code)
        printed = io.StringIO()  # only the page's own prints, since a Trainer prints too
        self.names["print"] = lambda *values, **options: builtins.print(*values, **options, file=printed)
        exec(code, self.names)
        return printed.getvalue()

    def run_command(self, line):
        """`maskdec` runs in this process, which saves seconds. A pipe or another program needs a shell."""
        command = re.sub(r"(^|\s+)# .*", "", line)
        if not command or re.match(NEVER_RUN, command) or self.is_skipped(command):
            return None
        program, *arguments = shlex.split(command)
        if program == "maskdec" and not {"|", "<", ">"} & set(arguments):
            with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as output:
                status = main(arguments + self.training_options * (arguments[0] == "train"))
            printed = output.buffer.getvalue().decode()
        else:
            programs = {"python": self.python, "maskdec": [sys.executable, "-m", "maskdec_cli"]}
            script = "".join(
                f'{name}() {{ {shlex.join(map(os.fspath, one))} "$@"; }}; ' for name, one in programs.items()
            )
            shell = subprocess.run(["bash", "-c", script + command], stdout=subprocess.PIPE, encoding="utf-8")
            status, printed = shell.returncode, shell.stdout
        expected = re.search(r"# .*exits with (\d)", line)
        assert status == (int(expected[1]) if expected else 0), f"{command}\n{printed}"
        self.printed[command] = printed
        return printed
