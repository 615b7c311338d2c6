"""The ``dynexplore`` command."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

import dynexplore as dx
from dynexplore._base.wording import count, rounded, some
from dynexplore.data.splits import SPLITS
from dynexplore.data.staleness import has_arrivals
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files
from dynexplore.store.contents import read_contents

PATH = click.Path(path_type=Path, readable=False)
DATASET = click.Path(readable=False)  # As text, since a Path would spoil a URL.


def _inputs_of_policies(command: Callable[..., None]) -> Callable[..., None]:
    """The options that name LeRobot's inputs and outputs. Each is None if it is not given."""
    keys = {
        "environment-state": "observation.environment_state",
        "action": "action",
        "state": "observation.state",
    }
    for name, key in keys.items():
        command = click.option(
            f"--{name}",
            metavar="FIELD",
            multiple=True,
            callback=lambda _context, _option, fields: fields or None,
            help=f"The field for LeRobot's {key}. Repeat it to join fields.",
        )(command)
    return command


class _Refusal(click.ClickException):
    exit_code = 2  # 1 is for an audit's findings.


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Bad input ends in its message, not in a traceback."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, KeyError, ImportError) as error:
            message = str(error.args[0]) if isinstance(error, KeyError) else str(error)
            # A KeyError with a bare key is not one of ours, and explains nothing without its traceback.
            if isinstance(error, KeyError) and " " not in message:
                raise
            raise _Refusal(_printable(message)) from error


@click.group(cls=_Commands)
@click.version_option(package_name="dynexplore")
def main() -> None:
    """See what your robot-learning model is fed."""


@main.command()
@click.argument("path", type=DATASET, required=False)
@click.option(
    "--dir", "folder", type=PATH, default="dynexplore-lab", show_default=True, help="Working folder."
)
@click.option("--port", type=click.IntRange(0, 65535), help="Port to try first.")
@click.option("--browser/--no-browser", default=True, help="Open a browser, or only print the address.")
def lab(path: str | None, folder: Path, port: int | None, browser: bool) -> None:
    """Start JupyterLab at the tour, on the samples or on the dataset at PATH.

    Notebooks and samples are copied to the working folder, never over what is there.
    """
    from dynexplore.app.lab import prepare, start

    try:
        dataset = dx.open_dataset(path).path if path else None
    except (FileNotFoundError, dx.DatasetError) as error:
        raise ValueError(f"{error} PATH is a dataset; to choose the working folder, use --dir.") from error
    folder = files.absolute(folder)
    tour = prepare(folder, dataset)
    _say([f"Working folder: {folder}"])
    start(folder, tour, port=port, browser=browser)


@main.command()
@click.argument("path", type=DATASET)
def info(path: str) -> None:
    """Describe the dataset at PATH."""
    data = dx.open_dataset(path)
    lengths = f" ({data.lengths.min():,} to {data.lengths.max():,} each)" if len(data) else ""
    splits = some([f"{data.splits.count(split):,} {split}" for split in SPLITS])
    assigned = "" if data.split_seed is None else f" (assigned with seed {data.split_seed})"
    width = max(map(len, data.fields), default=0)
    _say(
        [
            f"{data.path} ({data.format})",
            f"{count(len(data), 'trajectory')}, {count(int(data.lengths.sum()), 'step')}{lengths}",
            f"Splits: {splits}{assigned}",
            f"Rate: {1 / data.dt:.6g} Hz" if data.dt else "Rate: not stored",
            "Fields:",
            *(
                f"  {name:<{width}}  {field.dtype.name:<7}  {field.shape}"
                + (f"  {some(field.names)}" if field.names else "")
                for name, field in data.fields.items()
            ),
            *_topics(data),
            *([f"{count(len(data.problems), 'problem')}:"] if data.problems else []),
            *(f"  {'LOST ' if problem.is_damage else ''}{problem}" for problem in data.problems),
        ]
    )


@main.command()
@click.argument("path", type=DATASET)
@click.option("--fingerprint", help="The fingerprint that it must have.")
@click.option(
    "--accept", is_flag=True, help="First seal the manifest as it stands, after an edit that was meant."
)
def verify(path: str, fingerprint: str | None, accept: bool) -> None:
    """Check every byte of the store at PATH, and list all the damage."""
    root = files.locate(path)
    root = root.parent if root.name == "manifest.json" else root
    if accept:
        dx.accept_edits(root)
    shards = read_contents(root).shards
    data = dx.open_dataset(root / "manifest.json")
    damage = [*data.losses, *data.reader.find_losses(data.rows.tolist())]
    if damage:
        _say(map(str, damage))
        shards_hit = some([problem.place for problem in damage])
        raise ValueError(f"{root} has a missing shard or a checksum mismatch in {shards_hit}.")
    if fingerprint not in (None, data.fingerprint):
        raise ValueError(f"{root} has the fingerprint {data.fingerprint}, not {fingerprint}.")
    # Read every array too, since no checksum says whether a manifest without a seal describes them rightly.
    for _ in data.stream(list(data.fields)):
        pass
    _say(
        [
            f"OK: {count(len(data), 'trajectory')} in {count(len(shards), 'shard')}",
            f"Fingerprint: {data.fingerprint}",
        ]
    )


