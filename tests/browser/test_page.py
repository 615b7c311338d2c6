"""The explorer as a part of the page: themes, widths, hostile text, and a kernel that goes."""

import pytest
from playwright.sync_api import expect

import dynexplore as dx
from tests.support.data import ARM, FAULTY
from tests.support.lab import (
    eventually,
    open_tab,
    pixels_of,
    rectangles,
    settled,
    text_cut_off,
    title,
    use_theme,
    visible,
)

pytestmark = pytest.mark.xdist_group("desk")
HOSTILE = "<img src=x onerror=alert(1)> $x_ and $y \\(z\\)"


def test_users_text_stays_text_nothing_is_fetched_and_the_dark_theme_is_followed(desk, tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {"channel_names": {"u": [HOSTILE]}}) as writer:
        writer.add_trajectory(HOSTILE, {}, {"u": [1.0, 2.0]}, metadata={"task": HOSTILE, HOSTILE: 1})
        writer.add_trajectory("plain", {}, {"u": [3.0, 4.0]}, metadata={"task": "plain", HOSTILE: 2})
    requests = []
    desk.page.on("request", lambda request: requests.append(request.url))
    page = desk.explore(repr(str(tmp_path)))
    expect(page.locator(".dx-bar span").first).to_have_text(HOSTILE)
    page.locator(".dx-line").first.click()
    expect(title(page)).to_have_text(HOSTILE)
    expect(visible(page, ".dx-legend span")).to_have_text(HOSTILE)
    page.locator(".dx-reason").fill(HOSTILE)
    page.locator("[data-action=exclude]").click()
    for name in ("Masks", "Trajectories", "Rejections", "Overview"):
        open_tab(page, name)
        settled(page)
        expect(page.locator(".dx img[src=x], .dx mjx-container, .dx-error")).to_have_count(0)
        if name == "Rejections":
            expect(page.locator(".dx-exclusions td").nth(2)).to_have_text(HOSTILE)
    image = page.locator(".dx-band-plot img")
    for theme, paper in (("Dark", 17), ("Light", 255)):
        use_theme(page, theme)
        eventually(lambda: pixels_of(image)[0, 0].tolist(), [paper] * 3)
    assert [
        url for url in requests if not url.removeprefix("blob:").startswith((desk.lab.origin, "data:"))
    ] == []


def test_the_cameras_a_plot_and_the_keys_fit_on_a_small_screen(desk):
    page = desk.explore(repr(str(ARM)), after="explorer.open_tab('Trajectories')", width=1366)
    page.set_viewport_size({"width": 1366, "height": 768})
    room = rectangles(page, ".jp-NotebookPanel-notebook")[0]["height"]
    [whole], [hint], (camera, _), (plot, _) = (
        rectangles(page, css) for css in (".dx", ".dx-hint", ".dx-screen", ".dx-panel")
    )
    assert (
        whole["top"] < hint["top"] < camera["top"] < plot["bottom"] <= whole["top"] + room
        and camera["height"] > 240
    )


def test_in_a_narrow_panel_no_number_or_label_is_cut_off(desk):
    before = f"""
source = dx.TrajectorySource({str(FAULTY)!r}, obs="q", actions="action")
source.configure_sampling_budget(10**6, 10**6)"""
    page = desk.explore(
        "source, dx.SequenceSpecCfg(4, 12, 'segment')", before, "explorer.step = 30", width=480
    )
    assert rectangles(page, ".dx")[0]["width"] < 380
    for name in ("Masks", "Quotas", "Trajectories", "Overview"):
        open_tab(page, name)
        settled(page)
        eventually(lambda: text_cut_off(page), [])


def test_a_notebook_without_its_kernel_says_to_run_the_cell(shared_desk, store):
    cell = f"import dynexplore as dx\ndx.TrajectoriesTab({str(store)!r})"
    with shared_desk.lab.notebook(cell) as page:
        errors, hint = [], page.get_by_text("Run this cell to use the explorer")
        page.on("pageerror", lambda error: errors.append(str(error)))
        settled(page)
        expect(hint).to_be_hidden()
        page.keyboard.press("Control+s")
        expect(page.locator(".jp-mod-dirty")).to_have_count(0)
        page.reload()
        settled(page)
        page.locator(".dx").press("ArrowDown")
        expect(title(page)).to_have_text("e1")

        page.locator("[title^='Restart the kernel']").first.click()
        page.locator(".jp-Dialog .jp-mod-accept").click()
        expect(page.locator(".dx-status")).to_contain_text("The kernel has gone")
        page.on("dialog", lambda dialog: dialog.accept())
        page.reload()
        expect(hint).to_be_visible()
        assert [error for error in errors if "model not found" not in error] == []
