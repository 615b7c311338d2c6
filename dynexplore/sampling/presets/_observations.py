"""A transition's observations, and where each one's next observation is read from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dynexplore._base.wording import some
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.data.meaning import OBSERVATIONS, Role
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.fetch.resized_field import ResizedField
from dynexplore.sampling.keys import Key
from dynexplore.sampling.takes import Take

Names = str | Sequence[str]
Fields = Names | Take


@dataclass(frozen=True)
class Observation:
    """One key of ``obs``, and its twin in ``next_obs``.

    Attributes:
        path: Where it stands in a batch, such as ``("obs", "image")``.
        stored_next: For each field that it reads, the one that holds its next row. Without any, that is its own.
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
        """Its offsets count from a transition's last step. It gets its operations in ``next_key``."""
        take = replace(self.take, ops=())
        if self.stored_next:
            fields = [self.stored_next[data.full_name(name)] for name in _listed(take.field)]
            return replace(take, field=fields[0] if isinstance(take.field, str) else fields)
        offsets = take.offsets
        return replace(
            take, offsets=offsets + 1 if isinstance(offsets, int) else [own + 1 for own in offsets]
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
    if not isinstance(obs, Mapping):
        if isinstance(next_obs, Mapping):
            raise TypeError("next_obs is a dict, and obs is not. Give both as dicts, or next_obs as fields.")
        whole = [name for name in data.fields_of("numbers") if bare_name(name) in OBSERVATIONS]
        obs = whole[0] if obs is None and len(whole) == 1 else obs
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
    """A Take that asks for no offsets gets no axis of slots."""
    take = (
        given
        if isinstance(given, Take)
        else Take(only_field(data, argument, role) if given is None else given)
    )
    return replace(take, offsets=0) if take.offsets == (0,) and take.seconds is None else take


def only_field(data: TrajectorySet, argument: str, role: Role) -> str:
    if len(found := data.fields_of(role)) != 1:
        raise ValueError(
            f"Say which field is the {argument}, with {argument}=. The fields are {some(data.fields, 20)}."
        )
    return found[0]


def _observation(data: TrajectorySet, path: tuple[str, ...], take: Take, given: Names | None) -> Observation:
    name, offsets = ".".join(path), [take.offsets] if isinstance(take.offsets, int) else take.offsets
    if take.seconds is not None or max(offsets) > 0:
        raise ValueError(
            f"{name} is what is seen before the action, so its Take needs offsets of 0 or less, such as [-1, 0]; got "
            + (f"{take.offsets}." if take.seconds is None else "seconds.")
        )
    fields = [data.full_name(field) for field in _listed(take.field)]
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
    if len(following := [data.full_name(field) for field in _listed(given)]) != len(fields):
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


def _listed(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
