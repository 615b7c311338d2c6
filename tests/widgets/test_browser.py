"""The explorer in a real JupyterLab."""

import re

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect

import dynexplore as dx
from tests.support.data import HOPPER
from tests.support.lab import (
    eventually,
    open_tab,
    pixels_of,
    running_lab,
    settled,
    type_into,
    use_dark_theme,
    visible,
)
from tests.support.lerobot import picture, write_lerobot

pytestmark = pytest.mark.xdist_group("browser")

HOSTILE = "<img src=x onerror=alert(1)> $x_ and $y \\(z\\)"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


def explore(path):
    return f"import dynexplore as dx\nexplorer = dx.explore({str(path)!r})\nexplorer"


def axes_box(page):
    """Where the first panel's axes are on the page, read from the picture's own pixels."""
    image = settled(page)
    box = image.bounding_box()
    pixels = pixels_of(image)
    spine = np.abs(pixels - 140).max(axis=2) < 30
    row = np.flatnonzero(spine.sum(axis=1) > pixels.shape[1] / 2)[0]
    columns, scale = np.flatnonzero(spine[row]), box["width"] / pixels.shape[1]
    left = np.flatnonzero(spine[:row].sum(axis=0) > 0.5 * row)[0]
    return box["x"] + left * scale, box["x"] + (columns[-1] + 1) * scale, box["y"] + (row - 20) * scale


def rectangles(page, selector):
    """Where the visible matches are, read in one go, since an update replaces the elements."""
    return visible(page, selector).evaluate_all(
        "(all) => all.map((one) => one.getBoundingClientRect().toJSON())"
    )


def x_of(box, step, steps):
    return box[0] + (step + 0.5) / steps * (box[1] - box[0])


def drag(page, box, first, last, steps):
    page.mouse.move(x_of(box, first, steps), box[2])
    page.mouse.down()
    page.mouse.move(x_of(box, last, steps), box[2], steps=12)
    page.mouse.up()


def cells(page, row):
    return visible(page, f'.dx-grid tr[data-row="{row}"]').locator("td")


def cursor(page):
    return visible(page, ".dx-cursor").first


def test_pick_drag_change_h_and_read_the_slots_of_a_real_file(lab, lift):
    with h5py.File(lift) as file:
        actions = file["data/demo_3/actions"][()]
    with lab.notebook(explore(lift), scale=2) as page:
        settled(page)
        page.locator(".dx-ids select").select_option(index=2)
        expect(visible(page, ".dx-title")).to_contain_text("392 steps")
        drag(page, axes_box(page), 20, 200, 392)
        expect(cursor(page)).to_have_attribute("data-step", "200")
        expect(page.locator(".dx-exact")).to_contain_text(", ".join(map(str, actions[200])))

        open_tab(page, "Windows")
        type_into(page, ".dx-history", 4)
        expect(cells(page, "step")).to_have_text(["197", "198", "199", "200"])
        expect(cells(page, "actions [0]")).to_have_text([f"{value:.4g}" for value in actions[197:201, 0]])

        visible(page, ".dx-prefix input").check()
        visible(page, ".dx-pointer").press("Home")
        page.keyboard.press("ArrowRight")
        expect(cells(page, "step")).to_have_text(["0", "1", "1", "1"])
        expect(cells(page, "holds")).to_have_text(["real", "real", "repeated", "repeated"])
        expect(cells(page, "step").last).to_have_attribute(
            "title", "Padding: the window ends at step 1, which is repeated"
        )

        open_tab(page, "Splits")
        expect(visible(page, ".dx-summary")).to_contain_text("1,384")
        expect(page.locator(".dx-error")).to_have_count(0)


@pytest.mark.parametrize("width", [700, 1700])
def test_the_overlay_lines_up_with_the_picture_and_keys_and_zoom_work(lab, store, width):
    with lab.notebook(
        explore(store), "explorer.trajectory, explorer.step", width=width, height=1700, scale=2
    ) as page:
        box = axes_box(page)
        page.mouse.click(x_of(box, 2, 6), box[2])
        expect(cursor(page)).to_have_attribute("data-step", "2")
        eventually(
            lambda: rectangles(page, ".dx-cursor")[0]["x"] + 0.5, pytest.approx(x_of(box, 2, 6), abs=1)
        )

        for key in ["ArrowDown"] * 4 + ["ArrowUp"] * 2:
            page.keyboard.press(key)
        page.keyboard.press("End")
        page.keyboard.press("ArrowLeft")
        expect(cursor(page)).to_have_attribute("data-step", "8")
        page.keyboard.down("Shift")
        drag(page, box, 3, 6, 10)
        page.keyboard.up("Shift")
        expect(visible(page, ".dx-zoom .widget-readout")).to_have_text("3 – 6")
        page.mouse.dblclick(x_of(box, 1, 4), box[2])
        expect(visible(page, ".dx-zoom .widget-readout")).to_have_text("0 – 9")

        page.locator(".jp-Cell .jp-InputPrompt").nth(1).click()
        page.keyboard.press("Control+Enter")
        expect(page.get_by_text("('e2', 4)")).to_be_visible()


