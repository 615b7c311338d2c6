"""The Quotas tab: where does my budget go?"""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from dynexplore.analysis.quotas import QuotaPlan, plan_quota, quota_table
from dynexplore.plots import quotas as plots
from dynexplore.plots.style import PixelFigure
from dynexplore.widgets.controls.canvas import Canvas
from dynexplore.widgets.controls.inputs import Button, Number
from dynexplore.widgets.controls.layout import body, group
from dynexplore.widgets.controls.specs import SpecControls
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.header import engine_state
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab

NO_QUOTA = (
    "There is no quota, so every episode can be drawn without end. Plan one under What if, then set it with "
    "configure_sampling_budget(budget, hard_limit), or in an engine's cfg."
)


class QuotasTab(Tab):
    """A source's quota per episode, kept current while training runs, and a what-if run on a copy.

    Attributes:
        controls: The spec's controls.
        batch_size, budget, batches, simulate: The what-if run. A budget of 0 stands for what is left, and
            0 batches for all there can be.
    """

    title = "Quotas"

    def build(self) -> None:
        if self.state.subject.sampler is None:
            raise TypeError("Quotas belong to a source or an engine. Make a TrajectorySource of the dataset.")
        self.controls = SpecControls(self)
        self.batch_size = Number(self, "batch-size", "Batch size", 256, low=1, tip="Contexts per batch")
        fresh = 100 if self.state.subject.sampler.quota_copy()[1] is None else 0
        self.budget = Number(self, "budget", "Budget", fresh, tip="Fresh credit per episode")
        self.batches = Number(self, "batches", "Batches", 0)
        self.simulate = Button(self, "simulate", "Run on a copy", self._run, "The real quota is not touched")
        self._accounts, self._planned = Canvas(self, "accounts"), Canvas(self, "planned")
        self._plan: QuotaPlan | None = None
        self._planned_for: object = None
        self._outcome: Markup | None = None

    @property
    def is_drawn_ahead(self) -> bool:
        return True

    @property
    def plan(self) -> QuotaPlan | None:
        """The what-if run's result, or None if a control has changed since it ran."""
        return self._plan if self._planned_for == self._inputs() else None

    @property
    def code(self) -> str:
        """The line of Python that gives the table on show."""
        sampler = self.window.references.code(self.state.subject.sampler)
        return f"dx.quota_table({sampler}, dx.{self.controls.spec!r})"

    def render(self) -> Markup:
        sampler, spec, spent = self.state.subject.sampler, self.controls.spec, self.probe()
        if spent is None:
            return markup.warning("The engine has stopped or failed, and its quota ended with it.")
        step_flags, quota = sampler.quota_copy()
        before = group("Sampling", self.batch_size.show(), self.controls.show_eligibility(step_flags))
        hint = markup.note("A budget of 0 starts from what is left. 0 batches runs until the credit ends.")
        after = group("What if", self.budget.show(), self.batches.show(), self.simulate.show(), hint)
        main: object = markup.warning(NO_QUOTA)
        if quota is not None:
            table = self.memo("table", (spent, spec), lambda: quota_table(sampler, spec))
            facts = tag("div", self._summarise(table, quota.total_delivered), css="dx-quota")
            main = [facts, self._accounts.show((spent, spec), lambda: self._figure(table))]
        more = [self._outcome] if self._planned_for == self._inputs() else []
        if (plan := self.plan) is not None:
            more.append(
                self._planned.show((self._planned_for, self._outcome), lambda: self._plan_figure(plan))
            )
        return body(before, main, after, more)

    def probe(self) -> object:
        """Something that changes whenever the credit does. None once an engine no longer runs."""
        if engine_state(self.state) not in (None, "running"):
            return None
        step_flags, quota = self.state.subject.sampler.quota_copy()
        return step_flags, quota and (quota.total_delivered, quota.budget)

    def _summarise(self, table: pd.DataFrame, delivered: int) -> Markup:
        remaining, batch_size = table["remaining"], self.batch_size.value
        # These are summed as Python's integers, since a vast budget would overflow numpy's.
        reachable = sum(remaining[table["reachable"]].tolist())
        stranded = sum(remaining.tolist()) - reachable
        numbers = {
            "delivered": f"{delivered:,}",
            "remaining": f"{reachable:,}",
            "out of this spec's reach": f"{stranded:,}",
            f"batches of {batch_size:,} left": f"{reachable // batch_size:,}",
            "episodes used up": f"{int((remaining == 0).sum()):,} of {len(table):,}",
        }
        return markup.tiles(numbers.items())

    def _figure(self, table: pd.DataFrame) -> Figure:
        ax = PixelFigure(self.width, 280, self.theme, layout="constrained").add_subplot()
        return plots.quota(table, ax=ax, theme=self.theme)

    def _plan_figure(self, plan: QuotaPlan) -> Figure:
        theme = self.theme
        top, bottom = PixelFigure(self.width, 440, theme, layout="constrained").subplots(2)
        plots.quota(plan.table, title="Credit per episode after the run", ax=top, theme=theme)
        return plots.quota_plan(plan, ax=bottom, theme=theme)

    def _run(self) -> None:
        sampler = self.state.subject.sampler
        quota, self._plan, self._planned_for = sampler.quota_copy()[1], None, self._inputs()
        if not self.budget.value and quota is None:
            self._outcome = markup.warning("There is no quota to start from. Give a budget above 0.")
            return
        options: dict[str, Any] = {"budget": self.budget.value or None, "batches": self.batches.value or None}
        self._outcome = None
        self._plan = plan_quota(sampler, self.controls.spec, self.batch_size.value, **options)
        start = "" if self.budget.value else f", from the credit left after {quota.total_delivered:,} draws"
        self._outcome = tag(
            "div", tag("b", "What if"), tag("span", self._plan.summary(), start), css="dx-title dx-plan"
        )

    def _inputs(self) -> object:
        return self.controls.spec, self.batch_size.value, self.budget.value, self.batches.value
