"""The control that says which trajectories must stay in one split."""

from dynexplore._base.wording import shorten
from dynexplore.widgets.controls.inputs import Options, Select
from dynexplore.widgets.core.view import Tab


def group_by_control(tab: Tab) -> Select:
    """Its value is a key of the trajectories' metadata, or None."""

    def options() -> Options:
        return [("nothing", None), *((shorten(key, 40), key) for key in tab.state.listing.group_keys)]

    tip = "Trajectories that share this value must stay in one split"
    return Select(tab, "group-by", "Group by", options=options, tip=tip)
