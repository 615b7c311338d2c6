"""Setting out the notebooks and samples in a working folder, and starting JupyterLab there."""

import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

import nbformat

TOUR = "01-tour.ipynb"


def bundled(name: str) -> Path:
    """``notebooks`` or ``data_samples``: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


def prepare(folder: Path, dataset: Path | None = None) -> Path:
    """Copy in the notebooks and samples that ``folder`` lacks, and return the tour to open.

    Nothing that exists is touched. With a ``dataset``, the tour is a copy whose parameter names it.
    """
    for name in ("notebooks", "data_samples"):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for source in sorted(bundled(name).iterdir()):
            target = folder / name / source.name
            if not source.name.startswith((".", "_")) and not os.path.lexists(target):
                _copy_whole(source, target)
    if dataset is None:
        return folder / "notebooks" / TOUR
    mark = hashlib.sha256(os.fsencode(str(dataset))).hexdigest()[:6]  # Many datasets are called demo.hdf5.
    stem = "".join(letter if letter.isalnum() else "-" for letter in dataset.stem[:40])
    tour = folder / "notebooks" / f"tour-{stem}-{mark}.ipynb"
    if not tour.exists():
        notebook = nbformat.read(bundled("notebooks") / TOUR, as_version=4)
        [parameters] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
        lines = parameters.source.splitlines()
        chosen = f"dataset = {str(dataset)!r}"
        parameters.source = "\n".join(chosen if line.startswith("dataset =") else line for line in lines)
        nbformat.write(notebook, tour)
    return tour


def start(folder: Path, notebook: Path, *, port: int | None, browser: bool) -> NoReturn:
    """Become JupyterLab, on loopback, with the token that it makes and prints."""
    command = [
        *(sys.executable, "-m", "jupyterlab"),
        "--ServerApp.ip=127.0.0.1",
        "--ServerApp.root_dir=.",
        f"--LabApp.default_url=/lab/tree/{quote(notebook.relative_to(folder).as_posix())}",
        *([] if port is None else [f"--port={port}"]),
        *([] if browser else ["--no-browser"]),
        *(["--allow-root"] if os.geteuid() == 0 else []),  # As in most containers.
    ]
    os.chdir(folder)
    # The default kernel is started as `python`, which must be the one that has dynexplore.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    os.execve(sys.executable, command, {**os.environ, "PATH": path})


def _copy_whole(source: Path, target: Path) -> None:
    """An interrupted copy must not be taken for the user's own version next time."""
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        draft = Path(scratch) / target.name
        if source.is_dir():
            shutil.copytree(source, draft, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(source, draft)
        draft.rename(target)
