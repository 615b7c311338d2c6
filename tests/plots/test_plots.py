"""Figures, by their artists' data."""

import h5py
import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import dynexplore as dx
from tests.support.data import ARM, HOPPER, run_python


def test_a_trajectory_is_drawn_with_its_names_units_and_time():
    data = dx.open_dataset(HOPPER)
    id = data.ids[0]
    [ax] = dx.plots.trajectory(data, id, {"q": ["rootz", 2]}, steps=(4, 15)).axes
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), np.c_[4:16, data.read(id, "q", 4, 16)[:, 1]])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["rootz", "rooty"]
    assert (ax.get_ylabel(), ax.xaxis.get_major_formatter()(10)) == ("m, rad", "10\n0.08 s")


def test_one_bad_step_in_a_million_stays_visible(tmp_path):
    values = np.zeros((10**6, 1), np.float32)
    values[[123_457, 654_321, 999_999], 0] = 7, np.nan, -3
    with h5py.File(tmp_path / "long.hdf5", "w") as file:
        file["data/demo_0/actions"] = values
    line, marks = dx.plots.trajectory(tmp_path / "long.hdf5", "demo_0").axes[0].lines
    assert len(line.get_xdata()) < 2000 and (line.get_ydata().min(), line.get_ydata().max()) == (-3, 7)
    assert abs(line.get_xdata()[line.get_ydata().argmax()] - 123_457) < 1000
    assert marks.get_xdata().tolist() == [654_321]


def test_a_window_is_a_band_over_its_steps_and_a_row_of_slots(store):
    windows = dx.DynamicsWindowDataset(store, "train", 4, include_prefix=True)
    signal, coverage = dx.plots.window(windows, 7, "q").axes
    assert (signal.patches[-1].get_x(), signal.patches[-1].get_width()) == (-0.5, 2)
    assert coverage.lines[0].get_ydata().tolist() == [4, 4, 4, 4, 4, 4, 3, 2, 1]
    [slots] = dx.plots.window_slots(windows, 7).axes
    assert [text.get_text() for text in slots.texts] == ["0", "1", "1", "1"]
    assert [bool(box.get_hatch()) for box in slots.patches] == [False, False, True, True]


def test_split_figures_show_each_splits_own_numbers(store):
    data = dx.open_dataset(store).resplit(1)
    steps = {split: data.select(split=split).lengths.sum() for split in ("train", "validation", "test")}
    assert dx.split_summary(data, 4)["steps"].to_dict() == steps
    assert dx.split_summary(store, 4).loc["train"].tolist() == [5, 30, 2 + 6 + 9, 2]
    bars = dx.plots.split_sizes(data, 4).axes[0].containers
    assert [bar[1].get_width() for bar in bars] == pytest.approx([count / 30 for count in steps.values()])
    labels = [
        text.get_text() for text in dx.plots.split_channel(data, "gear").axes[0].get_legend().get_texts()
    ]
    assert labels == [f"{split} ({count})" for split, count in steps.items() if count]
    shares, edges, _ = dx.plots.split_lengths(store).axes[0].patches[0].get_data()
    assert shares.tolist() == (np.histogram([5, 1, 9, 3, 12], edges)[0] / 5).tolist()


def test_the_callers_axes_are_used(store):
    figure = Figure()
    mine = figure.subplots(2)
    assert (
        dx.plots.trajectory(store, "e0", "q", axes=mine[0])
        is figure
        is dx.plots.split_lengths(store, ax=mine[1])
    )
    assert len(mine[0].lines) == 2 and len(figure.axes) == 2
    with pytest.raises(ValueError, match="3 panels"):
        dx.plots.trajectory(store, "e0", axes=mine)


def test_users_text_is_not_mathematics(tmp_path):
    text = r"_$\nonsense_$"
    with dx.DynamicsShardWriter(tmp_path, {"channel_names": {text: [text]}, "units": {text: text}}) as writer:
        writer.add_trajectory(text, {}, {text: [1e308, -1e308]})
    with matplotlib.rc_context({"axes.formatter.use_mathtext": True}):
        figures = dx.plots.trajectory(tmp_path, text), dx.plots.split_channel(tmp_path, text)
        assert all(figure.png().startswith(b"\x89PNG") for figure in figures)
    assert figures[0].axes[0].get_legend().get_texts()[0].get_text() == text


def test_looking_touches_neither_pyplot_nor_rcparams_nor_any_generator(store):
    source = """
        import pickle, random, sys, matplotlib, numpy, torch, dynexplore as dx
        def world():
            settings = {key: value for key, value in dict.items(matplotlib.rcParams) if key != "backend"}
            generators = random.getstate(), numpy.random.get_state(), torch.get_rng_state().tolist()
            return settings, pickle.dumps(generators)
        before = world()
        explorer = dx.explore(sys.argv[1])
        for title in explorer.titles:
            explorer.open_tab(title)
        print(world() == before, "matplotlib.pyplot" in sys.modules, explorer.errors)
    """
    assert run_python(source, store) == "True False []"


def test_a_shorter_trajectory_is_compared_as_far_as_it_goes(store):
    _, difference = dx.plots.trajectory(store, "e0", "gear", versus="e3").axes
    assert difference.lines[0].get_ydata().tolist() == [300] * 3


def test_the_band_names_the_outlier_and_leaves_out_excluded_steps():
    lines = {str(n): {"u": np.full((20, 3), n / 100)} for n in range(30)}
    lines["7"]["u"][10], lines["9"]["u"][5] = 5, -9
    data = dx.from_episodes(list(lines.values())).exclude(steps={"9": [(5, 6)]})
    [ax] = dx.plots.episodes(data, "u").axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["median", "10 to 90%", "7"]
    assert ax.lines[0].get_ydata()[0] == pytest.approx(0.145) and ax.get_ylim()[0] > -1
    paths = dx.plots.paths(data.select(["7"]), "u", (0, 2)).axes[0].collections[0].get_segments()
    assert paths[0].tolist() == lines["7"]["u"][:, :2].tolist()
    assert len(dx.plots.paths(data, "u", (0, 1, 2)).axes[0].collections[0].get_paths()) == 30


def test_a_contact_sheet_has_each_trajectorys_own_frame():
    data = dx.open_dataset(ARM).select(["4", "9"])
    tiles = [
        ax for ax in dx.plots.contact_sheet(data, "observation.images.wrist", progress=1).axes if ax.images
    ]
    for id, ax in zip(data.ids, tiles, strict=True):
        assert ax.get_title() == id
        assert np.array_equal(ax.images[0].get_array(), data.read(id, "observation.images.wrist")[-1])


def test_excluded_steps_are_shaded_and_a_rejections_bound_is_drawn(store):
    [ax] = dx.plots.trajectory(dx.open_dataset(store).trim({"e4": (3, None)}), "e4", "gear").axes
    assert [(patch.get_x(), patch.get_width()) for patch in ax.patches] == [(-0.5, 3)]
    ax = dx.plots.rejected_episode(ARM.with_name("hopper"), "seed_6").axes[0]
    assert [line.get_ydata()[0] for line in ax.lines if line.get_gid() == "bound"] == [-3.9]
    assert [line.get_linewidth() for line in ax.lines[:6]] == [1] * 5 + [2]


def test_lengths_that_are_equally_common_are_drawn_equally_high():
    data = dx.from_episodes([{"u": np.zeros(length)} for length in range(10, 22)])
    shares, _, _ = dx.plots.split_lengths(data).axes[0].patches[0].get_data()
    assert shares.tolist() == [0, *[1 / 6] * 6, 0]
