"""Running the examples of a page of the manual."""

import re
import shutil

from tests.support.data import REPOSITORY, run_python

END = "--- the end of an example ---"
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


def examples(text):
    """Each example's code, with the output that the page shows for it."""
    return EXAMPLE.findall(text)


def run_examples(text, folder):
    """What each example prints, when all are run in order beside a copy of the samples."""
    shutil.copytree(REPOSITORY / "data_samples", folder / "data_samples")
    source = "".join(f"{code}\nprint({END!r})\n" for code, _ in examples(text))
    return run_python(f"import os; os.chdir({str(folder)!r}); print({END!r})\n{source}").split(END)[1:-1]
