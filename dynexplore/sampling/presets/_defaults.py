"""Which field a preset takes when it is given none."""

from collections.abc import Collection

from dynexplore._base.wording import some
from dynexplore.data.catalog import bare_name
from dynexplore.data.meaning import Role
from dynexplore.data.trajectories import TrajectorySet


def default_field(data: TrajectorySet, argument: str, role: Role, preferred: Collection[str] = ()) -> str:
    """The full name of the only field with a ``preferred`` bare name, or else of the only one with ``role``.

    Raises:
        ValueError: Neither singles out a field. It asks for one under the name ``argument``.
    """
    named = [name for name in data.fields_of("numbers") if bare_name(name) in preferred]
    for candidates in (named, data.fields_of(role)):
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(
        f"Say which field is the {argument}, with {argument}=. The fields are {some(data.fields, 20)}."
    )
