"""The chosen key at each stage of the pipeline, with its inverse, and its distribution as the model receives it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import as_array
from dynexplore._base.wording import count, rounded
from dynexplore.analysis import stages
from dynexplore.analysis.contents import IN_BATCH, Numbers, Pictures, SampleContents
from dynexplore.analysis.pictures import as_shown, read_shown
from dynexplore.analysis.signals import DEFAULT_CHANNELS
from dynexplore.sampling.plan.reasons import SlotRow
from dynexplore.widgets.controls import sketches
from dynexplore.widgets.controls.gallery import image_tag
from dynexplore.widgets.controls.inputs import Button, Check
from dynexplore.widgets.controls.layout import section
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, brief, tag
from dynexplore.widgets.core.view import Tab
from dynexplore.widgets.tabs.masks.sampling import Sampling

LISTED_CHANNELS = 64
INVERTED = "normalizer.invert"


class Stages:
    """``run`` takes another seeded draw of the user's functions, and ``spread`` shows the distribution."""

    def __init__(self, tab: Tab) -> None:
        self._tab = tab
        self._seed = 0  # Until the first click, the user's functions are not run.
        tip = "One seeded draw, which advances no generator of yours"
        self.run = Button(tab, "run-functions", "", self._draw_again, tip)
        self.spread = Check(tab, "spread", "Show each channel's distribution", False)

    def show(
        self, sampling: Sampling, index: int, contents: SampleContents, group: str, row: SlotRow
    ) -> Markup | None:
        every: list[Numbers | Pictures] = [*contents.numbers, *contents.pictures]
        if (key := next((own for own in every if own.group == group), None)) is None:
            return None
        functions, tab = " and ".join(stages.functions_of(sampling.whole)), self._tab
        words = "Draw again" if self._seed else f"Run your {functions}"
        return markup.join(
            section(
                f"The stages of {key.name}", self.run.show(words) if functions else None, self.spread.show()
            ),
            tab.guarded(lambda: self._cards(sampling, index, key, row)),
            tab.guarded(lambda: self._distribution(sampling, index, key)) if self.spread.value else None,
        )

    def _draw_again(self) -> None:
        self._seed += 1

    def _drawn(
        self, sampling: Sampling, index: int, key: Numbers | Pictures
    ) -> dict[str, tuple[stages.Path, Any]]:
        """After each function: where the key is in the batch, and its values. A function may also drop it."""
        if not self._seed or not stages.functions_of(sampling.whole):
            return {}
        number = [index + (sampling.first_index or 0)]
        batches = self._tab.memo(
            "drawn",
            (sampling, index, self._seed),
            lambda: stages.drawn_batches(sampling.whole, number, self._seed),
        )
        path = key.path if isinstance(key, Numbers) else (key.key,)
        tensors = {name: dict(stages.tensors_of(batch)) for name, batch in batches.items()}
        return {name: (path, as_array(own[path][0])) for name, own in tensors.items() if path and path in own}

    def _cards(self, sampling: Sampling, index: int, key: Numbers | Pictures, row: SlotRow) -> Markup:
        drawn = {
            f"after your {name}": values for name, (_, values) in self._drawn(sampling, index, key).items()
        }
        if isinstance(key, Pictures):
            id = self._tab.state.trajectory or ""
            return tag("div", _picture_cards(sampling, id, key, row, drawn), css="dx-stages")
        slots = len(row.offsets)
        named = [(stage.name, stage.values) for stage in key.stages]  # An operation may be there twice.
        if key.combined is not None:
            named.append((IN_BATCH, key.combined[None]))
        for name, values in drawn.items():
            named.append((name, values.reshape(slots if values.size % slots == 0 else 1, -1)))
        cards = [
            _card(name, sketches.lines(values[:, :DEFAULT_CHANNELS]), _range(values))
            for name, values in named
        ]
        if len(cards) == 1:
            return markup.note("It is delivered as it is stored.")
        return tag("div", cards, self._inverse(sampling, index, key), css="dx-stages")

    def _inverse(self, sampling: Sampling, index: int, key: Numbers) -> Markup | None:
        """What a robot gets from ``normalizer.invert``, if the model's output is just what it was fed."""
        view = sampling.view
        recipe = view.pipeline.normalizer.recipes[key.key]
        if not recipe.ops and not recipe.scaling:
            return None
        pipeline = self._tab.memo(
            "own pipeline", (view, key.key), lambda: stages.pipeline_of_key(view, key.key)
        )
        try:
            back = pipeline.round_trip(view.plan([index]))[key.key][0].double().numpy(force=True)
        except ValueError as why:
            return _card(INVERTED, markup.note(why), "", "dx-inverse")
        back, stored = back.reshape(len(back), -1), key.stages[0].values
        said = _range(back)
        if back.shape == stored.shape:
            _, error = sketches.extent(np.abs(back - stored))
            said = f"within {rounded(error, 1)} of stored" if error else "equals stored"
        return _card(INVERTED, sketches.lines(back[:, :DEFAULT_CHANNELS]), said, "dx-inverse")

    def _distribution(self, sampling: Sampling, index: int, key: Numbers | Pictures) -> Markup:
        drawn, path, labels = self._drawn(sampling, index, key), None, ["red", "green", "blue"]
        if isinstance(key, Numbers):
            is_rearranged = key.combined is not None or key.stages[-1].name == IN_BATCH
            path, labels = key.path if is_rearranged else None, key.stages[-1].labels
        functions = None
        if drawn:
            path, _ = list(drawn.values())[-1]
            functions = sampling.whole, sampling.first_index or 0, self._seed

        def table() -> Markup:
            found = stages.distribution(sampling.view, key.key, path, functions)
            after = f", after your {' and '.join(drawn)}" if drawn else ""
            scope = f"The real slots of {count(found.samples, sampling.view.noun.lower())}{after}"
            return _distribution_table(found.values, labels, scope)

        return self._tab.memo("distribution", (sampling, key.key, path, bool(drawn) and self._seed), table)


