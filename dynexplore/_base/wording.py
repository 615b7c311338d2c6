"""Pieces of sentences that errors, reports and views share."""

from collections.abc import Collection
from itertools import islice


def count(number: int, noun: str) -> str:
    """``count(1200, "trajectory")`` is ``"1,200 trajectories"``."""
    if number != 1:
        if noun.endswith("y") and noun[-2] not in "aeiou":
            noun = noun[:-1] + "ie"
        noun += "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}"


def rounded(value: float, digits: int = 3, *, keep_zeros: bool = False) -> str:
    """A number to so many significant digits, but with all those before the point: ``0.0123``, ``12,346``.

    ``keep_zeros`` writes 0.5 as ``0.500``, so that a table's column lines up.
    """
    value += 0.0  # This turns -0.0 into 0.0.
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".rstrip(".") if keep_zeros and value else f"{value:.{digits}g}"


def some(items: Collection[object], limit: int = 8) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in islice(items, limit)) or "none"
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def sentences(items: Collection[object], limit: int) -> str:
    """The first few items, each as a sentence, and how many more there are."""
    shown = " ".join(f"{str(item).removesuffix('.')}." for item in islice(items, limit))
    return shown if len(items) <= limit else f"{shown} And {len(items) - limit:,} more."


def shorten(text: str, limit: int) -> str:
    """``text`` on one line of at most ``limit`` characters, cut in the middle, where names differ least."""
    text = " ".join(text.splitlines())
    if len(text) <= limit:
        return text
    head = (limit - 1) // 2
    return f"{text[:head]}…{text[head + 1 - limit :]}"


def ending(name: str, limit: int) -> str:
    """A dotted name in at most ``limit`` characters. Its first parts go first, since many names share them."""
    while len(name) > limit and "." in name:
        name = name.partition(".")[2]
    return shorten(name, limit)