@pytest.mark.parametrize("threaded", [False, True])
def test_it_can_be_used_while_a_cell_is_plotting(lab, store, tmp_path, threaded):
    """Most front ends hold callbacks until the cell ends. Some run them meanwhile, as with this thread."""
    plotting = f"""
import pathlib, threading, matplotlib.pyplot as plt
def plot():
    while not pathlib.Path({str(tmp_path / "stop")!r}).exists():
        figure, ax = plt.subplots()
        ax.semilogy([1, 10, 100])
        figure.canvas.draw()
        plt.close(figure)
print("plotting")
{"threading.Thread(target=plot).start()" if threaded else "plot()"}"""
    with lab.notebook(explore(store), plotting, "print('errors:', explorer.errors)", run=2) as page:
        expect(page.locator(".jp-OutputArea-output", has_text="plotting")).to_be_visible()
        for index, steps in [(2, 9), (4, 12), (0, 5), (3, 3)]:
            page.locator(".dx-ids select").select_option(index=index)
            if threaded:
                expect(visible(page, ".dx-title")).to_contain_text(f"{steps} steps")
        (tmp_path / "stop").touch()
        expect(visible(page, ".dx-title")).to_contain_text("3 steps")
        page.locator(".jp-Cell .jp-InputPrompt").nth(2).click()
        page.keyboard.press("Control+Enter")
        expect(page.get_by_text("errors: []")).to_be_visible()


def test_users_text_stays_text_nothing_is_fetched_and_the_dark_theme_is_followed(lab, tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {"channel_names": {"u": [HOSTILE]}}) as writer:
        writer.add_trajectory(HOSTILE, {}, {"u": [1.0, 2.0]}, metadata={"task": HOSTILE, HOSTILE: 1})
    with lab.notebook("pass", explore(tmp_path)) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.keyboard.press("Shift+Enter")
        image = settled(page)
        expect(visible(page, ".dx-title").locator("b")).to_have_text(HOSTILE)
        expect(visible(page, ".dx-title").locator("q")).to_have_text(HOSTILE)
        expect(page.locator(".dx img:not(.dx-picture), .dx mjx-container, .dx-error")).to_have_count(0)
        assert pixels_of(image)[0, 0].tolist() == [255, 255, 255]
        use_dark_theme(page)
        eventually(lambda: pixels_of(image)[0, 0].tolist(), [17, 17, 17])
        assert [
            url for url in requests if not url.removeprefix("blob:").startswith((lab.origin, "data:"))
        ] == []


def test_a_click_on_the_map_selects_that_anchor_and_the_page_gives_each_reason(lab):
    cell = """
import torch, tensordict, dynexplore as dx
frames = torch.arange(40)[None]
data = {"obs": frames[..., None].sin(), "actions": frames[..., None].cos(), "valid": frames != 17}
data = tensordict.TensorDict({**data, "continuity_id": frames // 22}, [1, 40])
source = dx.TensorDataSource(data, schema={"action": {"semantics": "u", "step_dt": 0.1}}, source_id="s")
source.configure_sampling_budget(50, 50)
dx.explore(source, dx.SequenceSpecCfg(4, 5))"""
    with lab.notebook(cell, "_ = source.sample_context(30, dx.SequenceSpecCfg())", height=1700) as page:
        left, right, _ = axes_box(page)
        on_map = rectangles(page, ".dx-cursor")[-2]
        page.mouse.click(x_of((left, right), 19, 40), on_map["y"] + on_map["height"] / 2)
        expect(visible(page, ".dx-title")).to_contain_text("Anchor at frame 19")
        expect(cells(page, "valid")).to_have_text(list("00111100"))
        expect(cells(page, "loss_mask")).to_have_text(list("00011100"))
        expect(cells(page, "reason")).to_have_text(["invalid frame", "history", "target", "continuity break"])
        expect(page.locator(".dx-why").first).to_contain_text(
            "(-3 to -2) are padding, because frame 17 is marked not valid"
        )
        expect(cells(page, "frame").last).to_have_attribute(
            "title", re.compile("frame 22 lies across a break")
        )

        page.locator(".dx-draw").click()
        batch = page.locator(".dx-batch .dx-pointer")
        expect(page.locator(".dx-batch .dx-picture")).to_be_visible()
        settled(page)
        third = (
            page.locator(".widget-dropdown", has_text="Open")
            .locator("option", has_text="at")
            .nth(2)
            .inner_text()
        )
        batch.click(position={"x": 300, "y": 24 + 15 * 2.5})
        expect(visible(page, ".dx-title")).to_contain_text(f"Anchor at frame {third.split()[-1]}")

        open_tab(page, "Quotas")
        expect(page.locator(".dx-quota td").nth(1)).to_have_text("50")
        page.locator(".jp-Cell .jp-InputPrompt").nth(1).click()
        page.keyboard.press("Control+Enter")
        expect(page.locator(".dx-quota td").nth(1)).to_have_text("20")


