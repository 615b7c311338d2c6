"""Running the examples of a page of the manual."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

from tests.support.data import REPOSITORY, python

END = "--- the end of an example ---"
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
# Importing the libraries takes longer than most pages do. So this imports them once, and forks for each page.
SERVER = """
import gc, json, os, signal, sys
import ipywidgets, matplotlib.figure, pandas, tensordict, torch

gc.freeze()
while line := sys.stdin.readline():
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    signal.alarm(280)  # A page that hangs must not hold up the next.
    folder, environment, source = json.loads(line)
    os.chdir(folder)
    os.environ.update(environment)
    for stream, name in ((1, "stdout.txt"), (2, "stderr.txt")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    sys.modules["__main__"] = page = type(sys)("__main__")
    exec(source, vars(page))
    break
"""


def examples(text):
    """Each example's code, with the output that the page shows for it."""
    return EXAMPLE.findall(text)


@contextmanager
def example_runner():
    """Gives ``run(text, folder)``: what each example prints, when all run in order beside a copy of the samples."""

    def run(text, folder):
        shutil.copytree(REPOSITORY / "data_samples", folder / "data_samples")
        source = "".join(f"{code}\nprint({END!r})\n" for code, _ in examples(text))
        print(json.dumps([str(folder), dict(os.environ), source]), file=server.stdin, flush=True)
        assert server.stdout.readline() == "0\n", (folder / "stderr.txt").read_text()
        return (folder / "stdout.txt").read_text().split(END)[:-1]

    with python(SERVER, stdin=subprocess.PIPE) as server:
        yield run
