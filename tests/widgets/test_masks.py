"""What the Masks tab shows is what a batch holds."""

import numpy as np
import pytest
import torch

import dynexplore as dx
from tests.support.contexts import episodes, source_of, stored
from tests.support.data import ARM, assert_same
from tests.support.page import grid_row, pictures_in, text_of

TAKES = {
    "image": dx.Take("observation.images.top", [-2, 0], size=(48, 64)),
    "state": dx.Take("observation.state", [-1, 0], normalize="mean_std"),
    "action": dx.Take("action", range(6), pad=0, normalize="min_max"),
}


def filled(cells):
    return [cell for cell in cells if cell]


def test_every_slot_value_and_picture_equals_the_batchs():
    data = dx.open_dataset(ARM).exclude(steps={"0": [(20, 25)]}, reason="a slip")
    samples = dx.Samples(data, TAKES)
    explorer = dx.explore(torch.utils.data.DataLoader(samples))
    for index in (0, 17, 20, 62, len(samples) - 1):
        explorer.tab.sample.value = index
        batch = samples.get_batch([index])
        assert (explorer.trajectory, explorer.step) == (batch["trajectory_id"][0], batch["step"][0])
        assert_same(eval(explorer.code), samples[index])
        pictures = pictures_in(explorer)
        assert_same(np.stack([pictures["image", slot] for slot in range(2)]), batch["image"][0].numpy())
        for key in ("state", "action"):
            explorer.tab.key.value = key
            assert filled(grid_row(explorer, f"real in {key}")) == [
                str(int(real)) for real in batch["mask"][key][0]
            ]
            shown = np.array([cell.split() for cell in grid_row(explorer, f"{key} elbow")], float)
            assert shown[:, 0] == pytest.approx(batch[key][0, :, 1], abs=1e-3)
            assert shown[:, 1] == pytest.approx(samples.normalizer.invert(key, batch[key])[0, :, 1], abs=1e-3)
    explorer.trajectory, explorer.step = "0", 17
    assert filled(grid_row(explorer, "action")) == ["17", "18", "19", "pad", "pad", "pad"]
    assert "3 slots of action (+3 to +5) are padding, because step 20 was excluded (a slip)" in text_of(
        explorer
    )
    explorer.step = 22
    assert "No sample is anchored here" in text_of(explorer) and eval(explorer.code) is samples
    assert not explorer.errors
    explorer.close()


def test_a_lerobot_dataset_opens_in_lerobots_convention_which_can_be_compared():
    tab = dx.MasksTab(ARM)
    tab.controls.history_length.value, tab.controls.prediction_horizon.value, tab.step = 2, 8, 64
    item = eval(tab.code)
    assert filled(grid_row(tab, "real in action")) == [str(int(not pad)) for pad in item["action_is_pad"]]
    picture = (item["observation.images.wrist"][1] * 255).round().permute(1, 2, 0)
    assert pictures_in(tab)["observation.images.wrist", 1].tolist() == picture.tolist()
    tab.compared.value = "Diffusion Policy"
    table = dx.compare(tab.dataset, dx.presets.diffusion_policy(ARM, 9, 1, 4))
    assert f"Diffusion Policy {table['samples']['b']:,} 0 " in text_of(tab)
    assert f"LeRobot 1,288 {table['anchors_only_here']['a']} " in text_of(tab)
    tab.step = 65
    assert "Diffusion Policy has no sample at this anchor" in text_of(tab)
    tab.convention.value, tab.compared.value = "Diffusion Policy", "LeRobot"
    assert "No sample is anchored here" in text_of(tab) and filled(grid_row(tab, "action "))[:3] == [
        "65",
        "66",
        "67",
    ]
    assert tab.sample.value is None
    for _, name in tab.convention.options:
        tab.convention.value = name
        assert eval(tab.code) is not None
    assert not tab.errors
    tab.close()


def test_an_anchor_past_the_end_can_be_reached_by_its_index(store):
    samples = dx.presets.diffusion_policy(store, 4, 3, 3, keys=["gear"])
    explorer = dx.explore(samples)
    explorer.tab.sample.value = 7
    assert grid_row(explorer, "gear") == ["4"] * 4 and explorer.code.endswith("[7]") and not explorer.errors


def test_a_mixture_shows_its_shares_its_channel_mask_and_its_own_sample(store):
    data = dx.open_dataset(store)
    takes = {"e0": {"x": dx.Take("q", [0])}, "e4": {"x": dx.Take(["gear"], [0])}}
    mixture = dx.mix({id: dx.Samples(data.select([id]), takes[id]) for id in takes}, {"e0": 1, "e4": 3})
    explorer = dx.explore(mixture.loader(2))
    explorer.part = "e4"
    assert "e4 75.0%" in text_of(explorer) and "true for the first 1 of 2 channels" in text_of(explorer)
    assert_same(eval(explorer.code), mixture[5])
    assert eval(explorer.code)["channel_mask"]["x"].tolist() == [True, False]
    explorer.open_tab("Masks").sample.value = 3
    assert (explorer.part, explorer.trajectory, explorer.step) == ("e0", "e0", 3)
    assert_same(eval(explorer.code), mixture[3])
    assert explorer.cleaned.ids == ("e0",) and not explorer.errors
    explorer.close()