@main.command()
@click.argument("source", type=DATASET)
@click.argument("destination", type=DATASET)
@click.option(
    "--format", type=click.Choice(["store", "lerobot", "lerobot-v2"]), default="store", help="What to write."
)
@_inputs_of_policies
@click.option(
    "--cameras",
    type=click.Choice(["av1", "h264", "png"]),
    help="How LeRobot is to store colour cameras. By default video is copied.",
)
@click.option("--size", type=(int, int), metavar="HEIGHT WIDTH", help="Resize every camera.")
@click.option("--dt", type=float, help="The seconds per step, for a source that does not say.")
@click.option("--field", "fields", multiple=True, help="Keep only this field. Can be repeated.")
@click.option("--split-seed", type=int, help="Assign new splits with this seed.")
@click.option("--compression", type=click.Choice(["lzf", "gzip"]), help="Smaller, but slower to read.")
@click.option(
    "--reject-invalid", is_flag=True, help="Enter what is lost or holds a NaN in the ledger, and go on."
)
def convert(source: str, destination: str, fields: tuple[str, ...], **options: Any) -> None:
    """Copy the dataset at SOURCE into a new store, or LeRobot dataset, at DESTINATION."""
    _say(repr(dx.convert(source, destination, fields=fields or None, **options)).split("\n"))


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("path", type=DATASET)
@_inputs_of_policies
@click.option("--size", type=(int, int), metavar="HEIGHT WIDTH", help="Resize every camera.")
@click.option("--dt", type=float, help="The seconds per step, for a dataset that does not say.")
@click.option("--weights", metavar="FIELD", help="Draw each step as often as this score or field says.")
@click.option(
    "--balance", metavar="KEY", help="Draw each value of this metadata key, such as task, equally often."
)
@click.option(
    "--blocks", is_flag=True, default=None, help="Shuffle in blocks, for video that no cache can hold."
)
@click.option("--cache", type=PATH, metavar="FOLDER", help="Keep decoded pictures here, also for later runs.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def lerobot_train(
    path: str, arguments: tuple[str, ...], dt: float | None, cache: Path | None, **options: Any
) -> None:
    """Run LeRobot's trainer on the train split of the dataset at PATH, in place.

    Other ARGUMENTS are LeRobot's own, which `lerobot-train --help` lists. For example:

    \b
    dynexplore lerobot-train clean.json --policy.type=act --steps=20000
    """
    from dynexplore.trainers.lerobot_data import Options
    from dynexplore.trainers.lerobot_train import train

    if path.startswith("--"):
        raise click.UsageError(
            f"The dataset comes first, before {path.partition('=')[0]} and LeRobot's other arguments."
        )
    folder = None if cache is None else str(files.absolute(cache))
    train(dx.open_dataset(path, dt=dt), arguments, Options(cache=folder, **options))


@main.command()
@click.argument("sources", type=DATASET, nargs=-1, required=True)
@click.argument("destination", type=DATASET)
@click.option("--prefix-ids", is_flag=True, help="Put each source's folder name before its IDs.")
def merge(sources: tuple[str, ...], destination: str, prefix_ids: bool) -> None:
    """Join the stores at SOURCES into a new one at DESTINATION."""
    merged = dx.merge(sources, destination, prefix_ids=prefix_ids)
    _say(
        [f"Merged {count(len(merged), 'trajectory')} from {count(len(sources), 'store')} into {merged.path}."]
    )


@main.command()
@click.argument("path", type=DATASET)
@click.option("--json", "as_json", is_flag=True, help="Print the whole report as JSON.")
@click.option("--group-by", metavar="KEY", help="A metadata key whose values must not span two splits.")
@click.option("--all-frames", is_flag=True, help="Decode every picture, however long that takes.")
@click.option(
    "--ignore", metavar="CODE", multiple=True, help="Pass findings of this kind. It may be repeated."
)
def audit(path: str, as_json: bool, group_by: str | None, all_frames: bool, ignore: tuple[str, ...]) -> None:
    """Search the dataset at PATH for losses, leaks, duplicates, gaps and NaNs.

    The exit status is 0 if it is clean, 1 if there are findings, and 2 if it could not be audited.
    """
    report = dx.audit_dataset(path, group_by=group_by, all_frames=all_frames, progress=sys.stderr.isatty())
    report = report.without(*ignore) if ignore else report
    _say((report.to_json() if as_json else repr(report)).split("\n"))
    sys.exit(0 if report.ok else 1)


@main.command()
@click.argument("path", type=DATASET)
@click.option(
    "-o", "--output", type=PATH, default="report.html", show_default=True, help="The page to write."
)
@click.option("--overwrite", is_flag=True, help="Replace the file even if it is not a report.")
def report(path: str, output: Path, overwrite: bool) -> None:
    """Write one self-contained web page about the dataset at PATH."""
    from dynexplore.app.report import write_report

    write_report(path, files.absolute(output), overwrite=overwrite)
    _say([f"Wrote {files.absolute(output)}."])


def _topics(data: TrajectorySet) -> list[str]:
    """How the steps of a recording were made, and from which messages."""
    if not has_arrivals(data):
        return []
    from dynexplore.analysis.topics import topic_table

    table = topic_table(data).to_string(index=False, float_format=rounded, na_rep="")
    return [f"Steps: {data.metadata['steps']}", "Topics:", *(f"  {line}" for line in table.split("\n"))]


def _say(lines: Iterable[str]) -> None:
    click.echo("\n".join(map(_printable, lines)))


def _printable(text: str) -> str:
    """A dataset's text must not reach the terminal as control codes."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
