"""Surveying and cleaning in a real JupyterLab."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import dynexplore as dx
from tests.support.data import ARM, HOPPER
from tests.support.lab import (
    axes_box,
    cursor,
    drag,
    eventually,
    open_tab,
    pixels_of,
    settled,
    type_into,
    visible,
)

pytestmark = pytest.mark.xdist_group("desk")


def title(page):
    return visible(page, ".dx-title").locator("b")


def press_at_once(page, *keys):
    """In one task of the browser, so that no answer from the kernel and no timer comes between the keys."""
    visible(page, ".dx-plot").evaluate(
        "(plot, keys) => keys.forEach((key) => plot.dispatchEvent(new KeyboardEvent('keydown', {key})))", keys
    )


def test_the_overview_measures_sorts_and_opens_a_row_a_thumbnail_and_a_line(desk):
    page = desk.explore(repr(str(ARM)))
    page.locator("th[data-value='lag']").click()
    first = page.locator(".dx-listing tr[data-action]").first
    expect(first).to_have_attribute("data-value", "7")
    first.click()
    expect(title(page)).to_have_text("7")
    open_tab(page, "Overview")
    page.locator(".dx-sheet figure[data-value='3']").click()
    expect(title(page)).to_have_text("3")
    expect(cursor(page)).to_have_attribute("data-step", "38")

    open_tab(page, "Overview")
    settled(page)
    data, image = dx.open_dataset(ARM), page.locator(".dx-band-plot img")
    highest = max(data.ids, key=lambda id: data.read(id, "observation.state")[-1, 0])
    pixels = pixels_of(image)
    x = pixels.shape[1] - 30
    y = 30 + (pixels[30:, x].min(axis=1) < 225).argmax()  # The topmost line, near the right edge.
    image.click(position={"x": int(x), "y": int(y)})
    expect(title(page)).to_have_text(highest)


def test_decisions_made_with_the_mouse_and_keys_equal_those_of_the_same_calls(desk, tmp_path):
    page = desk.explore(repr(str(ARM)), after="explorer.open_tab('Trajectories'); explorer.trajectory = '3'")
    expect(page.locator(".dx-trim")).to_have_text("Trim to 27–75")
    page.locator(".dx-reason-text input").fill("dropped it")
    page.locator(".dx-label-text input").fill("quality = 2")
    plot = visible(page, ".dx-plot")
    plot.press("t")
    expect(page.locator(".dx-status")).to_contain_text("1 unsaved decision")
    page.keyboard.down("Control")
    drag(page, axes_box(page), 50, 40, 76)
    page.keyboard.up("Control")
    expect(page.locator(".dx-exclude")).to_have_text("Exclude steps 40–50")
    press_at_once(page, "x", "l", "ArrowDown", "x")
    expect(title(page)).to_have_text("5")
    for key, shown in [("x", "6"), ("u", "5")]:
        plot.press(key)
        expect(title(page)).to_have_text(shown)
    expect(page.locator(".dx-status")).to_contain_text("4 unsaved decisions")
    expect(page.locator(".dx-ids option").nth(4)).to_contain_text(re.compile(r"excluded\s\*"))
    page.locator(".dx-path input").fill(str(tmp_path / "browser.json"))
    page.locator(".dx-save").click()
    expect(page.locator(".dx-status")).to_contain_text("Saved")

    data = dx.open_dataset(ARM).trim({"3": (27, None)}, reason="idle")
    data = data.exclude(["4"], steps={"3": [(40, 51)]}, reason="dropped it").label("3", quality=2)
    data.save(tmp_path / "python.json")
    assert (tmp_path / "browser.json").read_text() == (tmp_path / "python.json").read_text()
    open_tab(page, "Rejections")
    expect(page.locator(".dx-exclusions td")).to_have_text(
        ["4", "all", "dropped it", "3", "0–26", "idle", "3", "40–50", "dropped it"]
    )


def test_a_double_click_excludes_one_trajectory_and_a_leak_opens_both_copies(desk, tmp_path):
    doubled = dx.merge([HOPPER, HOPPER], tmp_path / "doubled", prefix_ids=["a/", "b/"]).path
    page = desk.explore(repr(str(doubled)), after="explorer.open_tab('Audit')")
    expect(page.locator(".dx-finding")).to_contain_text("'b/seed_0' (train) are the same as")
    page.locator(".dx-leave button").dblclick()
    expect(visible(page, ".dx-title")).to_contain_text("59 findings")
    page.locator(".dx-open").click()
    expect(title(page)).to_have_text("b/seed_1")
    expect(page.locator(".dx-versus select")).to_have_value("a/seed_1")
    page.locator(".dx-exclude button").dblclick()
    expect(title(page)).to_have_text("b/seed_2")
    assert desk.ask("list(explorer.cleaned.decisions.dropped)") == ["b/seed_0", "b/seed_1"]


def test_excluding_every_offender_shows_first_what_would_be_left(desk):
    before = f"data = dx.open_dataset({str(ARM)!r}).resplit(validation=['22'], test=['1'])"
    page = desk.explore("data", before, "explorer.open_tab('Audit')")
    expect(page.locator(".dx-effect")).to_contain_text(
        "That leaves 21 of 22 train, 0 of 1 validation, 1 of 1 test. Most of validation would go."
    )
    page.locator(".dx-leave-all button").click()
    expect(page.locator(".dx-header")).to_contain_text("21 train / 0 validation / 1 test")


def test_under_a_filter_by_split_the_previewed_split_is_the_one_that_is_used(desk):
    page = desk.explore(
        repr(str(HOPPER)), after="explorer.tab.browser.split.value = 'test'; explorer.open_tab('Splits')"
    )
    expect(page.locator(".dx-leaks")).to_contain_text("Only the 11 selected of 60 trajectories were searched")
    page.locator(".dx-preview input").check()
    type_into(page, ".dx-seed", 5)
    expect(visible(page, ".dx-title")).to_contain_text("seed 5")
    splits = dx.open_dataset(HOPPER).resplit(5).splits
    counts = [str(splits.count(split)) for split in ("train", "validation", "test")] + ["60"]
    shown = page.locator(".dx-summary td:nth-child(2)")
    expect(shown).to_have_text(counts)
    page.locator(".dx-apply button").click()
    expect(visible(page, ".dx-title")).to_contain_text("assigned with seed 5")
    assert desk.ask("explorer.selection.splits") == splits
    expect(shown).to_have_text(counts)


def test_a_rejections_evidence_names_its_channel_and_marks_its_step(desk):
    entry = dx.rejections(HOPPER).iloc[2]
    kept = dx.rejected_episode(HOPPER, entry["id"])
    channel = kept.fields["states/qd"].label(np.abs(kept.read(entry["id"], "qd")[entry["step"]]).argmax())
    page = desk.explore(repr(str(HOPPER)))
    open_tab(page, "Rejections")
    page.locator(".dx-episode select").select_option(index=2)
    expect(visible(page, ".dx-title")).to_contain_text(f"at step {entry['step']}in qd, channel {channel}")

    def marked_step():
        pixels = pixels_of(page.locator(".dx-rejected img"))
        column = (np.abs(pixels - [213, 94, 0]).max(axis=2) < 40).sum(axis=0).argmax()
        return (column - 68) / (pixels.shape[1] - 190 - 68) * (kept.lengths[0] + 1) - 0.5

    eventually(marked_step, pytest.approx(entry["step"], abs=0.2))


def test_a_click_made_before_the_next_trajectory_is_on_show_decides_nothing(desk, store, tmp_path):
    page = desk.explore(
        repr(str(store)), after="explorer.open_tab('Trajectories'); explorer.trajectory = 'e2'"
    )
    settled(page)
    with desk.busy(tmp_path):
        visible(page, ".dx-plot").press("ArrowDown")
        page.wait_for_timeout(2500)  # The key may wait that long for its turn to be sent.
        page.locator(".dx-exclude button").click()
    expect(page.locator(".dx-cleaning")).to_contain_text("came before trajectory e3 was on show")
    assert desk.ask("len(explorer.cleaned)") == 5


@pytest.mark.parametrize(
    ("keys", "shown", "excluded"),
    [
        (["x", "x"], "e1", ["e0"]),
        (["ArrowDown", "x", "ArrowDown", "x", "x"], "e4", ["e1", "e3"]),
        (["ArrowDown"] * 4 + ["x", "x"], "e4", ["e4"]),  # The last one stays on show, and is not taken back.
        (["ArrowDown", "[", "x"], "e1", []),  # The mark was made on the picture of e0.
    ],
)
def test_a_quick_x_follows_an_arrow_but_no_other_x_and_no_old_mark(desk, store, keys, shown, excluded):
    page = desk.explore(repr(str(store)), after="explorer.open_tab('Trajectories')")
    settled(page)
    press_at_once(page, *keys)
    expect(page.locator(".dx-cleaning")).to_contain_text(f"came before trajectory {shown} was on show")
    decisions = "list(explorer.cleaned.decisions.dropped), dict(explorer.cleaned.decisions.cuts)"
    assert desk.ask(f"({decisions})") == (excluded, {})


def test_brackets_start_a_new_mark_and_a_second_x_takes_nothing_more(desk, store):
    page = desk.explore(
        repr(str(store)), after="explorer.open_tab('Trajectories'); explorer.trajectory = 'e4'"
    )
    settled(page)
    press_at_once(page, "]", *["ArrowRight"] * 3, "[", "ArrowRight", "]", "x", "x")
    expect(page.locator(".dx-status")).to_contain_text("1 unsaved decision")
    assert desk.ask("(len(explorer.cleaned), explorer.cleaned.decisions.kept('e4', 12))") == (
        5,
        [(0, 3), (5, 12)],
    )
