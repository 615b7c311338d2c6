"""Reviewing and cleaning in a real JupyterLab."""

import numpy as np
import pytest
from playwright.sync_api import expect

import dynexplore as dx
from tests.support.data import ARM, HOPPER, write_store
from tests.support.lab import (
    axes_box,
    cursor,
    drag,
    eventually,
    open_tab,
    pixels_of,
    press_at_once,
    settled,
    title,
    type_into,
    visible,
)

pytestmark = pytest.mark.xdist_group("desk")
TRAJECTORIES = "explorer.open_tab('Trajectories')"


def review_four(page, data, first):
    """Decide on four trajectories as fast as keys can come, and give what the same calls give."""
    a, b, c, d = (f"e{first + n}" for n in range(4))
    keys = page.keyboard
    for key in ["1", "Home", "ArrowRight", "[", "ArrowRight", "ArrowRight", "]", "Enter"]:
        keys.press(key)
    keys.type(f"reach for {first}\n")
    for key in ["]", "x", "x", "Escape", "Enter"]:
        keys.press(key)
    keys.type("version=1.10\n")
    keys.press("ArrowDown")
    keys.press("w")
    keys.type(f"slipped {first}\n")
    for key in ["1", "u", "l", "2"]:
        keys.press(key)
    data = data.label(a, verdict="good").label(b, steps=(1, 4), task=f"reach for {first}")
    data = data.exclude(steps={b: [(0, 4)]}, reason=f"slipped {first - 4}" if first else "").label(
        b, version="1.10"
    )
    return data.exclude([c], reason=f"slipped {first}").label(d, version="1.10").label(d, verdict="bad")


def test_decisions_at_full_speed_with_the_kernel_idle_busy_and_restarted_equal_the_same_calls(desk, tmp_path):
    store = write_store(tmp_path / "store", [60] * 14)
    page = desk.explore(repr(str(store)), after=TRAJECTORIES)
    page.locator(".dx-autoplay").uncheck()
    data = review_four(page, dx.open_dataset(store), 0)
    expect(page.locator(".dx-progress")).to_have_text("3 of 14 reviewed")
    with desk.busy(tmp_path):
        data = review_four(page, data, 4)
        page.locator(".dx-path").fill(str(tmp_path / "while busy.json"))
        page.keyboard.press("Enter")
        expect(page.locator(".dx-status")).to_contain_text("Waiting for the kernel (10) save to")
        expect(page.locator(".dx-progress")).to_have_text("6 of 14 reviewed")
    expect(page.locator(".dx-status")).to_contain_text("Saved 12 trajectories")
    data.save(tmp_path / "python.json")
    assert (tmp_path / "while busy.json").read_text() == (tmp_path / "python.json").read_text()

    page.locator("[data-id=e11]").click()
    page.keyboard.press("2")  # This one reaches the draft. Those after it never reach a kernel.
    settled(page)
    press_at_once(page, *["ArrowUp"] * 4)
    with desk.busy(tmp_path):
        data = review_four(page, data.label("e11", verdict="bad"), 8)
        desk.restart()
    press_at_once(page, "PageUp", "2")  # Not even a kernel that has gone loses one.
    data = data.label("e0", verdict="bad")
    desk.explore(repr(str(tmp_path / "while busy.json")), after=TRAJECTORIES)
    expect(page.locator(".dx-warning")).to_contain_text("An earlier explorer left 8 unsaved decisions")
    page.get_by_role("button", name="Restore").click()
    page.locator("[data-action=save]").click()
    expect(page.locator(".dx-status")).to_contain_text("Saved 11 trajectories")
    data.save(tmp_path / "python.json", overwrite=True)
    assert (tmp_path / "while busy.json").read_text() == (tmp_path / "python.json").read_text()