def test_a_sample_that_cannot_be_read_says_why_and_keeps_its_masks():
    explorer = dx.explore(dx.Samples(dx.from_episodes([{"u": [1.0, np.nan, 3.0]}]), {"u": range(2)}))
    assert (
        "is nan at step 1" in text_of(explorer)
        and grid_row(explorer, "u") == ["0", "1"]
        and not explorer.errors
    )


def test_no_eligible_step_is_not_reported_as_no_padding(tmp_path):
    root = stored(episodes([[0, 0, 0], [1, 1, 1]]), tmp_path / "s")
    tab = dx.MasksTab(root)
    assert "No step of this trajectory can be an anchor" in text_of(tab) and "0.0%" not in text_of(tab)
    assert repr(eval(tab.code)) == "<Coverage: no step can be an anchor>"


def test_the_list_of_generations_has_the_whole_datasets_and_drops_those_that_go(tmp_path):
    data = episodes([[1, 1]] * 3, generations=[[1, 1], [4, 4], [7, 7]])
    assert "all) 1 4 7" in text_of(dx.MasksTab(stored(data, tmp_path / "s")))
    source = source_of(data)
    tab = dx.MasksTab(source)
    source.data["generations"][0] = 9
    tab.step = 1
    assert "all) 4 7 9" in text_of(tab)


def test_a_line_from_another_kernel_says_what_to_do():
    with pytest.raises(KeyError, match="only in the kernel that offered it"):
        dx.recall("0123abcd")


def test_the_figure_of_a_sample_has_its_steps_and_pictures():
    samples = dx.Samples(ARM, TAKES)
    slots, first, second, *_ = dx.plots.sample(samples, 65).axes
    assert [text.get_text() for text in slots.texts] == [
        "63",
        "65",
        "64",
        "65",
        "65",
        "66",
        "67",
        "pad",
        "pad",
        "pad",
    ]
    assert_same(
        np.stack([np.asarray(ax.images[0].get_array()) for ax in (first, second)]),
        samples[65]["image"].numpy(),
    )


def test_slots_that_a_preset_fills_hold_no_step_and_values_keep_their_digits():
    data = dx.from_episodes(
        [{"u": [14999.0, 0.00149, 3.0, 4.0, 5.0], "v": [14999.0, 0.00149, 2e7, -3e-5, 5.0]}]
    )
    tab = dx.MasksTab(dx.presets.diffusion_policy(data, 4, first_k={"u": 2}))
    assert grid_row(tab, "u") == ["0", "1", "pad", "pad"] and grid_row(tab, "u value")[2].split()[0] == "nan"
    tab.key.value = "v"
    assert grid_row(tab, "v value") == ["14999", "0.00149", "2e7", "-3e-5"]


def ramps(**more):
    """Two trajectories of 10 steps, in which ``u`` at step t is ``[t, 10 t, 100 t]``."""
    u = np.arange(10.0)[:, None] * [1, 10, 100]
    return dx.from_episodes([{"u": u, "q": u + 1, **more}] * 2, dt=0.1)


def test_each_stage_shows_under_the_labels_that_its_channels_have_there():
    ops = [dx.ops.Relative("q"), dx.ops.Channels([2, 0]), dx.ops.Affine(2, 0)]
    samples = dx.Samples(ramps(), {"u": dx.Take("u", range(2), ops=ops)}, split=None, augment=lambda b: b)
    tab = dx.MasksTab(samples)
    tab.step = 3
    assert grid_row(tab, "u [0]") == ["-2.000 -1.000", "198.0 99.00"]
    assert grid_row(tab, "u [2]") == ["-1.000 300.0", "99.00 400.0"]
    assert "u: after Affine" in text_of(tab) and "earlier: after Relative" in text_of(tab)
    assert "before your augment" in text_of(tab) and not tab.errors
    figure = dx.plots.sample(samples, 3)
    assert [[line.get_ydata().tolist() for line in ax.lines] for ax in figure.axes[1:]] == [
        [[3, 4], [30, 40], [300, 400]],
        [[-1, 0], [-1, 9], [-1, 99]],
        [[-1, 99], [-1, 0]],
        [[-2, 198], [-2, 0]],
    ]
    assert "before your augment" in figure.texts[0].get_text()


