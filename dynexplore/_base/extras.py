"""Importing what an optional extra installs."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """The module, or an ImportError with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, from the {extra!r} extra. Run: pip install 'dynexplore[{extra}]'"
        ) from error
