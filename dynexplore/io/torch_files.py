"""Loading a torch-saved dict without running its code or reading its tensors."""

import io
import pickle
import threading
import zipfile
from pathlib import Path
from typing import Any

from dynexplore._base.wording import some
from dynexplore.errors import DatasetError
from dynexplore.io import files

# ProtoMotions clips name this enum. It stands for its value, a string.
_ENUM = "protomotions.simulator.base_simulator.simulator_state.StateConversion"
SAFE_TORCH = "2.10"
_ALLOWING = threading.Lock()  # torch keeps one list of allowed names for all threads.


def _its_value(value: object) -> object:
    return value


def _rewound(source: Any) -> Any:
    if isinstance(source, io.BytesIO):
        source.seek(0)
    return source


def load_dict(path: Path) -> dict[Any, Any]:
    """The file's dict, with its tensors mapped on the CPU. DatasetError if it is damaged or carries code."""
    import torch

    if torch.__version__ < SAFE_TORCH:
        raise DatasetError(
            f"{path} is a torch file, and before PyTorch {SAFE_TORCH} a crafted one can run code while it loads. "
            f"This is {torch.__version__}. Upgrade it, or run dx.convert on the file where there is a newer one."
        )
    files.fetch_whole(path)
    source: Any = io.BytesIO(path.read_bytes()) if files.is_remote(path) else path
    if not zipfile.is_zipfile(source):
        raise DatasetError(f"{path} is truncated, or is not a file from torch.save.")
    try:
        with _ALLOWING, torch.serialization.safe_globals([(_its_value, _ENUM)]):
            try:
                content = torch.load(
                    _rewound(source), map_location="cpu", weights_only=True, mmap=source is path
                )
            except pickle.UnpicklingError as error:
                names = torch.serialization.get_unsafe_globals_in_checkpoint(_rewound(source))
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
