"""What is sent ahead to the page: the very pictures of the dataset, within a budget."""

from contextlib import closing

import numpy as np
import pytest

import dynexplore as dx
from dynexplore.io.video import Decoder
from dynexplore.widgets.core import clips
from tests.support.data import ARM
from tests.support.page import camera_pictures, decide, displayed, send

TOP = "observation.images.top"


@pytest.mark.parametrize("codecs", [("av1", "h264"), ()], ids=["packets", "stills"])
def test_each_step_has_its_own_picture_across_clips_and_after_a_shift(codecs, monkeypatch):
    monkeypatch.setattr(clips, "VIDEO_ROWS", 25)
    data = dx.open_dataset(ARM).select(["5", "6"]).exclude(fields=["action", "observation.state"])
    with closing(dx.TrajectoriesTab(data)) as tab:
        assert np.array_equal(camera_pictures(tab, "6", codecs)[TOP], data.read("6", TOP))
        decide(tab, "shift", id="6", field=f"transitions/{TOP}", by=-8)
        assert np.array_equal(camera_pictures(tab, "6", codecs)[TOP][:-8], data.read("6", TOP)[8:])
        kinds = {
            "stills" in part for name, part in displayed(tab, codecs).items() if name.startswith("clip/")
        }
        assert kinds == {not codecs} and not tab.errors


def test_a_video_that_the_browser_can_play_is_not_decoded_here(monkeypatch):
    with closing(dx.TrajectoriesTab(dx.open_dataset(ARM).select(["3", "4"]))) as tab:
        tab.state.measuring.is_possible = False
        monkeypatch.setattr(Decoder, "frame", None)
        assert sum(name.startswith("clip/") for name in displayed(tab)) == 4 and not tab.errors


def test_the_page_holds_the_next_trajectories_within_a_budget_and_nothing_once_it_has_gone():
    noise = np.random.default_rng(0).integers(0, 255, (10, 32, 32, 3), np.uint8)  # 31 kB as stills.
    with closing(dx.TrajectoriesTab([{"camera": noise}] * 40)) as tab:
        tab.budget = 300_000
        for id in (0, 20, 39):
            tab.trajectory = str(id)
            held = {int(name.split()[-1]) for name in displayed(tab) if name.startswith("clips/")}
            assert set(range(max(0, id - 2), min(40, id + 5))) <= held and len(held) <= 11
        send(tab, "gone")
        assert [name for name in tab.parts if name.startswith(("clip", "scene/"))] == ["scene/39"]