@pytest.mark.parametrize(("fit", "word"), [("pad", "padded"), ("crop", "cropped")])
def test_a_fitted_picture_shows_as_delivered_and_says_so(fit, word):
    samples = dx.Samples(ARM, {"image": dx.Take("observation.images.top", [0], size=(40, 20), fit=fit)})
    tab = dx.MasksTab(samples)
    assert_same(pictures_in(tab)["image", 0], samples[0]["image"][0].numpy())
    assert f"{word} to 40×20" in text_of(tab)


def test_a_gap_in_time_is_named_with_its_size_from_either_side():
    data = ramps(timestamp=np.arange(10) * 0.1 + (np.arange(10) >= 6))
    samples = dx.Samples(data, {"u": range(-2, 3)}, split=None)
    tab = dx.MasksTab(samples)
    for step, slots in ((4, [4]), (6, [0, 1])):
        tab.step, table = step, samples.explain(step)
        assert "the timestamp jumps by 1.1 between steps 5 and 6" in text_of(tab)
        assert np.flatnonzero(table["reason"] == "time_gap").tolist() == slots
        assert table["gap"].dropna().to_dict() == pytest.approx(dict.fromkeys(slots, 1.1))
    assert "continuity" not in text_of(tab) and "gap" not in samples.explain(0)


@pytest.mark.parametrize("choose", [torch.utils.data.Subset, lambda whole, indices: whole.select(indices)])
@pytest.mark.parametrize("kind", ["samples", "windows"])
def test_a_subset_opens_on_its_first_sample_and_steps_through_in_its_order(choose, kind):
    whole = dx.Samples(ramps(), {"u": range(2)}, split=None)
    if kind == "windows":
        whole = dx.DynamicsWindowDataset(ramps(), None, 2, include_prefix=True)
    explorer, places = dx.explore(torch.utils.data.DataLoader(choose(whole, [15, 7, 12]))), []
    for _ in range(4):
        places.append((explorer.trajectory, explorer.step))
        explorer.tab.next_sample.click()
    assert places == [("1", 5), ("0", 7), ("1", 2), ("1", 2)]
    explorer.step = 3
    assert "step 3 is not among those chosen" in text_of(explorer) and "Too short" not in text_of(explorer)
    assert np.flatnonzero(dx.coverage(choose(whole, [15, 7, 12])).anchor("1")).tolist() == [2, 5]
    assert not explorer.errors
    explorer.close()


def test_a_loaders_weights_show_in_its_coverage_and_its_explorer():
    samples, weights = dx.Samples(ramps(), {"u": [0, 2]}, split=None), np.zeros(20)
    weights[[1, 3, 18]] = 1, 2, 1  # An epoch has 20 draws, so these come 5, 10 and 5 times.
    loader = samples.loader(4, weights=weights)
    coverage = dx.coverage(loader)
    assert coverage.drawn("0").tolist() == [0, 5, 0, 10, 0, 0, 0, 0, 0, 0]
    assert coverage.seen("0").tolist() == [0, 5, 0, 15, 0, 10, 0, 0, 0, 0]
    assert coverage.table()["share"].tolist() == [0.75, 0.25]
    assert coverage.padding.to_dict() == {"after_end": {"u": 5 / 40}}
    assert coverage.never_trained["steps"].sum() == 16
    explorer = dx.explore(loader)
    explorer.step = 3
    assert "drawn 10 times per epoch" in text_of(explorer) and "Never drawn: 17" in text_of(explorer)
    assert "Padding of an epoch 12.5%" in text_of(explorer) and not explorer.errors
    explorer.close()


def test_a_part_of_a_mixture_says_what_it_lacks_and_has_its_own_weights():
    small = dx.Samples(ramps(), {"u": dx.Take("u", range(2), ops=[dx.ops.Channels([0])])}, split=None)
    mixture = dx.mix({"large": dx.Samples(ramps(), {"u": range(3), "q": [0]}, split=None), "small": small})
    explorer = dx.explore(mixture.loader(4, weights=[1] * 20 + [3] * 10 + [1] * 10))
    explorer.part = "small"
    for words in ("first 1 of 3 channels", "adds 1 masked slot", "lacks q", "drawn 1.5 times"):
        assert words in text_of(explorer)
    assert not explorer.errors
    explorer.close()


def test_the_values_of_a_context_are_those_of_its_batch():
    source, spec = source_of(episodes([[1, 1, 1, 0]])), dx.SequenceSpecCfg(2, 3)
    tab = dx.MasksTab(source, spec)
    tab.step = 1
    assert (
        list(map(float, grid_row(tab, "obs [0]"))) == eval(tab.code)["obs"][0, :, 0].tolist() == [1, 2, 3, 0]
    )


def test_windows_that_keep_nans_are_shown_with_them():
    data = dx.from_episodes([{"u": np.array([1, np.nan, 3, 4])}])
    windows = dx.DynamicsWindowDataset(data, None, 3, nan="keep")
    tab = dx.WindowsTab(windows)
    assert grid_row(tab, "u value") == ["1.000", "nan", "3.000"]
    assert "nan='keep'" in tab.code
