"""Samples, presets and mixtures in the explorer."""

import dynexplore as dx
from tests.support.data import assert_same
from tests.support.page import grid_row, text_of


def test_the_tab_shows_each_keys_steps_and_why_slots_are_masked(store):
    samples = dx.Samples(store, {"q": [-1, 0], "<b>u": dx.Take("action", range(3), pad=0)}, margin=(1, 0))
    explorer = dx.explore(samples)
    assert "no sample at step 0" in text_of(explorer)
    explorer.tab.sample.value = samples.index_of("e2", 7)
    assert (explorer.trajectory, explorer.step) == ("e2", 7)
    assert grid_row(explorer, "q") == ["6", "7", "", ""] and grid_row(explorer, "&lt;b&gt;u") == [
        "",
        "7",
        "8",
        "pad",
    ]
    assert "after the end masks 1 slot of <b>u" in text_of(explorer)
    assert_same(eval(explorer.code), samples[samples.index_of("e2", 7)])
    for title in explorer.titles:
        explorer.open_tab(title)
    assert not explorer.errors
    explorer.close()


def test_a_preset_and_each_part_of_a_mixture_open(store):
    explorer = dx.explore(dx.presets.diffusion_policy(store, 4, 1, 3))
    assert grid_row(explorer, "gear") == ["0", "0", "1", "2"] and not explorer.errors
    explorer.close()
    data = dx.open_dataset(store)
    mixed = dx.explore(
        dx.mix({id: dx.Samples(data.select([id]), {"q": 0}) for id in ("e0", "e4")}, {"e0": 1, "e4": 3})
    )
    mixed.part.value = "e4"
    assert "e4 12 75.0%" in text_of(mixed) and "of trajectory e4" in text_of(mixed) and not mixed.errors
    mixed.close()