def test_our_keys_work_after_any_click_and_the_notebooks_still_do(desk):
    page = desk.explore(repr(str(ARM)))
    for selector in (
        ".dx-line >> nth=2",
        ".dx-play",
        ".dx-camera >> nth=0",
        "[data-id='9']",
        "[data-action=undo]",
    ):
        page.locator(selector).click()
        shown = title(page).inner_text()
        page.keyboard.press("x")
        expect(page.locator(".dx-status")).to_contain_text(f"Last: excluded {shown}.")
    page.locator(".dx-speed").select_option("1")
    page.keyboard.press("3")
    expect(page.locator(".dx-hint")).to_contain_text("Key 3 has no label")
    expect(page.locator(".jp-CodeCell")).to_have_count(3)

    page.locator(".dx-panel .dx-axes").first.click()
    with page.expect_request(lambda request: request.method == "PUT" and "/api/contents/" in request.url):
        page.keyboard.press("Control+s")
    page.keyboard.press("Shift+Enter")  # It runs the cell again, and so makes another explorer.
    expect(page.locator(".dx-warning")).to_contain_text("An earlier explorer left 4 unsaved decisions")
    page.get_by_role("button", name="Discard").dblclick()
    page.get_by_role("button", name="Discard for good?").click()
    expect(page.locator(".dx-warning")).to_have_count(0)


def test_keys_decide_only_on_what_is_on_show_and_a_verdict_follows_a_cut(desk, store):
    page = desk.explore(repr(str(store)), after="explorer.open_tab('Gallery')")
    press_at_once(page, "x")
    expect(page.locator(".dx-hint")).to_contain_text("Nothing was decided")
    press_at_once(page, "]", "Enter")
    page.keyboard.type("move to x=0.3\n")
    press_at_once(page, "End", "[", "x", "1")
    expect(title(page)).to_have_text("e1")
    found = desk.ask(
        "(len(d.dropped), d.labels, d.spans['e0'][0][2:], list(d.cuts))", "d = explorer.cleaned.decisions"
    )
    assert found == (0, {"e0": {"verdict": "good"}}, ("task", "move to x=0.3"), ["e0"])


def test_named_keys_relabel_under_a_filter_on_that_label_and_skip_none(desk, store):
    before = f"""data = dx.open_dataset({str(store)!r})
data = data.with_metadata({{"q": dict.fromkeys(data.ids, "old")}})"""
    page = desk.explore(
        "data",
        before,
        f"browser = {TRAJECTORIES}.browser; browser.key.value = 'q'; browser.condition.value = 'old'",
    )
    page.locator("[data-action=nameKeys]").click()
    page.keyboard.type("q=a, q=b, odd\n")
    for key in "1212":
        page.keyboard.press(key)
        settled(page)
    press_at_once(page, "3", "ArrowUp", "3")
    labels = desk.ask("dict(explorer.cleaned.decisions.labels)")
    assert [own["q"] for own in labels.values()] == ["a", "b", "a", "b", "old"]
    assert [id for id in labels if "odd" in labels[id]] == ["e3", "e4"]


def test_the_mouse_marks_trims_and_takes_back_and_spans_make_a_track(desk):
    before = (
        f"data = dx.open_dataset({str(ARM)!r}).select(['2', '3']).label('3', steps=(60, 70), task='lift')"
    )
    page = desk.explore("data", before, f"{TRAJECTORIES}; explorer.trajectory = '3'")
    idle = dx.quality(dx.open_dataset(ARM).select(["2", "3"]), progress=False)["idle_start"]["3"]
    expect(page.locator("[data-action=trim]")).to_have_attribute("title", f"Keep steps {idle}–75")
    page.locator("[data-action=trim]").click()
    page.keyboard.down("Control")
    drag(page, axes_box(page), 50, 40, 76)
    page.keyboard.up("Control")
    page.get_by_role("button", name="Exclude 40–50").dblclick()
    page.locator(".dx-label").fill("grasp")
    page.locator("[data-action=label]").click()
    expect(page.locator(".dx-span")).to_have_text(["grasp", "lift"])
    page.locator(".dx-tag[title='task=lift'] button").click()
    expect(page.locator(".dx-span")).to_have_text(["grasp"])
    found = desk.ask(
        "[list(map(tuple, own['3'])) for own in (d.cuts, d.spans)]", "d = explorer.cleaned.decisions"
    )
    assert found == [[(0, idle, "idle"), (40, 51, "")], [(40, 51, "task", "grasp")]]


