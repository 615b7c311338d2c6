"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

import dynexplore as dx
from tests.support.data import REPOSITORY, examples, run_examples

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p.read_text())], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path):
    assert run_examples(page.read_text(), tmp_path)


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (REPOSITORY / "docs/api.md").read_text()
    for module in (dx, dx.plots):
        assert all(getattr(module, name).__doc__ for name in module.__all__)
        assert [name for name in module.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []
