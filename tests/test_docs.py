"""The manual's examples run, and its links lead somewhere."""

import re
import shutil

import pytest

import dynexplore as dx
from tests.data import REPOSITORY, run_python

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path):
    shutil.copytree(REPOSITORY / "data_samples", tmp_path / "data_samples")
    source = "\n".join(
        [f"import os; os.chdir({str(tmp_path)!r})", *examples(page), "print('reached the end')"]
    )
    assert run_python(source).endswith("reached the end")


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (REPOSITORY / "docs/api.md").read_text()
    for module in (dx, dx.plots):
        assert all(getattr(module, name).__doc__ for name in module.__all__)
        assert [name for name in module.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []
