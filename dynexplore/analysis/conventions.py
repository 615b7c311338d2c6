"""The usual ways to sample a dataset, each as the call that makes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dynexplore.analysis.signals import choose_channels
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling import presets
from dynexplore.sampling.samples import Samples

CAMERAS = 2


@dataclass(frozen=True)
class Call:
    """``dx.<function>(data, *arguments, **options)``. It is both run and shown as code, so the two agree."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def run(self, data: TrajectorySet) -> Any:
        """Make the samples, without a cache, since a view reads only a few."""
        return self.function(data, *self.arguments, **self.options, cache=None)

    def code(self, data: str) -> str:
        options = (f"{name}={value!r}" for name, value in self.options.items())
        name = self.function.__name__
        namespace = "dx" if isinstance(self.function, type) else "dx.presets"
        return f"{namespace}.{name}({', '.join([data, *map(repr, self.arguments), *options])})"


def conventions(data: TrajectorySet, split: str | None, history: int, horizon: int) -> dict[str, Call]:
    """The calls that suit the dataset, by name, for ``history`` observed steps and a chunk of ``horizon`` actions."""
    plotted = list(choose_channels(data))
    if not plotted:
        return {}
    actions = _short_names(data, data.fields_of("action") or plotted[-1:])
    observed = _short_names(
        data, [*data.fields_of("picture")[:CAMERAS], *(data.fields_of("state") or plotted[:1])]
    )
    offsets = dict.fromkeys(observed, range(1 - history, 1)) | dict.fromkeys(actions, range(horizon))
    options = {"split": split}
    calls = {"Samples": Call(Samples, (offsets,), options)}
    if dt := data.dt:
        seconds = {name: [round(offset * dt, 6) for offset in steps] for name, steps in offsets.items()}
        calls["LeRobot"] = Call(presets.lerobot, (seconds,), options)
    sizes = history + horizon - 1, history - 1, horizon // 2  # Diffusion Policy executes half of each chunk.
    calls["Diffusion Policy"] = Call(presets.diffusion_policy, sizes, {"keys": list(offsets), **options})
    if data.format == "robomimic" and (
        obs := [n.removeprefix("obs.") for n in observed if n.startswith("obs.")]
    ):
        lengths = {"frame_stack": history, "seq_length": horizon, "get_pad_mask": True}
        calls["robomimic"] = Call(presets.robomimic, (obs, actions), lengths | options)
    if data.has_field("observations.qpos") and data.fields_of("picture"):
        calls["ACT"] = Call(presets.act, (horizon,), options)
    return calls


def _short_names(data: TrajectorySet, names: list[str]) -> list[str]:
    bare = [bare_name(name) for name in data.fields]
    return [bare_name(name) if bare.count(bare_name(name)) == 1 else name for name in names]
