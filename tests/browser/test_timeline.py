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
    type_into,
    visible,
    x_of,
)
from tests.support.lerobot import picture, write_lerobot

pytestmark = pytest.mark.xdist_group("desk")
TRAJECTORIES = "explorer.open_tab('Trajectories')"


def test_pick_drag_and_read_every_exact_value_and_the_slots_of_a_real_file(desk, lift):
    with h5py.File(lift) as file:
        actions, states = (file[f"data/demo_3/{name}"][()] for name in ("actions", "states"))
    page = desk.explore(repr(str(lift)), after=TRAJECTORIES)
    page.locator(".dx-ids select").select_option(index=2)
    expect(visible(page, ".dx-title")).to_contain_text("392 steps")
    drag(page, axes_box(page), 20, 200, 392)
    expect(cursor(page)).to_have_attribute("data-step", "200")
    shown = [float(text) for text in visible(page, ".dx-margin").nth(1).locator("b").all_inner_texts()]
    assert shown == pytest.approx(actions[200], rel=1e-3)
    page.locator(".dx-exactly input").check()
    exact = page.locator(".dx-exact tr", has_text="states").locator("span")
    expect(exact).to_have_text([f"[{channel}] {value}" for channel, value in enumerate(states[200])])

    open_tab(page, "Windows")
    type_into(page, ".dx-history", 4)
    expect(cells(page, "transitions")).to_have_text(["197", "198", "199", "200"])
    shown = [float(text) for text in cells(page, "actions [0]").all_inner_texts()]
    assert shown == pytest.approx(actions[197:201, 0], abs=1e-3)
    visible(page, ".dx-prefix input").check()
    visible(page, ".dx-plot").press("Home")
    page.keyboard.press("ArrowRight")
    expect(cells(page, "transitions")).to_have_text(["0", "1", "1", "1"])
    expect(cells(page, "reason")).to_have_text(["real", "repeated"])


@pytest.mark.parametrize("width", [560, 1700])
def test_the_cursor_lines_up_with_the_picture_and_keys_and_zoom_work(desk, store, width):
    page = desk.explore(repr(str(store)), after=TRAJECTORIES, width=width)
    box = axes_box(page)
    page.mouse.click(x_of(box, 2, 6), box[2])
    expect(cursor(page)).to_have_attribute("data-step", "2")
    eventually(lambda: rectangles(page, ".dx-cursor")[0]["x"] + 0.5, pytest.approx(x_of(box, 2, 6), abs=1))
    for key in ["ArrowDown"] * 4 + ["ArrowUp"] * 2:
        page.keyboard.press(key)
    expect(visible(page, ".dx-title").locator("b")).to_have_text("e2")
    expect(page.locator(".dx-time")).to_contain_text("of 9")
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    expect(cursor(page)).to_have_attribute("data-step", "8")
    page.keyboard.down("Shift")
    drag(page, box, 3, 6, 10)
    page.keyboard.up("Shift")
    expect(visible(page, ".dx-zoom .widget-readout")).to_have_text("3 – 6")
    eventually(lambda: rectangles(page, ".dx-cursor")[0]["x"] + 0.5, pytest.approx(x_of(box, 3, 4), abs=1))
    page.mouse.dblclick(x_of(box, 1, 4), box[2])
    expect(visible(page, ".dx-zoom .widget-readout")).to_have_text("0 – 9")
    assert desk.ask("(explorer.trajectory, explorer.step)") == ("e2", 4)


def test_a_sample_in_a_longer_trajectory_is_not_clamped_to_the_last_ones_length(desk_of_either_seed):
    desk, windows = desk_of_either_seed, dx.DynamicsWindowDataset(HOPPER, "train", 10)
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
    expect(visible(page, ".dx-margin .dx-bad")).to_have_text("nan")
    assert desk.ask("(explorer.trajectory, explorer.step)") == ("demo_1", 70)


def test_sorting_shows_the_top_of_the_list(desk):
    data = dx.open_dataset(HOPPER)
    page = desk.explore(
        repr(str(HOPPER)), after=f"{TRAJECTORIES}; explorer.trajectory = explorer.selection.ids[-1]"
    )
    page.locator(".dx-sort select").select_option("length")
    expect(page.locator(".dx-ids option").first).to_contain_text(data.ids[data.lengths.argmin()])
    expect(visible(page, ".dx-count")).to_have_text("1–14 of 60")
    assert page.locator(".dx-ids select").evaluate("(list) => [list.scrollTop, list.selectedIndex]") == [0, 0]


def test_cameras_stand_side_by_side_and_play_in_step_with_the_cursor(desk, tmp_path):
    page = desk.explore(repr(str(write_lerobot(tmp_path, [15]))), after=TRAJECTORIES)
    settled(page)
    first, second = rectangles(page, ".dx-frame")
    assert first["y"] == second["y"] and first["right"] <= second["x"]
    page.evaluate("""() => {
        window.steps = new Set();
        const caption = document.querySelector(".dx-caption [data-step]");
        new MutationObserver(() => steps.add(caption.dataset.step)).observe(caption, { attributes: true });
    }""")
    page.locator(".dx-speed").select_option("0.5")
    page.locator(".dx-play").click()
    expect(page.locator(".dx-caption [data-step='14']")).to_have_count(2)
    expect(page.locator(".dx-play")).to_have_text("Play")
    assert pixels_of(visible(page, ".dx-frame").last).tolist() == picture(0, 14).tolist()
    assert page.evaluate("steps.size") > 1 and desk.ask("explorer.step") == 14


def test_the_cursor_its_values_and_playback_need_no_kernel(desk, store, tmp_path):
    page = desk.explore(repr(str(store)), after=f"{TRAJECTORIES}; explorer.trajectory = 'e4'")
    settled(page)
    with desk.busy(tmp_path):
        visible(page, ".dx-plot").press("ArrowRight")
        expect(visible(page, ".dx-margin b").first).to_have_text("401")
        page.keyboard.press("Space")
        expect(visible(page, ".dx-margin b").first).to_have_text("412")
    eventually(lambda: desk.ask("explorer.step"), 12)


def test_a_long_trajectorys_values_follow_the_cursor_beyond_those_first_sent(desk):
    before = "import numpy as np; data = dx.from_episodes([{'action': np.arange(900_000.0)}])"
    page = desk.explore("data", before, TRAJECTORIES)
    type_into(page, ".dx-transport", 765_432)
    expect(visible(page, ".dx-margin b")).to_have_text("765432")
