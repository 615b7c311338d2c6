"""Loading a torch-saved dict without running its code or reading its tensors."""

import pickle
import threading
import zipfile
from pathlib import Path
from typing import Any

from dynexplore._base.wording import some
from dynexplore.errors import DatasetError

# ProtoMotions clips name this enum. It stands for its value, a string.
_ENUM = "protomotions.simulator.base_simulator.simulator_state.StateConversion"
_ALLOWING = threading.Lock()  # torch keeps one list of allowed names for all threads.


def _its_value(value: object) -> object:
    return value


def load_dict(path: Path) -> dict[Any, Any]:
    """The file's dict, with its tensors mapped on the CPU. DatasetError if it is damaged or carries code."""
    import torch

    if not zipfile.is_zipfile(path):
        raise DatasetError(f"{path} is truncated, or is not a file from torch.save.")
    try:
        with _ALLOWING, torch.serialization.safe_globals([(_its_value, _ENUM)]):
            try:
                content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
            except pickle.UnpicklingError as error:
                names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
                raise DatasetError(
                    f"{path} carries code or objects ({some(names, 3)}), so it is not loaded."
                ) from error
    except DatasetError:
        raise
    except Exception as error:  # A damaged archive fails in many ways.
        raise DatasetError(f"{path} is damaged or truncated: {error!r}") from error
    if not isinstance(content, dict):
        raise DatasetError(f"{path} holds a {type(content).__name__}, not a dict.")
    return content