def test_the_overview_measures_sorts_and_opens_a_row_a_thumbnail_and_a_line(desk):
    page = desk.explore(repr(str(ARM)))
    page.locator("th[title='Sort by lag']").click()
    first = page.locator(".dx-line td").first
    expect(first).to_have_text("7")
    first.click()
    expect(title(page)).to_have_text("7")
    open_tab(page, "Overview")
    page.locator(".dx-contact figure[title^='3 at']").click()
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


def test_a_double_click_excludes_one_trajectory_and_a_leak_opens_both_copies(desk, tmp_path):
    few = dx.convert(
        dx.open_dataset(HOPPER).select(["seed_0", "seed_1", "seed_2", "seed_3"]), tmp_path / "few"
    )
    doubled = dx.merge([few, few], tmp_path / "doubled", prefix_ids=["a/", "b/"]).path
    page = desk.explore(repr(str(doubled)), after="explorer.open_tab('Audit')")
    expect(page.locator(".dx-finding")).to_contain_text("'b/seed_0' (train) are the same as")
    page.locator(".dx-leave").dblclick()
    expect(page.locator(".dx-finding")).to_contain_text("'b/seed_1'")
    page.locator(".dx-open").click()
    expect(title(page)).to_have_text("b/seed_1")
    expect(page.locator(".dx-versus select")).to_have_value('"a/seed_1"')
    page.locator("[data-action=exclude]").dblclick()
    expect(title(page)).to_have_text("b/seed_2")
    assert sorted(desk.ask("list(explorer.cleaned.decisions.dropped)")) == ["b/seed_0", "b/seed_1"]


def test_a_tab_that_waits_for_the_kernel_says_so_and_uses_the_last_text_typed(desk, tmp_path):
    page = desk.explore(repr(str(HOPPER)), after="explorer.open_tab('Splits')")
    with desk.busy(tmp_path):
        page.locator(".dx-preview input").check()
        expect(page.locator(".dx-status")).to_contain_text("Preview another split: true")
        expect(page.locator(".dx-waiting .dx-summary")).to_have_css("opacity", "0.35")
    settled(page)
    with desk.busy(tmp_path):
        for seed in (7, 125):
            type_into(page, ".dx-seed", seed)
        expect(page.locator(".dx-status")).to_contain_text("Seed: 125")
        expect(page.locator(".dx-seed [data-pending]")).to_have_value("125")
        expect(page.locator(".dx-apply")).to_have_css("pointer-events", "none")
    expect(page.locator(".dx-title")).to_contain_text("seed 125 would move")
    page.locator(".dx-apply").click()
    expect(page.locator(".dx-title")).to_contain_text("assigned with seed 125")
    assert desk.ask("explorer.cleaned.splits") == dx.open_dataset(HOPPER).resplit(125).splits


def test_a_rejections_evidence_names_its_channel_and_marks_its_step(desk):
    entry = dx.rejections(HOPPER).iloc[2]
    kept = dx.rejected_episode(HOPPER, entry["id"])
    channel = kept.fields["states/qd"].label(np.abs(kept.read(entry["id"], "qd")[entry["step"]]).argmax())
    page = desk.explore(repr(str(HOPPER)), after="explorer.open_tab('Rejections')")
    page.locator(".dx-episode .dx-option").nth(2).click()
    expect(visible(page, ".dx-title")).to_contain_text(f"at step {entry['step']}in qd, channel {channel}")

    def marked_step():
        pixels = pixels_of(page.locator(".dx-rejected img"))
        column = (np.abs(pixels - [213, 94, 0]).max(axis=2) < 40).sum(axis=0).argmax()
        return (column - 68) / (pixels.shape[1] - 190 - 68) * (kept.lengths[0] + 1) - 0.5

    eventually(marked_step, pytest.approx(entry["step"], abs=0.2))
