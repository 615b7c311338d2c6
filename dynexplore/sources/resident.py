"""Episodes held in memory as ``[episode, time, ...]`` tensors: their rules, and copying from them."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase, is_leaf_nontensor

from dynexplore._base.arrays import as_array
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Catalog, Field
from dynexplore.data.copying import copy_rows
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.formats.memory.reader import MemoryReader
from dynexplore.io import files
from dynexplore.sampling.fetch import buffers
from dynexplore.sources.flags import (
    FLAG_KEYS,
    INTEGER_KEYS,
    MASK_KEYS,
    NestedKey,
    SourceFlags,
    identities_from,
    row_shape_of,
)
from dynexplore.sources.source import pad

Leaves = Mapping[NestedKey, torch.Tensor]

_SAME_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def leaves_of(data: TensorDictBase) -> dict[NestedKey, Any]:
    return dict(data.items(include_nested=True, leaves_only=True, is_leaf=is_leaf_nontensor))


def dotted(key: NestedKey) -> str:
    return key if isinstance(key, str) else ".".join(key)


def check_leaves(leaves: Leaves) -> None:
    """Refuse tensors ``[E, T, ...]`` that break a rule, naming the key and, for a value, its row and step."""
    for key, leaf in leaves.items():
        if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided or leaf.is_nested:
            raise ValueError(f"{dotted(key)} must be a dense numeric tensor; got {type(leaf).__name__}.")
        if leaf.device.type != "cpu":
            raise ValueError(f"{dotted(key)} must be on the CPU; it is on {leaf.device}.")
    tops = {key if isinstance(key, str) else key[0] for key in leaves}
    if absent := [key for key in ("obs", "actions", "valid") if key not in tops]:
        raise ValueError(f"The data needs obs, actions and valid; it lacks {' and '.join(absent)}.")
    if "loss_mask" in tops:
        raise ValueError("loss_mask is made by the sampler, and would replace the data's. Rename that key.")
    for key in tops & {*FLAG_KEYS, *INTEGER_KEYS}:
        dtype, row = torch.bool if key in FLAG_KEYS else torch.int64, row_shape_of(key)
        if key not in leaves or (leaves[key].dtype, leaves[key].shape[2:]) != (dtype, row):
            raise ValueError(
                f"{key} must be {dtype} [E, T{', 3' if row else ''}]; it is {_described(leaves.get(key))}."
            )
    actions, valid = leaves.get("actions"), leaves["valid"]
    if actions is None or not actions.is_floating_point() or actions.ndim != 3 or not actions.shape[2]:
        raise ValueError(f"actions must be floating, [E, T, A] with A > 0; it is {_described(actions)}.")
    for key, leaf in leaves.items():
        if dotted(key).split(".")[0] in ("obs", "actions") and (
            leaf.is_floating_point() or leaf.is_complex()
        ):
            _check_finite(key, leaf, valid)


def _check_finite(key: NestedKey, leaf: torch.Tensor, valid: torch.Tensor) -> None:
    stride = max(1, (1 << 22) // max(1, leaf[0].numel()))  # Bounds the scratch memory.
    for first in range(0, len(leaf) if leaf.numel() else 0, stride):
        rows = slice(first, first + stride)
        values = as_array(leaf[rows])
        bad = ~np.isfinite(values).reshape(*values.shape[:2], -1).all(axis=2) & valid[rows].numpy()
        if bad.any():
            row, step = np.argwhere(bad)[0]
            raise ValueError(
                f"{dotted(key)} is non-finite at row {first + row}, step {step}, which is valid. "
                "Repair the value, or set valid to False there."
            )


def _described(leaf: torch.Tensor | None) -> str:
    return "nested" if leaf is None else f"{leaf.dtype} {list(leaf.shape)}"


def flags_of(leaves: Leaves, run: int) -> SourceFlags:
    """A copy of the flags, which later edits cannot reach. ValueError if ``frame_ids`` breaks a rule."""
    episodes, steps = leaves["valid"].shape
    columns = {key: leaves[key].numpy().flatten() for key in MASK_KEYS if key in leaves}
    lengths = np.full(episodes, steps)
    if "frame_ids" in leaves:
        ids = {"frame_ids": leaves["frame_ids"].numpy().reshape(-1, 3)}
        identities = identities_from(lengths, columns | ids, "row {}".format)
    else:
        identities = np.stack([np.full(episodes, run), np.arange(episodes)], axis=1)
    return SourceFlags(lengths, columns, identities, is_padded=True)


class ResidentEpisodes:
    """Copies contexts out of ``leaves``. Row e of ``step_flags`` lies at ``places[e]`` in them, by default at e."""

    def __init__(self, leaves: Leaves, step_flags: SourceFlags, places: Indices | None = None) -> None:
        self.leaves, self.step_flags, self._places = leaves, step_flags, places
        self._arrays = {key: _bits(leaf) for key, leaf in leaves.items() if key != "valid"}
        self._tables = {
            key: array.reshape(len(array) * array.shape[1], -1).view(np.uint8)
            for key, array in self._arrays.items()
            if array.flags.c_contiguous and array.size
        }

    def copy(self, rows: Indices, slots: Slots) -> dict[NestedKey, torch.Tensor]:
        rows = rows if self._places is None else self._places[rows]
        batch, starts = {}, rows * self.leaves["valid"].shape[1]
        for key, array in self._arrays.items():
            if key in self._tables:
                values = buffers.empty((len(slots), slots.width, *array.shape[2:]), array.dtype)
                copy_rows(self._tables[key], starts, slots, values)
            else:  # The caller's own view, such as of time-major tensors.
                values = np.ascontiguousarray(array[rows[:, None], slots.steps])
            tensor, dtype = torch.from_numpy(pad(values, slots, key)), self.leaves[key].dtype
            batch[key] = tensor if tensor.dtype == dtype else tensor.view(dtype)
        return batch

    def digest(self) -> str:
        """SHA-256 of the valid steps."""
        valid = self.leaves["valid"].numpy()
        hasher = hashlib.sha256(valid.tobytes())
        for key in sorted(self._arrays, key=dotted):
            hasher.update(f"{dotted(key)} {_described(self.leaves[key])}".encode())
            for row, is_valid in zip(self._arrays[key], valid, strict=True):
                hasher.update(files.bytes_of(np.ascontiguousarray(row[is_valid])))
        return hasher.hexdigest()


def _bits(leaf: torch.Tensor) -> NDArray[Any]:
    """The tensor's own memory. A float that NumPy lacks is seen as integers of its size."""
    leaf = leaf.detach()
    is_exotic = leaf.is_floating_point() and leaf.dtype not in (torch.float16, torch.float32, torch.float64)
    return (leaf.view(_SAME_SIZE[leaf.element_size()]) if is_exotic else leaf).numpy()