def test_a_reason_lists_its_episodes_and_one_shows_its_evidence_and_signal(lab, tmp_path):
    reason = "<img src=x onerror=alert(1)> $x_"

    def hostile(episode):
        return (
            dx.checks.Rejection(reason, step=5, metadata={"length": episode.length})
            if episode.length > 25
            else None
        )

    dx.record("Hopper-v5", tmp_path, episodes=6, checks=[hostile, dx.checks.min_length(20)], progress=False)
    ids = dx.rejections(tmp_path).query("source == 'hostile'")["id"].tolist()
    length = dx.rejected_episode(tmp_path, ids[-1]).lengths[0]
    with lab.notebook(explore(tmp_path)) as page:
        open_tab(page, "Rejections")
        options = page.locator(".dx-reason option")
        expect(options).to_have_count(3)
        texts = [text.replace("\xa0", " ") for text in options.all_inner_texts()]
        page.locator(".dx-reason select").select_option(index=[reason in text for text in texts].index(True))
        expect(page.locator(".dx-episode option")).to_contain_text(ids)
        expect(page.locator(".dx-episode option")).to_have_count(len(ids))
        page.locator(".dx-episode select").select_option(index=len(ids) - 1)
        expect(visible(page, ".dx-title")).to_contain_text(f"{ids[-1]}{reason} at step 5")
        expect(page.locator(".dx-evidence")).to_contain_text(f"length = {length}, step = 5")
        expect(page.locator(".dx img:not(.dx-picture), .dx mjx-container, .dx-error")).to_have_count(0)

        def marked_step():
            pixels = pixels_of(page.locator(".dx-rejected img"))
            column = (np.abs(pixels - [213, 94, 0]).max(axis=2) < 40).sum(axis=0).argmax()
            return (column - 68) / (pixels.shape[1] - 190 - 68) * (length + 1) - 0.5

        eventually(marked_step, pytest.approx(5, abs=0.1))


def test_cameras_stand_side_by_side_and_play_in_step_with_the_cursor(lab, tmp_path):
    with lab.notebook(explore(write_lerobot(tmp_path, [15]))) as page:
        settled(page)

        def side_by_side():
            frames = rectangles(page, ".dx-frame")
            return (
                len(frames) == 2 and frames[0]["y"] == frames[1]["y"] and frames[0]["right"] <= frames[1]["x"]
            )

        eventually(side_by_side, True)
        page.locator(".dx-play button").first.click()
        expect(cursor(page)).to_have_attribute("data-step", "14")
        expect(page.locator(".dx-caption [data-step='14']")).to_have_count(2)
        eventually(lambda: pixels_of(visible(page, ".dx-frame").last).tolist(), picture(0, 14).tolist())


def test_a_finding_is_left_out_of_the_selection_with_a_click(lab, tmp_path):
    doubled = dx.merge([HOPPER, HOPPER], tmp_path / "doubled", prefix_ids=["a/", "b/"]).path
    with lab.notebook(explore(doubled)) as page:
        open_tab(page, "Audit")
        expect(page.locator(".dx-finding")).to_contain_text("'b/seed_0' (train) are the same as")
        page.locator(".dx-leave").click()
        expect(page.locator(".dx-facts mark")).to_have_text("119 selected")
        expect(visible(page, ".dx-title")).to_contain_text("59 findings")
        page.locator(".dx-open").click()
        expect(visible(page, ".dx-title").locator("b")).to_have_text("b/seed_1")
