"""The cursor, playback and the list of trajectories, in a real JupyterLab."""

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect

import dynexplore as dx
from tests.support.data import HOPPER, write_robomimic
from tests.support.lab import (
    axes_box,
    cells,
    cursor,
    drag,
    eventually,
    open_tab,
    pixels_of,
    rectangles,
    settled,
    title,
    type_into,
    visible,
    x_of,
)

pytestmark = pytest.mark.xdist_group("desk")
TRAJECTORIES = "explorer.open_tab('Trajectories')"


def test_pick_drag_and_read_every_exact_value_and_the_slots_of_a_real_file(desk, lift):
    with h5py.File(lift) as file:
        actions, states = (file[f"data/demo_3/{name}"][()] for name in ("actions", "states"))
    page = desk.explore(repr(str(lift)), after=TRAJECTORIES)
    page.locator(".dx-ids .dx-option").nth(2).click()
    expect(visible(page, ".dx-title")).to_contain_text("392 steps")
    drag(page, axes_box(page), 20, 200, 392)
    expect(cursor(page)).to_have_attribute("data-step", "200")
    moving = [
        int(label[1:-1]) for label in page.locator(".dx-legend").nth(1).locator("span").all_inner_texts()
    ]
    shown = [float(text) for text in visible(page, ".dx-legend").nth(1).locator("b").all_inner_texts()]
    assert shown == pytest.approx(actions[200, moving], rel=1e-3)
    page.locator(".dx-exactly input").check()
    exact = page.locator(".dx-exact tr", has_text="states").locator("span")
    expect(exact).to_have_text([f"[{channel}] {value}" for channel, value in enumerate(states[200])])

    open_tab(page, "Windows")
    type_into(page, ".dx-steps", 4)
    expect(cells(page, "transitions")).to_have_text(["197", "198", "199", "200"])
    shown = [float(text) for text in cells(page, "actions [0]").all_inner_texts()]
    assert shown == pytest.approx(actions[197:201, 0], abs=1e-3)
    visible(page, ".dx-prefix input").check()
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    expect(cells(page, "transitions")).to_have_text(["0", "1", "1", "1"])
    expect(cells(page, "reason")).to_have_text(["real", "repeated"])


@pytest.mark.parametrize("width", [560, 1700])
def test_the_cursor_lines_up_with_the_picture_and_keys_and_zoom_work(desk, store, width):
    page = desk.explore(repr(str(store)), after=TRAJECTORIES, width=width)
    box = axes_box(page)
    page.mouse.click(x_of(box, 2, 6), box[2])
    is_line = np.ptp(pixels_of(page.locator(".dx-panel canvas").first), axis=2) > 60  # The grid is grey.
    columns = np.flatnonzero(is_line.any(axis=0))
    assert columns[[0, -1]] + box[0] == pytest.approx([x_of(box, 0, 6), x_of(box, 5, 6)], abs=3)
    expect(cursor(page)).to_have_attribute("data-step", "2")
    eventually(lambda: rectangles(page, ".dx-cursor")[0]["x"] + 0.5, pytest.approx(x_of(box, 2, 6), abs=1))
    for key in ["ArrowDown"] * 4 + ["ArrowUp"] * 2:
        page.keyboard.press(key)
    expect(title(page)).to_have_text("e2")
    expect(page.locator(".dx-time")).to_contain_text("of 9")
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    expect(cursor(page)).to_have_attribute("data-step", "8")
    page.keyboard.down("Shift")
    drag(page, box, 3, 6, 10)
    page.keyboard.up("Shift")
    expect(page.locator(".dx-unzoom")).to_contain_text("3–6")
    eventually(lambda: rectangles(page, ".dx-cursor")[0]["x"] + 0.5, pytest.approx(x_of(box, 3, 4), abs=1))
    page.mouse.dblclick(x_of(box, 1, 4), box[2])
    expect(page.locator(".dx-unzoom")).to_have_count(0)
    assert desk.ask("(explorer.trajectory, explorer.step)") == ("e2", 4)


def test_a_sample_in_a_longer_trajectory_is_not_clamped_to_the_last_ones_length(desk):
    windows = dx.DynamicsWindowDataset(HOPPER, "train", 10)
    page = desk.explore(repr(str(HOPPER)), after="explorer.open_tab('Windows').history_length.value = 10")
    for index in (700, 900, 700, 3):
        type_into(page, ".dx-sample", index)
        id, step = windows[index]["trajectory_id"], windows[index]["start"] + 9
        expect(visible(page, ".dx-title")).to_have_text(f"Sample {index}at step {step} of trajectory {id}")
        expect(cursor(page)).to_have_attribute("data-step", str(step))
        assert desk.ask("(explorer.trajectory, explorer.step, explorer.state.zoom)") == (id, step, None)


def test_a_finding_opens_at_its_step_from_a_shorter_trajectory(desk, tmp_path):
    with h5py.File(write_robomimic(tmp_path / "demo.hdf5", [40, 100]), "r+") as file:
        file["data/demo_1/actions"][70, 0] = np.nan
    page = desk.explore(repr(str(tmp_path / "demo.hdf5")), after=TRAJECTORIES)
    settled(page)
    open_tab(page, "Audit")
    page.locator(".dx-open").click()
    expect(cursor(page)).to_have_attribute("data-step", "70")
    expect(visible(page, ".dx-legend .dx-bad")).to_have_text("nan")
    assert desk.ask("(explorer.trajectory, explorer.step)") == ("demo_1", 70)


def test_sorting_shows_the_top_of_the_list(desk):
    data = dx.open_dataset(HOPPER)
    page = desk.explore(
        repr(str(HOPPER)), after=f"{TRAJECTORIES}; explorer.trajectory = explorer.selection.ids[-1]"
    )
    page.get_by_text("Filter and sort").click()
    page.locator(".dx-sort select").select_option(label="length")
    expect(page.locator(".dx-ids [aria-selected=true] .dx-id")).to_have_text(data.ids[data.lengths.argmin()])
    expect(visible(page, ".dx-count")).to_have_text("1 of 60")


def test_the_cursor_its_values_and_playback_need_no_kernel(desk, store, tmp_path):
    page = desk.explore(repr(str(store)), after=f"{TRAJECTORIES}; explorer.trajectory = 'e4'")
    settled(page)
    with desk.busy(tmp_path):
        page.keyboard.press("ArrowRight")
        expect(visible(page, ".dx-legend b").first).to_have_text("401")
        page.keyboard.press("Space")
        expect(visible(page, ".dx-legend b").first).to_have_text("412")
    eventually(lambda: desk.ask("explorer.step"), 12)


def test_a_long_trajectorys_values_follow_the_cursor_beyond_those_first_sent(desk):
    before = "import numpy as np; data = dx.from_episodes([{'action': np.arange(900_000.0)}])"
    page = desk.explore("data", before, TRAJECTORIES)
    page.locator(".dx-step").fill("765432")
    page.keyboard.press("Enter")
    expect(visible(page, ".dx-legend b")).to_have_text("765,432")
