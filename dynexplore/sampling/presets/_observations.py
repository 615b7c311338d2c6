"""A transition's observations, and where each one's next observation is read from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dynexplore._base import arguments
from dynexplore._base.wording import some
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.data.meaning import OBSERVATIONS, Role
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.fetch.resized_field import ResizedField
from dynexplore.sampling.keys import Key
from dynexplore.sampling.presets._defaults import default_field
from dynexplore.sampling.takes import Take

Names = str | Sequence[str]
Fields = Names | Take


@dataclass(frozen=True)
class Observation:
    """One key of ``obs``, and its counterpart in ``next_obs``.

    Attributes:
        path: Where it stands in a batch, such as ``("obs", "image")``.
        stored_next: For each field that it reads, the field that stores its next row. If this is empty, the next
            observation is read from the next rows of the same fields.
    """

    path: tuple[str, ...]
    take: Take
    stored_next: Mapping[str, str]

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def next_name(self) -> str:
        return f"next_{self.name}"

    @property
    def next_path(self) -> tuple[str, ...]:
        return "next_obs", *self.path[1:]

    @property
    def ahead(self) -> int:
        """How many rows after a step its next observation lies."""
        return 0 if self.stored_next else 1

    def next_take(self, data: TrajectorySet) -> Take:
        """The Take of the next observation, without operations. Its offsets count from a transition's last step."""
        take = replace(self.take, ops=())
        if self.stored_next:
            fields = [self.stored_next[name] for name in _full_names(data, take.field)]
            return replace(take, field=fields[0] if isinstance(take.field, str) else fields)
        offsets = take.offsets
        return replace(
            take, offsets=offsets + 1 if isinstance(offsets, int) else [offset + 1 for offset in offsets]
        )

    def next_key(self, keys: Mapping[str, Key]) -> Key:
        """The key of ``next_take`` with the observation's own operations, which refer to the next step."""
        own, following = keys[self.name], keys[self.next_name]
        if not self.take.ops:
            return following
        if own.stored.shape != following.stored.shape:
            raise ValueError(
                f"{self.name} and {self.next_name} share their operations, but their rows are {own.stored.shape} "
                f"and {following.stored.shape}. Name fields of the same shapes with next_obs=."
            )
        anchor_fields = {
            name: ResizedField(self.stored_next.get(field.name, field.name))
            for name, field in own.anchor_fields.items()
        }
        take = replace(following.take, ops=self.take.ops)
        return replace(
            following,
            take=take,
            form=own.form,
            recipe=own.recipe,
            anchor_fields=anchor_fields,
            origin=self.ahead,
        )


def observations(
    data: TrajectorySet,
    obs: Fields | Mapping[str, Fields] | None,
    next_obs: Names | Mapping[str, Names] | None,
) -> list[Observation]:
    """One for each key of ``obs``, from the arguments of ``transitions``."""
    if not isinstance(obs, Mapping):
        if isinstance(next_obs, Mapping):
            raise TypeError("next_obs is a dict, and obs is not. Give both as dicts, or next_obs as fields.")
        obs = default_field(data, "obs", "state", preferred=OBSERVATIONS) if obs is None else obs
        return [_observation(data, ("obs",), take_of(data, "obs", obs, "state"), next_obs)]
    if not obs or not all(isinstance(name, str) for name in obs):
        raise ValueError(
            f"obs must map at least one name to a Take, as in {{'state': dx.Take('q')}}; got {obs!r}."
        )
    next_obs = {} if next_obs is None else next_obs
    if not isinstance(next_obs, Mapping) or not next_obs.keys() <= obs.keys():
        raise ValueError(f"next_obs must map some keys of obs ({some(obs)}) to fields; got {next_obs!r}.")
    return [
        _observation(data, ("obs", name), take_of(data, f"obs[{name!r}]", given, "state"), next_obs.get(name))
        for name, given in obs.items()
    ]


def take_of(data: TrajectorySet, argument: str, given: Fields | None, role: Role) -> Take:
    """What was given for ``argument``, as a Take. One that asks for no offsets gets no axis of slots."""
    given = default_field(data, argument, role) if given is None else given
    take = given if isinstance(given, Take) else Take(given)
    return replace(take, offsets=0) if take.offsets == (0,) and take.seconds is None else take


def _observation(data: TrajectorySet, path: tuple[str, ...], take: Take, given: Names | None) -> Observation:
    """``given`` is what ``next_obs=`` names for this key, if anything."""
    name, offsets = ".".join(path), [take.offsets] if isinstance(take.offsets, int) else take.offsets
    if take.seconds is not None or max(offsets) > 0:
        raise ValueError(
            f"{name} is what is seen before the action, so its Take needs offsets of 0 or less, such as [-1, 0]; got "
            + (f"{take.offsets}." if take.seconds is None else "seconds.")
        )
    fields = _full_names(data, take.field)
    needed = [*fields, *(data.full_name(field) for op in take.ops for field in op.anchor_fields)]
    stored = {field: found for field in needed if (found := _stored_next(data, field))}
    # A stored next observation has no row for a run's first observation, which a history needs.
    has_history = min(offsets) < 0
    if given is None:
        is_usable = stored.keys() == set(needed) and not has_history and not all(map(extra_rows, fields))
        return Observation(path, take, stored if is_usable else {})
    if has_history:
        raise ValueError(
            f"{name} has a history, so it is followed by its own next rows. Leave it out of next_obs=."
        )
    if len(following := _full_names(data, given)) != len(fields):
        raise ValueError(
            f"next_obs needs a field for each of {name}'s ({some(fields)}); got {some(following)}."
        )
    stored |= zip(fields, following, strict=True)
    if lacking := [field for field in needed if field not in stored]:
        raise ValueError(
            f"The operations of {name} need {lacking[0]} after the step, and no field next_{bare_name(lacking[0])} "
            "holds that. Leave next_obs= out, to take the next rows."
        )
    return Observation(path, take, stored)


def _stored_next(data: TrajectorySet, field: str) -> str | None:
    """D4RL and robomimic write ``next_<field>``, and TorchRL ``next.<field>``."""
    names = (f"next{joint}{bare_name(field)}" for joint in "_.")
    return next((data.full_name(name) for name in names if data.has_field(name)), None)


def _full_names(data: TrajectorySet, names: Names) -> list[str]:
    return [data.full_name(name) for name in arguments.names("A list of fields", names)]
