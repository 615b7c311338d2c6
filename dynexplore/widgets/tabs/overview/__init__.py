"""The Overview tab."""

from dynexplore.widgets.tabs.overview.tab import OverviewTab

__all__ = ["OverviewTab"]
