"""How a user wants recordings lined up: the arguments of ``open_dataset``, checked."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.data.decisions.record import checked_dt

Topics = Mapping[str, str | Sequence[str]]


class BagOptions(NamedTuple):
    dt: float | None = None
    topics: dict[str, list[str]] | None = None
    clock: str = "header"
    on_change: Sequence[str] = ()
    steps_from: str | None = None

    def as_json(self) -> Json:
        """The options that are not at their default, as a user would write them."""
        given = self._asdict()
        if self.topics:
            given["topics"] = {
                name: members[0] if len(members) == 1 else members for name, members in self.topics.items()
            }
        return {name: value for name, value in given.items() if value != self._field_defaults[name]}


def checked_options(
    dt: float | None = None,
    topics: Topics | None = None,
    clock: str = "header",
    on_change: str | Iterable[str] = (),
    steps_from: str | None = None,
) -> BagOptions:
    arguments.one_of("clock", clock, ("header", "log"))
    if steps_from is not None and (dt is not None or not isinstance(steps_from, str)):
        raise ValueError(
            f"steps_from names the topic whose messages are the steps, in place of dt; got {steps_from!r}."
        )
    if topics is not None and (not isinstance(topics, Mapping) or not topics):
        raise TypeError(
            f"topics must map each field's name to a topic, as in {{'action': '/leader/joint_states.position'}}; "
            f"got {topics!r}."
        )
    for name in topics or ():
        if not isinstance(name, str) or name in ("", "timestamp") or "/" in name:
            raise ValueError(
                f"Each key of topics is a field's name, with no '/' and not 'timestamp'; got {name!r}."
            )
    named = {name: _texts(f"topics[{name!r}]", given) for name, given in topics.items()} if topics else None
    return BagOptions(
        checked_dt(dt), named, clock, _texts("on_change", on_change) if on_change else (), steps_from
    )


def _texts(argument: str, given: Any) -> list[str]:
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{argument} must be a topic or a list of them; got {given!r}.")
    return texts
