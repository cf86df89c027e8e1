"""Runs a page of the docs, and compares what it shows with what is printed.

    python -m tests.manual docs/scoring.md

A page runs from top to bottom in an empty folder. Its fenced blocks mean this:

    console              each line after "$ " is a command, and the lines below are its output
    python               code, in one namespace; a text block right after it is its output
    any title="a.csv"    a file, which is written
    sh, or any other     not run

In an output, "..." stands for anything, and white space is free. A decimal may be off by one in
its last digit, or by 0.1%, because processors round differently.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(r"(?ms)^```(\w*)([^\n]*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?")
NUMBER = r"[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
WORD = re.compile(rf"{NUMBER}|[^\W\d]+|\S")


def matches(shown, printed):
    """Each stretch between two "..." must come in its order; the first and last at the ends."""
    first, *later = (WORD.findall(stretch) for stretch in shown.split("..."))
    words = WORD.findall(printed)

    def fits(stretch, start):
        found = words[start : start + len(stretch)]
        return len(found) == len(stretch) and all(map(_is_same, stretch, found))

    if not fits(first, 0):
        return False
    done = len(first)
    if not later:
        return done == len(words)
    *middle, last = later
    for stretch in middle:
        start = next((i for i in range(done, len(words) + 1) if fits(stretch, i)), None)
        if start is None:
            return False
        done = start + len(stretch)
    return len(words) - len(last) >= done and fits(last, len(words) - len(last))


def _is_same(shown, printed):
    if "." not in shown or not all(re.fullmatch(NUMBER, word) for word in (shown, printed)):
        return shown == printed
    decimals = len(shown.partition("e")[0].partition(".")[2])
    last_digit = 10.0 ** (int(shown.partition("e")[2] or 0) - decimals)
    return abs(float(shown) - float(printed)) <= max(1.01 * last_digit, 1e-3 * abs(float(shown)))


def outputs(page):
    """Each example with the output that the page shows, and the real one."""
    namespace = {"__name__": "__main__"}
    for language, attributes, body, shown in BLOCK.findall(page):
        if title := re.search(r'title="(.+?)"', attributes):
            Path(title[1]).write_text(body, encoding="utf-8")
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(body, namespace)
            if shown:
                yield body, shown, printed.getvalue()
        elif language == "console":
            for command, shown in re.findall(r"(?ms)^\$ (.*?(?<!\\))\n(.*?)(?=^\$ |\Z)", body):
                yield command, shown, _run(command)


def _run(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        command.replace("\\\n", ""),
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1", "COLUMNS": "100"},
    )
    return result.stdout.decode()


if __name__ == "__main__":
    text = Path(sys.argv[1]).read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        wrong = [case for case in outputs(text) if not matches(*case[1:])]
    for source, shown, printed in wrong:
        print(f"=== {source}\n--- the page shows\n{shown}--- and it printed\n{printed}")
    sys.exit(bool(wrong))
