"""The Quotas tab: where does my budget go?"""

from collections.abc import Sequence
from typing import Any

import ipywidgets
import pandas as pd
from matplotlib.figure import Figure

from dynexplore._base.wording import count
from dynexplore.analysis.quotas import QuotaPlan, plan_quota, quota_table
from dynexplore.plots import quotas as plots
from dynexplore.plots.style import Picture
from dynexplore.widgets import markup
from dynexplore.widgets.canvas import Canvas
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.spec_controls import SpecControls
from dynexplore.widgets.view import View, button, classed, column, heading, html, row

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
        if self.state.sampler is None:
            raise TypeError("Quotas belong to a source or an engine. Make a TrajectorySource of the dataset.")

        def number(label: str, value: int, lowest: int, tip: str) -> Any:
            return ipywidgets.BoundedIntText(
                value, min=lowest, max=MAX_SETTING, description=label, tooltip=tip
            )

        self.controls = SpecControls(self)
        self.batch_size = self.on(number("Batch size", 256, 1, "Contexts per batch"))
        fresh = 100 * (self.state.sampler.quota_copy()[1] is None)
        self.budget = number("Budget", fresh, 0, "Fresh credit per episode. 0 starts from what is left.")
        self.batches = number("Batches", 0, 0, "0 runs until the credit ends.")
        self.simulate = self.on(
            button("Run on a copy", "The real quota is not touched", "dx-simulate"), self._run
        )
        self.plan: QuotaPlan | None = None
        self._facts, self._outcome = html(css="dx-quota"), html(css="dx-plan")
        self._accounts, self._planned = Canvas(self), classed(Canvas(self), "dx-planned")
        side = column(
            *(heading("Sampling"), self.batch_size, self.controls.eligibility),
            classed(
                self.controls.reach, "dx-hidden"
            ),  # H and F change no quota, but must close with the tab.
            *(heading("What if"), self.budget, self.batches, self.simulate),
            html(
                markup.note("A budget of 0 starts from what is left. 0 batches runs until the credit ends.")
            ),
            css="dx-side dx-form",
        )
        self.follow(self._spent)
        return [
            row(
                side,
                column(self._facts, self._accounts, self._outcome, self._planned, css="dx-main"),
                css="dx-body",
            )
        ]

    @property
    def code(self) -> str:
        """The line of Python that gives the table on show."""
        return "dx.quota_table(explorer.state.sampler, explorer.tab.controls.spec)"

    def render(self) -> None:
        sampler, spec, spent = self.state.sampler, self.controls.spec, self._spent()
        self.simulate.disabled = spent is None
        if spent is None:
            self._facts.value = markup.warning("The engine has been stopped, and its quota ended with it.")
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
        end = "until the credit ends" if plan.exhausted else "with credit to spare"
        unspent = sum(plan.table["remaining"].tolist())
        said = f"{count(plan.batches, 'batch')} {end}, leaving {unspent:,} unspent"
        self._outcome.value = tag("div", tag("b", "What if"), tag("span", said), css="dx-facts")
        self._planned.draw(id(plan), lambda: self._plan_figure(plan))

    def _spent(self) -> object:
        """Something that changes whenever the credit does. None once an engine has been stopped."""
        if self.state.engine and self.state.engine.get_stats()["state"] == "stopped":
            return None
        layout, quota = self.state.sampler.quota_copy()
        return layout, quota and (quota.total_delivered, quota.budget)

    def _summarise(self, table: pd.DataFrame, delivered: int) -> Markup:
        reachable, stranded = (
            sum(table["remaining"][table["reachable"] == can].tolist()) for can in (True, False)
        )
        rows = [
            (
                f"{delivered:,}",
                f"{reachable:,}",
                f"{stranded:,}",
                f"{reachable // self.batch_size.value:,}",
                f"{int((table['remaining'] == 0).sum()):,} of {len(table):,}",
            )
        ]
        header = (
            "delivered",
            "remaining",
            "out of this spec's reach",
            f"batches of {self.batch_size.value:,} left",
            "episodes used up",
        )
        return markup.table(header, rows, "dx-tiles")

    def _figure(self, table: pd.DataFrame) -> Figure:
        ax = Picture(self._accounts.width, 240, self._accounts.theme, layout="constrained").add_subplot()
        return plots.quota(table, ax=ax, theme=self._accounts.theme)

    def _plan_figure(self, plan: QuotaPlan) -> Figure:
        theme = self._planned.theme
        top, bottom = Picture(self._planned.width, 380, theme, layout="constrained").subplots(2)
        plots.quota(plan.table, title="Credit per episode after the run", ax=top, theme=theme)
        return plots.quota_plan(plan, ax=bottom, theme=theme)

    def _run(self, _: object) -> None:
        sampler = self.state.sampler
        if not self.budget.value and sampler.quota_copy()[1] is None:
            self._outcome.value = markup.warning("There is no quota to start from. Give a budget above 0.")
            return
        options: dict[str, Any] = {"budget": self.budget.value or None, "batches": self.batches.value or None}
        self.plan = plan_quota(sampler, self.controls.spec, self.batch_size.value, **options)
        self._planned.clear()
        self.refresh()
