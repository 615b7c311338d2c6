"""Cameras in a real browser, with frames that show their own numbers."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.lab import axes_box, cursor, drag, eventually, open_tab, press_at_once, title
from tests.support.numbered import AV1, H264_IN_LONG_GROUPS, number_in, write_numbered

pytestmark = pytest.mark.xdist_group("desk")
SENT = "explorer.state.measuring.wait(); explorer.window.sender.wait()"


def on_screen(page):
    """What each camera shows once none is dimmed, read from the screen's own pixels."""
    step = cursor(page).get_attribute("data-step")
    expect(page.locator(f".dx-camera[data-step='{step}']:not(.dx-late)")).to_have_count(2)
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    shots = [screen.screenshot() for screen in page.locator(".dx-screen").all()]
    return [number_in(np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"))) for shot in shots]


@pytest.mark.parametrize("video", [AV1, H264_IN_LONG_GROUPS], ids=["av1", "h264"])
def test_the_paused_frame_is_the_cursors_with_the_kernel_busy(desk, tmp_path, video):
    root = write_numbered(tmp_path / "data", [37, 70, 45], video)
    page = desk.explore(repr(str(root)), after="explorer.open_tab('Trajectories')")
    desk.ask("None", SENT)
    assert not page.evaluate("isSecureContext")
    with desk.busy(tmp_path):
        page.keyboard.press("ArrowDown")  # It plays as it opens, from the middle of a group of frames.
        page.wait_for_function("Number(document.querySelector('.dx-camera').dataset.step) > 3")
        page.keyboard.press("Space")
        expect(page.locator(".dx-play")).to_have_text("Play")
        assert on_screen(page) == [(1, int(cursor(page).get_attribute("data-step")))] * 2
        for keys, step in [(["End"], 69), (["ArrowLeft"] * 3, 66), (["Home"], 0), (["ArrowRight"], 1)]:
            press_at_once(page, *keys)
            assert on_screen(page) == [(1, step)] * 2
        drag(page, axes_box(page), 60, 33, 70)
        assert on_screen(page) == [(1, 33)] * 2
        press_at_once(page, "2", " ", "End", "ArrowLeft")
        assert on_screen(page) == [(2, 43)] * 2
        if page.evaluate(
            """document.createElement("video").canPlayType('video/mp4; codecs="avc1.64001f"')"""
        ):
            expect(page.locator("video.dx-frame")).to_have_count(1)
    eventually(lambda: desk.ask("(explorer.trajectory, explorer.step)"), ("2", 43))


def test_a_video_is_dimmed_until_its_frame_is_presented_but_not_for_ever(desk, tmp_path):
    root = write_numbered(tmp_path / "data", [37, 70], AV1)
    page = desk.explore(repr(str(root)), after="explorer.open_tab('Trajectories')")
    assert on_screen(page) == [(0, 0)] * 2
    page.locator(".dx-facts > b").click()
    # As in a hidden tab, the browser stops saying what it presents, after the one callback that is registered.
    page.locator("video").evaluate("(video) => { video.requestVideoFrameCallback = () => 0; }")
    press_at_once(page, "ArrowRight")
    assert on_screen(page) == [(0, 1)] * 2
    is_dimmed_after_seek = """(video) => new Promise((done) => {
        video.addEventListener("seeked", () => done(Boolean(video.closest(".dx-late"))));
        video.closest(".dx").dispatchEvent(new KeyboardEvent("keydown", {key: "End", bubbles: true}));
    })"""
    assert page.locator("video").evaluate(is_dimmed_after_seek)
    assert on_screen(page) == [(0, 36)] * 2


def test_the_first_trajectory_plays_when_its_tab_is_opened_and_a_chosen_step_stays(desk, tmp_path):
    page = desk.explore(repr(str(write_numbered(tmp_path / "data", [37, 70], AV1))))
    open_tab(page, "Trajectories")
    expect(cursor(page)).to_have_attribute("data-step", "36")
    press_at_once(page, "Home", "ArrowRight")
    for tab in ("Overview", "Trajectories"):
        open_tab(page, tab)
    expect(page.locator(".dx-play")).to_have_text("Play")
    assert on_screen(page) == [(0, 1)] * 2


def test_a_picture_that_has_not_come_is_dimmed_and_keeps_its_own_step(desk, tmp_path):
    root = write_numbered(tmp_path / "data", [200, 9], AV1)
    before = f"data = dx.open_dataset({str(root)!r}).exclude(fields=['observation.images.top'])"
    page = desk.explore("data", before, "explorer.open_tab('Trajectories').budget = 10_000")
    camera = page.locator(".dx-camera")
    expect(camera).to_have_attribute("data-step", "0")
    with desk.busy(tmp_path):
        page.keyboard.press("End")
        expect(camera.locator(".dx-frame")).to_have_css("opacity", "0.35")
        expect(camera).to_contain_text("step 0")
        expect(title(page)).to_have_text("0")
    expect(page.locator(".dx-camera[data-step='199']:not(.dx-late)")).to_have_count(1)
