"""A key's stages, its inverse and its distribution are those of the batch."""

import random
import re

import numpy as np
import pytest
import torch

import dynexplore as dx
from tests.support.data import ARM, assert_same, write_robomimic
from tests.support.page import click, grid_row, markup_of, pictures_in, plain, text_of


def cards(tab):
    found = re.findall(
        r'<figure class="dx-stage[^>]*><b[^>]*>(.*?)</b>.*?<figcaption>(.*?)</figcaption>', markup_of(tab)
    )
    return {name: plain(remark) for name, remark in found}


def spread(tab):
    """The least, mean, deviation and greatest of each channel."""
    table = re.search(r'dx-distribution">(.*?)</table>', markup_of(tab))[1]
    return np.array([plain(row).split()[-4:] for row in table.split("<tr>")[2:]], float)


def ramps():
    u = np.arange(10.0)[:, None] * [1, 10]
    return dx.from_episodes([{"u": u, "q": u + 1}] * 2, dt=0.1)


def test_n_step_transitions_show_the_batchs_reward_and_discount():
    rows = np.arange(8.0)
    data = dx.from_episodes([{"obs": rows[:, None], "action": rows[:, None], "reward": rows}])
    samples = dx.presets.transitions(data, n_step=3, gamma=0.5, terminated=True, split=None)
    tab = dx.MasksTab(samples)
    tab.step, tab.key.value = 2, "reward"
    assert samples[2]["reward"] == 2 + 3 / 2 + 4 / 4 and "reward, in the batch: 4.500" in text_of(tab)
    assert "discount 0.125, terminated False" in text_of(tab) and cards(tab)["in the batch"] == "4.50"
    tab.details.stages.spread.value = True
    rewards = samples.get_batch(range(len(samples)))["reward"].numpy()
    assert spread(tab)[0] == pytest.approx(
        [rewards.min(), rewards.mean(), rewards.std(), rewards.max()], rel=0.01
    )
    tab.key.value = "next_obs"
    assert [float(cell) for cell in grid_row(tab, "next_obs [0]")] == samples[2]["next_obs"].tolist() == [5]
    assert not tab.errors


def test_the_delivered_values_of_each_other_preset_are_its_batchs(tmp_path):
    demos = write_robomimic(tmp_path / "demo.hdf5", [9, 7])
    for samples, key in (
        (dx.presets.lerobot(ARM, {"action": [0, 1 / 15]}), "action"),
        (dx.presets.diffusion_policy(demos, 4, 1, 2, keys=["actions"]), "actions"),
        (dx.presets.robomimic(demos, ["joint_pos"], ["actions"], seq_length=3), "actions"),
    ):
        tab = dx.MasksTab(samples)
        tab.sample.value, tab.key.value = 8, key
        row = re.search(rf'data-row="({key} [^"]+)"', markup_of(tab).partition("Values as delivered")[2])[1]
        shown = [float(cell.split()[0]) for cell in grid_row(tab, row)]
        assert shown == pytest.approx(samples[8][key][:, 0].tolist(), abs=1e-3, rel=1e-3)


def test_the_inverse_and_the_distribution_of_a_relative_normalised_key():
    take = dx.Take("u", range(3), ops=[dx.ops.Relative("q")], normalize="min_max")
    tab = dx.MasksTab(dx.Samples(ramps(), {"u": take}, split=None))
    tab.step, tab.details.stages.spread.value = 4, True
    shown = cards(tab)
    assert list(shown) == ["stored", "after Relative", "normalised (min_max)", "normalizer.invert"]
    assert (shown["stored"], shown["after Relative"]) == ("4.00 to 60.0", "-1.00 to 19.0")
    assert re.fullmatch(r"equals stored|within \de-0[6-9] of stored", shown["normalizer.invert"])
    assert spread(tab)[:, [0, 3]].tolist() == [[-1, 1], [-1, 1]] and not tab.errors


def test_the_users_functions_run_only_on_request_seeded_and_advance_no_generator():
    calls = []

    def augment(batch):
        calls.append(1)
        batch["u"] += 100 + torch.rand(()) + np.random.rand() + random.random()
        return batch

    samples = dx.Samples(
        ramps(), {"u": range(2)}, split=None, transform=lambda b: b | {"u": -b["u"]}, augment=augment
    )
    tabs = dx.MasksTab(samples), dx.MasksTab(samples)
    assert not calls and "delivered as it is stored" in text_of(tabs[0])
    before = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    for tab in tabs:
        click(tab, "Run your transform and augment")
    first = cards(tabs[0])
    assert first == cards(tabs[1]) and first["after your transform"] == "-10.0 to 0"
    assert 90 <= float(first["after your augment"].split()[0]) <= 93
    click(tab, "Draw again")
    tab.details.stages.spread.value = True
    assert cards(tab)["after your augment"] != first["after your augment"] and spread(tab)[0, 0] > 90
    assert before == (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate())


def test_a_picture_shows_as_stored_as_delivered_and_as_augmented():
    take = dx.Take("observation.images.top", [-1, 0], size=(48, 64))
    samples = dx.Samples(ARM, {"image": take}, augment=lambda batch: batch | {"image": 255 - batch["image"]})
    tab = dx.MasksTab(samples)
    tab.step = 9
    click(tab, "Run your augment")
    shown, augmented = pictures_in(tab), samples[9]["image"][1].numpy()
    assert_same(shown["stored"], dx.open_dataset(ARM).read("0", "observation.images.top")[9])
    assert_same([shown["delivered"], shown["after your augment"]], [255 - augmented, augmented])


def test_a_joined_key_lists_every_channel():
    data = dx.from_episodes([{"a": np.zeros((4, 30)), "b": np.ones((4, 30))}])
    tab = dx.MasksTab(dx.Samples(data, {"x": dx.Take(["a", "b"], range(2))}, split=None))
    assert "48 of 60 channels" in text_of(tab)
    tab.details.every_slot.value = True
    assert len(re.findall(r'data-row="x [ab]', markup_of(tab))) == 60


def test_an_operation_that_is_applied_twice_has_two_stages():
    double = dx.ops.Apply(lambda values: 2 * values, lambda values: values / 2)
    tab = dx.MasksTab(dx.Samples(ramps(), {"u": dx.Take("u", range(2), ops=[double, double])}, split=None))
    ranges = re.findall(r"<figcaption>(.*?)</figcaption>", markup_of(tab))
    assert ranges == ["0 to 10.0", "0 to 20.0", "0 to 40.0", "equals stored"]
