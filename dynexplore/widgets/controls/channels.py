"""The controls that choose fields and channels."""

from collections.abc import Sequence

from dynexplore._base.wording import shorten
from dynexplore.analysis.signals import moving_channels, plottable
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.widgets.controls.inputs import Chips, Options, Select
from dynexplore.widgets.controls.layout import group
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab

LISTED_CHANNELS = 512


def field_options(data: TrajectorySet) -> Options:
    """The signals, with those that measure something before the clocks, indices and flags."""
    names = sorted(plottable(data.fields), key=lambda name: not data.fields[name].is_measured)
    bare = [bare_name(name) for name in names]
    return [
        (short if bare.count(short) == 1 else name, name) for short, name in zip(bare, names, strict=True)
    ]


def camera_options(data: TrajectorySet) -> Options:
    return [(bare_name(name), name) for name in data.fields_of("picture")]


def channel_options(data: TrajectorySet, name: str | None, also: Sequence[int] = ()) -> Options:
    """The field's first channels, and ``also`` these, however far back they are."""
    if name is None:
        return []
    field = data.fields[name]
    numbers = sorted({*range(min(field.channels, LISTED_CHANNELS)), *also})
    return [(shorten(field.label(channel), 40), channel) for channel in numbers]


class ChannelPicker:
    """What the timeline plots: any ``fields``, and any ``channels`` of those, as pairs of a field and a number."""

    def __init__(self, tab: Tab) -> None:
        self._tab = tab
        self._state = state = tab.state
        self.fields = Chips(tab, "fields", get=lambda: tuple(state.channels), set=self._choose_fields)
        self.channels = Chips(
            tab,
            "channels",
            get=lambda: tuple((name, own) for name, chosen in state.channels.items() for own in chosen),
            set=self._choose_channels,
        )

    def show(self) -> Markup:
        return self._tab.memo("picker", (self._state.data.reader, self._state.channels), self._write)

    def _write(self) -> Markup:
        data, chosen, rows = self._state.data, self._state.channels, []
        for words, name in field_options(data):
            rows.append(self.fields.chip(words, name, "dx-tick"))
            if name in chosen and data.fields[name].channels > 1:
                options = channel_options(data, name, chosen[name])
                rows.append(self.channels.show([(label, (name, number)) for label, number in options]))
        return group("Plot", tag("div", rows, css="dx-picker")) if rows else Markup()

    def _choose_fields(self, names: Sequence[str]) -> None:
        state = self._state
        state.channels = {
            name: state.channels.get(name) or moving_channels(state.data, [name])[name] for name in names
        }

    def _choose_channels(self, pairs: Sequence[tuple[str, int]]) -> None:
        state = self._state
        state.channels = {
            name: tuple(sorted(n for field, n in pairs if field == name)) for name in state.channels
        }


class OneChannel:
    """A ``field`` and one ``channel`` of it. At first they are the first that the timeline plots."""

    def __init__(self, tab: Tab, label: str) -> None:
        state = tab.state
        self.field = Select(
            tab,
            "one-field",
            "Field",
            options=lambda: field_options(state.data),
            default=lambda: next(iter(state.channels), None),
        )
        self.channel = Select(
            tab,
            "one-channel",
            label,
            options=lambda: channel_options(state.data, self.field.value),
            default=lambda: next(iter(state.channels.get(self.field.value, ())), 0),
        )
