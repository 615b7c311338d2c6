"""Masks and Quotas in a real JupyterLab."""

import re

import pytest
from playwright.sync_api import expect

import dynexplore as dx
from tests.support.data import ARM, FAULTY
from tests.support.lab import (
    axes_box,
    cells,
    cursor,
    eventually,
    open_tab,
    pixels_of,
    rectangles,
    settled,
    text_cut_off,
    type_into,
    visible,
    x_of,
)

pytestmark = pytest.mark.xdist_group("desk")
SOURCE = """
import torch, tensordict
steps = torch.arange(40)[None]
data = {"obs": steps[..., None].sin(), "actions": steps[..., None].cos(), "valid": steps != 17}
data = tensordict.TensorDict({**data, "continuity_id": steps // 22}, [1, 40])
source = dx.TensorDataSource(data, schema={"action": {"semantics": "u", "step_dt": 0.1}}, source_id="s")
source.configure_sampling_budget(50, 50)"""
ON_FAULTY = f"source = dx.TrajectorySource({str(FAULTY)!r}, obs='q', actions='action')"


def test_a_click_on_the_map_selects_that_anchor_and_the_page_gives_each_reason(desk):
    page = desk.explore("source, dx.SequenceSpecCfg(4, 5)", SOURCE)
    left, right, _ = axes_box(page)
    on_map = rectangles(page, ".dx-axes")[-2]
    page.mouse.click(x_of((left, right), 19, 40), on_map["y"] + on_map["height"] / 2)
    expect(visible(page, ".dx-title")).to_contain_text("Anchor at step 19")
    expect(cells(page, "valid")).to_have_text(list("00111100"))
    expect(cells(page, "loss_mask")).to_have_text(list("00011100"))
    expect(cells(page, "reason")).to_have_text(["not valid", "history", "target", "break in time"])
    expect(page.locator(".dx-why").first).to_contain_text(
        "(-3 to -2) are padding, because step 17 is marked not valid"
    )

    page.locator(".dx-draw").click()
    expect(page.locator(".dx-batch .dx-picture")).to_be_visible()
    settled(page)
    third = page.locator(".dx-drawn option", has_text=" at ").nth(2).inner_text()
    page.locator(".dx-batch .dx-picture").click(position={"x": 300, "y": 24 + 15 * 2.5})
    expect(visible(page, ".dx-title")).to_contain_text(f"Anchor at step {third.split()[-1]}")


def test_a_long_history_shows_the_slots_around_the_anchor(desk):
    page = desk.explore("source, dx.SequenceSpecCfg(200, 5)", SOURCE, "explorer.step = 10")
    settled(page)
    offsets = cells(page, "offset").all_inner_texts()
    assert {"-199", "-11", "-10", "-1", "0", "+1", "+4"} <= set(offsets) and text_cut_off(page) == []
    assert cells(page, "step").all_inner_texts()[offsets.index("0")] == "10"


def test_the_pictures_on_the_page_are_those_of_the_batch(desk):
    takes = "{'image': dx.Take('observation.images.top', [-1, 0], size=(48, 64)), 'action': range(4)}"
    samples = dx.Samples(ARM, eval(takes))
    page = desk.explore("samples.loader(8)", f"samples = dx.Samples({str(ARM)!r}, {takes})")
    type_into(page, ".dx-sample", 300)
    expect(visible(page, ".dx-title")).to_contain_text("Sample 300")
    for slot, expected in enumerate(samples.get_batch([300])["image"][0]):
        eventually(
            lambda n=slot: pixels_of(page.locator(f"img[data-slot='{n}']")).tolist(), expected.tolist()
        )


def test_the_line_of_a_second_filtered_explorer_gives_its_own_sample(desk, store):
    second = """
other = dx.explore(explorer.selection)
other.tab.browser.shortest.value = 9
other.open_tab("Windows").history_length.value = 2
other.trajectory, other.step = "e4", 6
display(other)"""
    page = desk.explore(repr(str(store)))
    desk.run(second)
    expect(visible(page, ".dx-title")).to_contain_text("at step 6 of trajectory e4")
    line = visible(page, ".dx-code").inner_text()
    assert desk.ask(f"{line}['transitions']['gear'].tolist()") == [405, 406]
    desk.ask("other.close()")


