"""Rotations in each form, by way of unit quaternions ``(x, y, z, w)``. Zeros, as in padding, give no NaN."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

TINY = 1e-12


def multiplied(a: Tensor, b: Tensor) -> Tensor:
    """The rotation b, and then a."""
    (ax, ay, az, aw), (bx, by, bz, bw) = a.unbind(-1), b.unbind(-1)
    return torch.stack(
        [
            aw * bx + ax * bw + ay * bz - az * by,
            aw * by - ax * bz + ay * bw + az * bx,
            aw * bz + ax * by - ay * bx + az * bw,
            aw * bw - ax * bx - ay * by - az * bz,
        ],
        -1,
    )


def inverted(q: Tensor) -> Tensor:
    return torch.cat([-q[..., :3], q[..., 3:]], -1)


def rotated(q: Tensor, vectors: Tensor) -> Tensor:
    axis, vectors = torch.broadcast_tensors(q[..., :3], vectors)
    twice = 2 * torch.linalg.cross(axis, vectors)
    return torch.as_tensor(vectors + q[..., 3:] * twice + torch.linalg.cross(axis, twice))


def _length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1, keepdim=True).clamp(min=TINY**2).sqrt()


def _unit(vectors: Tensor) -> Tensor:
    return vectors / _length(vectors)


def _canonical(q: Tensor) -> Tensor:
    """Of q and -q, which are one rotation, the one whose w is not negative."""
    return torch.where(q[..., 3:] < 0, -q, q)


def _from_rotvec(vectors: Tensor) -> Tensor:
    angle = _length(vectors)
    return torch.cat([vectors * (torch.sin(angle / 2) / angle), torch.cos(angle / 2)], -1)


def _to_rotvec(q: Tensor) -> Tensor:
    q = _canonical(q)
    sine = _length(q[..., :3])
    return q[..., :3] * (2 * torch.atan2(sine, q[..., 3:]) / sine)


def blended(a: Tensor, b: Tensor, share: Tensor) -> Tensor:
    """The rotation that lies ``share`` of the way from a to b, along the shorter arc."""
    return multiplied(a, _from_rotvec(share * _to_rotvec(multiplied(inverted(a), b))))


def _from_euler(angles: Tensor) -> Tensor:
    (sx, sy, sz), (cx, cy, cz) = torch.sin(angles / 2).unbind(-1), torch.cos(angles / 2).unbind(-1)
    return torch.stack(
        [
            sx * cy * cz - cx * sy * sz,
            cx * sy * cz + sx * cy * sz,
            cx * cy * sz - sx * sy * cz,
            cx * cy * cz + sx * sy * sz,
        ],
        -1,
    )


def _to_euler(q: Tensor) -> Tensor:
    """From the half sum and the half difference of the outer angles, which stays exact near the gimbal lock."""
    x, y, z, w = q.unbind(-1)
    half_sum, half_difference = torch.atan2(x + z, w - y), torch.atan2(z - x, w + y)
    pitch = 2 * torch.atan2(torch.hypot(w + y, z - x), torch.hypot(w - y, x + z)) - torch.pi / 2
    outer = torch.stack([half_sum - half_difference, half_sum + half_difference], -1)
    roll, yaw = (torch.remainder(outer + torch.pi, 2 * torch.pi) - torch.pi).unbind(-1)
    return torch.stack([roll, pitch, yaw], -1)


def _from_matrix(matrix: Tensor) -> Tensor:
    """Each row of candidates is the quaternion times one of its own entries. The largest is the most exact."""
    xx, xy, xz, yx, yy, yz, zx, zy, zz = matrix.unbind(-1)
    rows = [
        [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
        [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
        [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
        [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
    ]
    candidates = torch.stack([torch.stack(row, -1) for row in rows], -2)
    best = candidates.diagonal(0, -2, -1).argmax(-1)
    return _unit(candidates.take_along_dim(best[..., None, None], -2).squeeze(-2))


def _to_matrix(q: Tensor) -> Tensor:
    x, y, z, w = q.unbind(-1)
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]
    return torch.stack([entry for row in rows for entry in row], -1)


def _from_6d(rows: Tensor) -> Tensor:
    """A prediction's two rows are first made orthonormal."""
    first, second = _unit(rows[..., :3]), rows[..., 3:]
    second = _unit(second - (first * second).sum(-1, keepdim=True) * first)
    return _from_matrix(torch.cat([first, second, torch.linalg.cross(first, second)], -1))


class RotationForm(NamedTuple):
    """The ``names`` of its channels, and the functions that ``read`` it as quaternions and ``write`` those as it."""

    names: tuple[str, ...]
    read: Callable[[Tensor], Tensor]
    write: Callable[[Tensor], Tensor]


_ENTRIES = tuple(f"r{row}{column}" for row in range(3) for column in range(3))
FORMS = {
    "quat_xyzw": RotationForm(("qx", "qy", "qz", "qw"), _unit, _canonical),
    "quat_wxyz": RotationForm(
        ("qw", "qx", "qy", "qz"), lambda q: _unit(q.roll(-1, -1)), lambda q: _canonical(q).roll(1, -1)
    ),
    "rotvec": RotationForm(("rx", "ry", "rz"), _from_rotvec, _to_rotvec),
    "euler_xyz": RotationForm(("roll", "pitch", "yaw"), _from_euler, _to_euler),
    "matrix": RotationForm(_ENTRIES, _from_matrix, _to_matrix),
    "6d": RotationForm(_ENTRIES[:6], _from_6d, lambda q: _to_matrix(q)[..., :6]),
}
