"""For mkdocs: under each table of names in the reference, add their signatures and docstrings."""

import functools
import re
from typing import Any

import griffe

import dynexplore


def listed_names(page: str) -> dict[str, list[str]]:
    """The names in a page's table, each with the members in its last column."""
    rows = re.findall(r"^\| `([\w.]+)` \|.*\|(.*)\|$", page, re.MULTILINE) if "| Name |" in page else []
    return {name: re.findall(r"`(\w+)`", members) for name, members in rows}


def resolved(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), dynexplore)


def on_page_markdown(markdown: str, *, page: Any, **_: Any) -> str:
    if not page.file.src_uri.startswith("docs/reference/"):
        return markdown
    for name, members in listed_names(markdown).items():
        path = f"{resolved(name).__module__}.{resolved(name).__name__}"
        markdown = markdown.replace(f"\n| `{name}` |", f"\n| [`{name}`][{path}] |")
        markdown += f"\n::: {path}\n    options: {{heading: {name}, toc_label: {name}, members: {members}}}\n"
    return markdown


class SharedEntries(griffe.Extension):
    """Lets one entry of a docstring describe several arguments, as in ``rank, world_size: ...``."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:  # griffe takes what follows a plain space for a type.
            obj.docstring.value = re.sub(
                r"(?m)^    \w+(, \w+)+:",
                lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"),
                obj.docstring.value,
            )