def test_tabs_can_be_switched_while_a_cell_samples_and_quotas_stays_live(desk, tmp_path):
    page = desk.explore(
        "source",
        f"{ON_FAULTY}; source.configure_sampling_budget(10**6, 10**6)",
        "explorer.step = 5",
    )
    settled(page)
    desk.run(f"""import os, time
print("sampling")
while not os.path.exists({str(tmp_path / "stop")!r}):
    source.sample_context(10, dx.SequenceSpecCfg())
    time.sleep(0.02)""")
    try:
        expect(page.locator(".jp-OutputArea-output", has_text="sampling")).to_be_visible()
        open_tab(page, "Quotas")
        delivered = visible(page, ".dx-quota b").first
        for _ in range(2):
            expect(delivered).not_to_have_text(delivered.inner_text())
        open_tab(page, "Trajectories")
        expect(cursor(page)).to_have_attribute("data-step", "5")
    finally:
        (tmp_path / "stop").touch()
    total = desk.ask("source.get_sampling_budget_snapshot()['total_delivered_chunks']")
    open_tab(page, "Quotas")
    expect(delivered).to_have_text(f"{total:,}")


def test_a_what_if_goes_when_its_inputs_change_and_states_its_cap(desk):
    before = f"{SOURCE}\nimport dynexplore.analysis.quotas as quotas; quotas.MAX_PLANNED_DRAWS = 1000"
    page = desk.explore("source", before, "explorer.open_tab('Quotas').batch_size.value = 10")
    page.locator(".dx-simulate").click()
    expect(page.locator(".dx-plan")).to_contain_text("5 batches until the credit ends")
    type_into(page, ".dx-budget", 5000)
    expect(page.locator(".dx-plan")).to_have_count(0)
    expect(visible(page, ".dx-planned")).to_have_count(0)
    page.locator(".dx-simulate").click()
    expect(page.locator(".dx-plan")).to_contain_text(
        "pays for 500 batches. Only the first 100 were run, since a plan stops at 1,000 draws"
    )


def test_all_listed_generations_mean_those_and_a_drawn_batch_has_credit(desk):
    before = """
import torch, tensordict
generations = torch.tensor([1, 2, 0, 3])[:, None].expand(4, 9)
data = {"obs": torch.zeros(4, 9, 1), "actions": torch.zeros(4, 9, 1), "valid": generations >= 0}
data = tensordict.TensorDict({**data, "generations": generations}, [4, 9])
source = dx.TensorDataSource(data, schema={"action": {"semantics": "u", "step_dt": 0.1}}, source_id="s")
source.configure_sampling_budget(30, 30)
source.sample_context(60, dx.SequenceSpecCfg(1, 1, generations=(1, 3)))"""
    page = desk.explore("source", before)
    for generation in page.locator(".dx-generations button").all():
        generation.click()
    expect(visible(page, ".dx-code")).to_contain_text("(1, 2, 3)")
    page.locator(".dx-draw").click()
    drawn = page.locator(".dx-drawn option", has_text=" at ")
    expect(drawn).to_have_text([re.compile(r"^1\sat")] * 16)


def test_an_engine_that_fails_says_so_and_can_still_be_explored(desk):
    before = """
import torch, tensordict
def producer():
    for value in (1.0, float("nan"), 2.0):
        yield tensordict.TensorDict({"obs": torch.full((4, 1), value), "actions": torch.zeros(4, 1)}, [4])
    raise RuntimeError("the simulator fell over")
engine = dx.OnlineDataEngine(producer, dx.OnlineDataEngineCfg(2, 4, refill_policy="manual")).start()"""
    page = desk.explore("engine", before)
    expect(page.locator(".dx-engine")).to_have_text("engine running")
    desk.run("engine.request_refill()")
    expect(page.locator(".dx-engine")).to_have_text("engine failed")
    expect(page.locator(".dx-top")).to_contain_text("the simulator fell over")
    assert desk.clear() == []
    page = desk.explore("engine", "engine.stop()")
    expect(page.locator(".dx-engine")).to_have_text("engine failed")
    expect(visible(page, ".dx-title")).to_contain_text("nonfinite")