def as_trajectories(episodes: ResidentEpisodes, schema: Json, metadata: Json) -> TrajectorySet:
    """The episodes as a dataset for the views, each up to its last valid step."""
    step_flags = episodes.step_flags
    leaves = {
        f"transitions/{dotted(key)}": leaf for key, leaf in episodes.leaves.items() if not leaf.is_complex()
    }
    sections = {"transitions/obs": schema.get("observation", {}), "transitions/actions": schema["action"]}
    fields = {
        name: Field(
            tuple(leaf.shape[2:]),
            as_array(leaf[:0]).dtype,
            tuple(sections.get(name, {}).get("names", ())) or None,
        )
        for name, leaf in leaves.items()
    }
    numbers = step_flags.identities[:, 1].tolist()
    are_distinct = len(set(numbers)) == len(numbers)
    catalog = Catalog(
        format="source",
        path=None,
        ids=list(map(str, numbers if are_distinct else range(len(numbers)))),
        lengths=np.maximum(step_flags.ends, 1),
        splits=["train"] * len(step_flags),
        fields=fields,
        metadata={"dt": schema["action"]["step_dt"], "schema": schema, **metadata},
        trajectory_metadata=[
            {"row": row} | ({} if generation is None else {"generation": generation})
            for row, generation in enumerate(step_flags.generations)
        ],
    )
    return TrajectorySet(MemoryReader(catalog, leaves))
