"""The Quotas tab: where does my budget go?"""

from collections.abc import Sequence
from typing import Any

import ipywidgets
import pandas as pd
from matplotlib.figure import Figure

from dynexplore.analysis.quotas import QuotaPlan, plan_quota, quota_table
from dynexplore.plots import quotas as plots
from dynexplore.plots.style import Picture
from dynexplore.widgets import markup
from dynexplore.widgets.canvas import Canvas
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.parts import body, button, classed, group, html
from dynexplore.widgets.spec_controls import SpecControls
from dynexplore.widgets.view import View

MAX_SETTING = 10**9


class QuotasTab(View):
    """A source's quota per episode, kept current while training runs, and a what-if run on a copy.

    Attributes:
        controls: The spec's controls.
        batch_size, budget, batches, simulate: The what-if run. A budget of 0 stands for what is left, and
            0 batches for all there can be.
        plan: Its result.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        if self.state.subject.sampler is None:
            raise TypeError("Quotas belong to a source or an engine. Make a TrajectorySource of the dataset.")

        def number(label: str, value: int, lowest: int, tip: str) -> Any:
            return ipywidgets.BoundedIntText(
                value, min=lowest, max=MAX_SETTING, description=label, tooltip=tip
            )

        self.controls = SpecControls(self)
        self.batch_size = self.on(number("Batch size", 256, 1, "Contexts per batch"))
        fresh = 100 if self.state.subject.sampler.quota_copy()[1] is None else 0
        self.budget = self.on(
            number("Budget", fresh, 0, "Fresh credit per episode. 0 starts from what is left.")
        )
        self.batches = self.on(number("Batches", 0, 0, "0 runs until the credit ends."))
        self.simulate = self.on(
            button("Run on a copy", "The real quota is not touched", "dx-simulate"), self._run
        )
        self.plan: QuotaPlan | None = None
        self._planned_for: object = None
        self._planned_at = ""
        self._facts, self._outcome = html(css="dx-quota"), html(css="dx-plan")
        self._accounts, self._planned = Canvas(self), Canvas(self, css="dx-planned")
        hint = html(
            markup.note("A budget of 0 starts from what is left. 0 batches runs until the credit ends.")
        )
        # H and F change no quota, but their controls must close with the tab.
        sampling = group(
            "Sampling",
            classed(self.batch_size, "dx-batch-size"),
            self.controls.eligibility,
            classed(self.controls.reach, "dx-hidden"),
        )
        what_if = group("What if", classed(self.budget, "dx-budget"), self.batches, self.simulate, hint)
        self.follow(self._spent)
        return [body([sampling, what_if], [self._facts, self._accounts, self._outcome, self._planned])]

    @property
    def code(self) -> str:
        """The line of Python that gives the table on show."""
        return (
            f"dx.quota_table({self.state.offers.code(self.state.subject.sampler)}, dx.{self.controls.spec!r})"
        )

    def render(self) -> None:
        sampler, spec, spent = self.state.subject.sampler, self.controls.spec, self._spent()
        self.simulate.disabled = spent is None
        if self._planned_for != self._inputs():  # An old answer must not stand under a new question.
            self.plan, self._outcome.value = None, ""
        if spent is None:
            self._facts.value = markup.warning(
                "The engine has stopped or failed, and its quota ended with it."
            )
            self._accounts.clear()
            return
        layout, quota = sampler.quota_copy()
        self.controls.render(layout)
        if quota is None:
            self._facts.value = markup.warning(
                "There is no quota, so every episode can be drawn without end. Plan one under What if, then set "
                "it with configure_sampling_budget(budget, hard_limit), or in an engine's cfg."
            )
            self._accounts.clear()
        else:
            table = quota_table(sampler, spec)
            self._facts.value = self._summarise(table, quota.total_delivered)
            self._accounts.draw((spent, spec), lambda: self._figure(table))
        if (plan := self.plan) is None:
            self._planned.clear()
            return
        said = tag("span", plan.summary(), self._planned_at)
        self._outcome.value = tag("div", tag("b", "What if"), said, css="dx-facts")
        self._planned.draw(id(plan), lambda: self._plan_figure(plan))

    def _spent(self) -> object:
        """Something that changes whenever the credit does. None once an engine no longer runs."""
        if self.state.subject.engine and self.state.subject.engine.get_stats()["state"] != "running":
            return None
        layout, quota = self.state.subject.sampler.quota_copy()
        return layout, quota and (quota.total_delivered, quota.budget)

    def _summarise(self, table: pd.DataFrame, delivered: int) -> Markup:
        reachable, stranded = (
            sum(table["remaining"][table["reachable"] == can].tolist()) for can in (True, False)
        )
        numbers = (
            f"{delivered:,}",
            f"{reachable:,}",
            f"{stranded:,}",
            f"{reachable // self.batch_size.value:,}",
            f"{int((table['remaining'] == 0).sum()):,} of {len(table):,}",
        )
        header = (
            "delivered",
            "remaining",
            "out of this spec's reach",
            f"batches of {self.batch_size.value:,} left",
            "episodes used up",
        )
        return markup.tiles(zip(header, numbers, strict=True))

    def _figure(self, table: pd.DataFrame) -> Figure:
        ax = Picture(self._accounts.width, 280, self._accounts.theme, layout="constrained").add_subplot()
        return plots.quota(table, ax=ax, theme=self._accounts.theme)

    def _plan_figure(self, plan: QuotaPlan) -> Figure:
        theme = self._planned.theme
        top, bottom = Picture(self._planned.width, 440, theme, layout="constrained").subplots(2)
        plots.quota(plan.table, title="Credit per episode after the run", ax=top, theme=theme)
        return plots.quota_plan(plan, ax=bottom, theme=theme)

    def _run(self, _: object) -> None:
        sampler = self.state.subject.sampler
        if not self.budget.value and sampler.quota_copy()[1] is None:
            self._outcome.value = markup.warning("There is no quota to start from. Give a budget above 0.")
            return
        options: dict[str, Any] = {"budget": self.budget.value or None, "batches": self.batches.value or None}
        self.plan = plan_quota(sampler, self.controls.spec, self.batch_size.value, **options)
        self._planned_for, quota = self._inputs(), sampler.quota_copy()[1]
        self._planned_at = (
            "" if self.budget.value else f", from the credit left after {quota.total_delivered:,} draws"
        )
        self._planned.clear()
        self.refresh()

    def _inputs(self) -> object:
        return self.controls.spec, self.batch_size.value, self.budget.value, self.batches.value
