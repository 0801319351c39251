"""Runs what a page of the manual shows.

Its sh and python blocks run in order, and a `cd` lasts. A comment on the line before a block changes that:

    <!-- file: NAME -->       saves the block instead
    <!-- not run: REASON -->  skips it
    <!-- fails -->            expects it to end with an error
    <!-- output -->           checks that the block before it printed these lines. Numbers, generated
                              names and whatever `...` stands for may differ.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(
    r"^(?:<!-- (file|not run|fails|output)(?:: (.+?))? -->\n+)?```(\w*)\n((?s:.*?))^```$", re.M
)
_WORD_WITH_A_DIGIT = r"\w*\d(?:[\w.]*\w)?"
_ANY_WORD = r"[\w.+-]+"


def runs_something(page):
    blocks = BLOCK.findall(page.read_text())
    return any(mark in ("", "fails") and language in ("sh", "python") for mark, _, language, _ in blocks)


def shell(text, folder, fails=False):
    """What it printed, and the folder in which it ended."""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    line = ["bash", "-euo", "pipefail", "-c", f"trap 'echo; pwd' EXIT\n{text}"]
    result = subprocess.run(
        line, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    assert bool(result.returncode) == fails, f"{text}\n{result.stdout[-2000:]}\n{result.stderr[-4000:]}"
    assert not (fails and "error: " not in result.stderr), result.stderr
    return f"{result.stderr}\n{result.stdout}", Path(result.stdout.splitlines()[-1])


def missing_lines(shown, printed):
    def pattern(line):
        parts = (re.split(_WORD_WITH_A_DIGIT, " ".join(part.split())) for part in line.split("..."))
        return ".*".join(_ANY_WORD.join(map(re.escape, words)) for words in parts)

    printed = re.sub(r"[ \t]+", " ", printed)
    return [line for line in shown.splitlines() if not re.search(pattern(line), printed)]


def follow(page, folder, languages=("sh", "python")):
    printed = ""
    for mark, name, language, text in BLOCK.findall(page.read_text()):
        if mark == "file":
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        elif mark == "output":
            assert not missing_lines(text, printed), printed[-6000:]
        elif mark != "not run" and language in languages:
            if language == "python":
                (folder / "block.py").write_text(text)
            printed, folder = shell(
                "python block.py" if language == "python" else text, folder, mark == "fails"
            )
