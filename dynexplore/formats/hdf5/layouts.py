"""HDF5 files of any known layout: one file, or a folder of files of one layout."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dynexplore._base import jsontext
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetError
from dynexplore.formats import minari
from dynexplore.formats._shared.locations import Encoded
from dynexplore.formats.assembly import check_numbering, left_out_if_damaged, named_files
from dynexplore.formats.fields import Rule, usual_rule
from dynexplore.formats.hdf5 import aloha, d4rl, maniskill, nerd, robomimic
from dynexplore.formats.listing import Listing
from dynexplore.io import files
from dynexplore.io.hdf5 import Hdf5File

LAYOUTS = (nerd.read, robomimic.read, maniskill.read, minari.read, aloha.read, d4rl.read)
FETCHED_WHOLE_BYTES = 256e6  # On the hub. It covers robomimic's files without pictures.


class UnknownLayoutError(DatasetError):
    """The file is sound, but is no dataset that can be read."""


class MixedFolderError(DatasetError):
    """The files of a folder are not parts of one dataset."""


def read_file(path: Path, folder: Path) -> Listing:
    """The dataset in one file, whose links to other files must stay inside ``folder``."""
    _fetch_if_small([path])
    return _read_file(path, folder)


def _fetch_if_small(paths: Sequence[Path]) -> None:
    """On the hub, fetch small files whole. HDF5 spreads its structure, so listing costs requests for each episode."""
    if files.is_on_the_hub(paths[0]) and sum(path.stat().st_size for path in paths) <= FETCHED_WHOLE_BYTES:
        for path in paths:
            files.fetch_whole(path)


def _read_file(path: Path, folder: Path) -> Listing:
    file = Hdf5File(files.open_whole(path), folder)
    with file.open() as tree:
        for layout in LAYOUTS:
            if listing := layout(file, tree):
                arrays = (pair for episode in listing.episodes for pair in episode.arrays.items())
                encoded = (name for name, array in arrays if isinstance(array.where, Encoded))
                listing.kinds = {**listing.kinds, **dict.fromkeys(encoded, "picture")}
                return listing
        found = some(tree.root.children())
    hint = " If it is a shard of a store, open its folder." if path.match("shard-*.h5") else ""
    raise UnknownLayoutError(f"{path} is an HDF5 file of no known layout. At its root: {found}.{hint}")


def read_folder(folder: Path, paths: Sequence[Path]) -> Listing:
    """The files as one dataset. An ID starts with its file's path. For ALOHA, it is only that path."""
    problems: list[Problem] = []
    parts: dict[str, Listing] = {}
    _fetch_if_small(paths)
    for name, path in named_files(folder, paths).items():
        is_episode = aloha.is_named_like_an_episode(path)
        with left_out_if_damaged(name, problems, episodes=int(is_episode)):
            try:
                parts[name] = _read_file(path, folder)
            except UnknownLayoutError as error:
                problems.append(Problem(name, f"left out: {error}", int(is_episode), is_damage=is_episode))
    if not parts:
        raise DatasetError(f"No file in {folder} can be read. {problems[-1]}")
    if len(formats := {part.format for part in parts.values()}) > 1:
        raise _mixed(folder, parts, f"of the layouts {some(sorted(formats))}")
    whole = Listing(formats.pop(), folder, [], {}, problems)
    if whole.format == "aloha":
        _check_aloha_numbering(folder, paths, problems)
    else:
        _agree_on_fields(folder, parts, problems)
    _share_metadata(whole, parts)
    for name, part in parts.items():
        _add_part(whole, name, part)
    return whole


def _mixed(folder: Path, parts: dict[str, Listing], how: str) -> MixedFolderError:
    return MixedFolderError(
        f"{folder} holds {count(len(parts), 'dataset')} ({some(parts)}) {how}. Open one of them."
    )


def _check_aloha_numbering(folder: Path, paths: Sequence[Path], problems: list[Problem]) -> None:
    for parent in dict.fromkeys(path.parent for path in paths):
        stems = [path.stem for path in paths if path.parent == parent]
        check_numbering(parent.relative_to(folder.parent).as_posix(), stems, problems)


def _agree_on_fields(folder: Path, parts: dict[str, Listing], problems: list[Problem]) -> None:
    """Files of several tasks may differ in a field's width, which is no damage. Such a field is left out."""
    rules: dict[str, dict[str, Rule]] = {}
    for name, part in parts.items():
        keys = {key for episode in part.episodes for key in episode.arrays}
        if keys:
            rules[name] = {key: rule for key in keys if (rule := usual_rule(key, part.episodes))}
    if len({frozenset(of_file) for of_file in rules.values()}) > 1:
        if all(len(parts[name].episodes) == 1 for name in rules):
            return  # A file is an episode, and the majority sets the rule.
        raise _mixed(folder, parts, "with other fields")
    for key in sorted(next(iter(rules.values()), ())):
        if len(forms := Counter(of_file[key] for of_file in rules.values())) > 1:
            if re.match(r"actions?(/|$)", key):
                raise _mixed(folder, parts, "with other actions")
            if max(len(part.episodes) for part in parts.values()) > 1:
                shapes = some([shape for _, shape in forms])
                problems.append(
                    Problem(key, f"left out: its rows differ between files ({shapes}). Open one file for it")
                )
                for episode in (episode for part in parts.values() for episode in part.episodes):
                    episode.arrays.pop(key, None)


def _share_metadata(whole: Listing, parts: dict[str, Listing]) -> None:
    """What all files say is the dataset's. The rest goes to each file's episodes."""
    first, *others = (part.metadata for part in parts.values())
    whole.metadata = {
        key: value for key, value in first.items() if all(other.get(key) == value for other in others)
    }
    if len({jsontext.canonical(metadata.get("dt")) for metadata in (first, *others)}) > 1:
        whole.problems.append(Problem("dt", "it differs between files, so the dataset has no one rate"))
    for part in parts.values():
        of_file = {
            key: value for key, value in part.metadata.items() if key not in whole.metadata and key != "masks"
        }
        for episode in part.episodes:
            episode.metadata = of_file | episode.metadata


def _add_part(whole: Listing, name: str, part: Listing) -> None:
    stem = name.rpartition(".")[0] or name
    is_aloha = whole.format == "aloha"
    ids = {episode.id: stem if is_aloha else f"{stem}/{episode.id}" for episode in part.episodes}
    for episode in part.episodes:
        episode.id = ids[episode.id]
        if not is_aloha:
            episode.metadata.setdefault("file", name)
    whole.episodes += part.episodes
    whole.keeps, whole.roles = (*whole.keeps, *part.keeps), part.roles
    whole.kinds = {**whole.kinds, **part.kinds}
    for problem in part.problems:
        # Any other problem is alike in every file. Without the file's name, it is reported only once.
        is_of_this_file = problem.is_damage or problem.ids or problem.episodes
        place = f"{name}: {problem.place}" if is_of_this_file else problem.place
        whole.problems.append(
            dataclasses.replace(problem, place=place, ids=tuple(ids.get(id, id) for id in problem.ids))
        )