def _card(name: str, picture: Markup, remark: str, css: str = "") -> Markup:
    return tag(
        "figure", tag("b", name, title=name), picture, tag("figcaption", remark), css=f"dx-stage {css}"
    )


def _range(values: NDArray[Any]) -> str:
    low, high = map(brief, sketches.extent(values))
    return low if low == high else f"{low} to {high}"


def _picture_cards(
    sampling: Sampling, id: str, key: Pictures, row: SlotRow, drawn: dict[str, Any]
) -> list[Markup]:
    """One picture at each stage: that of the real slot nearest to the anchor."""
    slot = min(range(len(row.offsets)), key=lambda own: (not row.real[own], abs(row.offsets[own])))
    step = row.steps[slot]
    shown = {} if step is None else {"stored": read_shown(sampling.data, id, key.field, [step])[0]}
    shown["delivered"] = as_shown(key.delivered[slot])
    for name, values in drawn.items():
        if values.ndim in (2, 3, 4):
            has_slots = values.ndim == key.delivered.ndim and len(values) == len(key.delivered)
            shown[name] = as_shown(values[slot] if has_slots else values[0] if values.ndim == 4 else values)
    return [
        _card(
            name,
            image_tag(own, 256, data_stage=name),
            ", ".join(filter(None, ["×".join(map(str, own.pixels.shape[:2])), own.remark])),
        )
        for name, own in shown.items()
    ]


def _distribution_table(values: NDArray[np.float64], labels: list[str], scope: str) -> Markup:
    """All channels share one axis, so that one that was scaled badly stands out."""
    (low, high), rows = sketches.extent(values), []
    labels = labels if len(labels) == values.shape[1] else [f"[{n}]" for n in range(values.shape[1])]
    for label, column in zip(labels[:LISTED_CHANNELS], values.T, strict=False):
        known = column[np.isfinite(column)]
        facts = [known.min(), known.mean(), known.std(), known.max()] if len(known) else [np.nan] * 4
        rows.append([label, sketches.histogram(known, low, high), *(brief(float(fact)) for fact in facts)])
    head = "channel", f"from {brief(low)} to {brief(high)}", "least", "mean", "deviation", "greatest"
    cut = (
        f" The first {LISTED_CHANNELS} of {len(labels):,} channels." if len(labels) > LISTED_CHANNELS else ""
    )
    return markup.join(markup.table(head, rows, "dx-numbers dx-distribution"), markup.note(f"{scope}.{cut}"))
