"""The Masks and Windows tabs."""

from dynexplore.widgets.tabs.masks.tab import MasksTab, WindowsTab

__all__ = ["MasksTab", "WindowsTab"]
