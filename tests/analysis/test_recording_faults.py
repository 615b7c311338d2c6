"""Each fault of recording, planted in simulated and in real data, beside near misses that must stay clean."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import dynexplore as dx
from data_samples import make_troubled as sample
from tests.support.data import REPOSITORY

TROUBLED = REPOSITORY / "data_samples/troubled"
BOTH = ("state", "action")


def audit(episodes, dt=0.05):
    return dx.audit_dataset(dx.from_episodes(episodes, dt=dt), progress=False)


def found(episodes):
    """Each finding's code and the numbers of the episodes that it names."""
    return [(f.code, [int(id) for id in f.affected]) for f in audit(episodes).findings]


def only(episodes, code, affected):
    [finding] = audit(episodes).findings
    assert (finding.code, [int(id) for id in finding.affected]) == (code, list(affected))
    assert finding.advice and finding.size and (finding.charts or finding.frames or finding.channels)
    return finding


def planted(episodes, numbers, change):
    return [own | change(own) if number in numbers else own for number, own in enumerate(episodes)]


def in_channels(names, channels, change):
    def changed(episode):
        result = {name: episode[name].copy() for name in names}
        for rows in result.values():
            rows[:, channels] = change(rows[:, channels])
        return result

    return changed


def delayed(episodes, numbers, steps):
    """All lose the same steps, so that only the camera's timing tells them apart."""
    early, late = slice(None, -abs(steps)), slice(abs(steps), None)
    usual, moved = (late, early) if steps > 0 else (early, late)
    return [
        {name: rows[moved if name == "top" and number in numbers else usual] for name, rows in own.items()}
        for number, own in enumerate(episodes)
    ]


def read(path, **fields):
    data = dx.open_dataset(path)
    return [{key: data.read(id, name) for key, name in fields.items()} for id in data.ids[:60]]


@pytest.fixture(scope="module")
def table():
    names = {"state": sample.STATE, "action": "action", "top": sample.TOP, "wrist": sample.WRIST}
    made = [sample.demonstration(seed) for seed in range(100, 116)]
    small = [own | {name: own[name][:, ::2, ::2] for name in (sample.TOP, sample.WRIST)} for own in made]
    return [{key: own[name] for key, name in names.items()} for own in small]


@pytest.fixture
def numbers(table):
    return [{name: own[name] for name in BOTH} for own in table]


@pytest.fixture
def pusht(outside_data):
    return read(outside_data / "real/zarr/pusht", state="state", action="action")


@pytest.fixture(scope="module")
def troubled():
    data = dx.open_dataset(TROUBLED)
    return data, dx.audit_dataset(data, progress=False)


def test_the_sample_has_each_planted_fault_and_no_other(troubled):
    data, report = troubled
    assert [(f.code, [int(id) for id in f.affected]) for f in report.findings] == [
        ("convention_change", [*sample.RECALIBRATED]),
        ("convention_change", [*sample.SWAPPED]),
        ("camera_delay", [*sample.LATE]),
        ("rotation_flip", [sample.FLIPPED]),
        ("repeated_steps", [sample.TRIPLED]),
        ("opposed_action", [*sample.INVERTED]),
        ("missing_task", [*sample.UNNAMED]),
        ("near_duplicate", [*sample.COPIES]),
    ]
    zero, _, delay, flip, repeats, opposed, _, copy = report.findings
    sizes = zero.size, delay.size, flip.size, repeats.size, opposed.size
    assert sizes == pytest.approx((0.15, sample.DELAY, 1, 3, -1), rel=0.03)
    assert report.without("convention_change", "camera_delay").findings == report.findings[3:]
    assert (flip.moments, copy.other) == ((("10", 39),), "2")
    for finding in report.findings:
        axes = dx.plots.finding(data, finding).axes
        assert axes and all(ax.lines or ax.images for ax in axes)
    assert set(report.to_dict()["findings"][2]["evidence"]["shifts"]) == {-sample.DELAY}


def test_mending_every_finding_leaves_none_and_a_shift_builds_on_an_earlier_one(troubled):
    data, report = troubled
    for finding in report.findings:
        data = finding.mend(data)
    assert len(data) == sample.EPISODES - 14 and dx.audit_dataset(data, progress=False).ok
    late = data.select(map(str, sample.LATE)).shift({sample.TOP: -2})
    [finding] = dx.audit_dataset(late, progress=False).findings
    assert (finding.size, set(finding.shifts), finding.offenders) == (4, {-sample.DELAY}, ())


def test_trajectories_that_were_shifted_differently_each_get_the_shift_that_mends_them(troubled):
    late = [str(id) for id in sample.LATE]
    sound = [id for id in troubled[0].ids if id not in late][: len(late)]
    data = troubled[0].select([*late, *sound]).shift({sample.TOP: sample.DELAY}, ids=sound)
    [finding] = [f for f in dx.audit_dataset(data, progress=False).findings if f.code == "camera_delay"]
    assert set(finding.affected) == {*late, *sound} and finding.advice == "finding.mend(data) lines them up."
    mended, camera = finding.mend(finding.mend(data)), data.full_name(sample.TOP)
    shifts = {id: mended.decisions.shift_of(id, camera) for id in data.ids}
    assert shifts == dict.fromkeys(late, -sample.DELAY) | dict.fromkeys(sound, 0)


@pytest.mark.parametrize("affected", [range(8, 16), (1, 4, 9, 14)], ids=["half", "scattered"])
@pytest.mark.parametrize(
    ("names", "channels", "change", "words", "size"),
    [
        (BOTH, 1, lambda y: y + 1, "zero moved", 1),
        (BOTH, slice(None), lambda rows: rows * 1000, "times as large", 1000),
        (["state"], 1, lambda y: y + 0.2, "zero moved", 0.2),
        (["state"], 2, lambda opening: opening * 100, "times as large", 100),
        (["state"], [0, 1], lambda rows: rows[:, ::-1], "changed places", 2),
    ],
)
def test_a_channel_with_another_convention(numbers, affected, names, channels, change, words, size):
    finding = only(
        planted(numbers, affected, in_channels(names, channels, change)), "convention_change", affected
    )
    assert words in finding.message and finding.size == pytest.approx(size, rel=0.1)
    assert finding.offenders == finding.affected


def test_a_group_is_named_by_its_metadata(numbers):
    episodes = planted(
        numbers, (1, 4, 9), lambda own: in_channels(BOTH, 1, lambda y: y + 1)(own) | {"rig": "b"}
    )
    assert "those with rig = 'b'" in audit([{"rig": "a"} | own for own in episodes]).findings[0].message


def test_other_tasks_starting_places_and_idle_joints_are_no_faults(numbers):
    elsewhere = planted(numbers, range(8, 16), in_channels(BOTH, 1, lambda y: y + 1))
    report = audit(
        [own | {"task": "on the shelf" if n >= 8 else "on the table"} for n, own in enumerate(elsewhere)]
    )
    assert report.ok and "may be another task" in " ".join(report.notes)
    fading = in_channels(BOTH, 1, lambda y: y - np.linspace(1, 0, len(y)) ** 2)
    resting = in_channels(BOTH, 0, lambda x: 0.3 + x / 100)
    assert not found(planted(numbers, range(8, 16), fading)) + found(planted(numbers, range(8, 16), resting))


@pytest.mark.parametrize("is_coarse", [False, True])
def test_a_joint_that_is_parked_elsewhere_has_not_moved_its_zero(numbers, is_coarse):
    random = np.random.default_rng(0)

    def parked(rows, place):
        noise = random.normal(size=len(rows))
        return np.c_[rows, place + 0.002 * (noise > 1.3 if is_coarse else noise)]

    assert not found(
        [{name: parked(own[name], 0.5 * (n < 5)) for name in BOTH} for n, own in enumerate(numbers)]
    )


def test_a_small_steady_offset_is_a_fault_and_a_load_or_an_obstacle_is_not(numbers):
    step = np.ptp(np.concatenate([own["action"][:, 1] for own in numbers])) / 9
    moved = planted(numbers, range(10, 16), in_channels(["state"], 1, lambda y: y + step))
    assert only(moved, "convention_change", range(10, 16)).size == pytest.approx(step, rel=0.1)
    assert not found(
        [own | {"task": "lift the brick" if n >= 10 else "lift the foam"} for n, own in enumerate(moved)]
    )
    held_open = in_channels(["state"], 2, lambda opening: np.maximum(opening, 0.22 * opening.max()))
    assert not found(planted(numbers, range(10, 16), held_open))


def test_a_noisy_copy_is_found_although_most_joints_only_drift(numbers):
    random = np.random.default_rng(0)
    episodes = [
        {
            name: np.c_[rows, 1e-5 * random.normal(size=(len(rows), 8)).cumsum(axis=0)]
            for name, rows in own.items()
        }
        for own in numbers
    ]
    copy = {name: rows + random.normal(0, 0.001, rows.shape) for name, rows in episodes[3].items()}
    assert only([*episodes, copy], "near_duplicate", [16]).other == "3"


def test_a_blue_cloth_on_a_wooden_table_is_not_bgr(numbers):
    def filmed(episode, colour, seed):
        shade = np.random.default_rng(seed).uniform(0.7, 1, (8, 8, 1)).repeat(3, 0).repeat(3, 1)
        noise = np.random.default_rng(0).normal(0, 2, (len(episode["state"]), 24, 24, 3))
        return episode | {"top": (shade * colour + noise).astype("u1")}

    wood = [filmed(own, (180, 120, 60), 1) for own in numbers[:8]]
    assert not found(wood + [filmed(own, (60, 110, 170), 2) for own in numbers[8:12]])
    only(wood + [filmed(own, (60, 120, 180), 1) for own in numbers[8:12]], "convention_change", range(8, 12))


@pytest.mark.parametrize("affected", [range(8, 16), (5,)], ids=["half", "one"])
def test_swapped_cameras_and_colours(table, affected):
    episodes = [
        {"top": own["top"][::8], "wrist": own["wrist"][::8], "action": own["action"][::8]} for own in table
    ]
    swapped = planted(episodes, affected, lambda own: {"top": own["wrist"], "wrist": own["top"]})
    assert "changed places" in only(swapped, "convention_change", affected).message
    reversed_ = planted(episodes, affected, lambda own: {"top": own["top"][..., ::-1]})
    assert "BGR" in only(reversed_, "convention_change", affected).message
    for light in ([0.5, 0.5, 0.5], [0.75, 0.9, 1], [0.55, 0.75, 1]):
        assert not found(
            planted(episodes, affected, lambda own, light=light: {"top": (own["top"] * light).astype("u1")})
        )


@pytest.mark.parametrize(
    ("affected", "steps"), [(range(16), 5), (range(16), -7), (range(8, 16), 8), ((2, 7, 11), -8)]
)
def test_a_delay_has_its_size_and_is_mended(table, affected, steps):
    episodes = delayed([{name: own[name] for name in (*BOTH, "top")} for own in table], affected, steps)
    finding = only(episodes, "camera_delay", affected)
    assert finding.size == steps and finding.confidence >= 0.9 and not finding.offenders
    assert dx.audit_dataset(finding.mend(dx.from_episodes(episodes, dt=0.05)), progress=False).ok


def test_a_usual_latency_is_a_note_and_an_unrelated_camera_is_undecided(table):
    episodes = [{name: own[name] for name in (*BOTH, "top")} for own in table]
    report = audit(delayed(episodes, range(16), 3), dt=1 / 30)
    assert report.ok and "runs 3 steps (0.1 s) behind" in " ".join(report.notes)
    random = np.random.default_rng(0)
    report = audit([own | {"top": random.permutation(own["top"])} for own in episodes])
    assert report.ok and "a delay could not be decided" in " ".join(report.notes)


def test_delays_repeats_and_colours_planted_in_real_video(outside_data):
    groot = read(
        outside_data / "demonstrations/groot-sim",
        state="observation.state",
        action="action",
        top="observation.images.ego_view",
    )
    [droid] = read(
        outside_data / "real/lerobot/v30-cosmos-droid",
        state="observation.state.cartesian_position",
        top="observation.image.exterior_image_2_left",
    )
    groot = [own | {"top": own["top"][:, ::5, ::5].copy()} for own in groot]
    droid = {"state": np.unwrap(droid["state"], axis=0), "top": droid["top"][:, ::7, ::7].copy()}
    pieces = [
        {name: rows[start : start + 120] for name, rows in droid.items()} for start in range(0, 720, 120)
    ]
    assert not found(groot) + found([droid]) + found(pieces)
    assert only(delayed(groot, range(5), 8), "camera_delay", range(5)).size in (7, 8, 9)
    assert only(delayed([droid], [0], -4), "camera_delay", [0]).size == -4
    recalibrated = planted(groot, (3, 4), in_channels(BOTH, 22, lambda angles: angles + np.pi / 2))
    assert only(recalibrated, "convention_change", (3, 4)).size == pytest.approx(np.pi / 2, rel=0.15)
    assert only(delayed(pieces, [3, 4, 5], 8), "camera_delay", [3, 4, 5]).size == 8
    only(planted(groot, (3, 4), lambda own: {"top": own["top"][..., ::-1]}), "convention_change", (3, 4))
    slow = droid | {"top": droid["top"][np.arange(722) * 2 // 3 * 3 // 2]}
    assert only([slow], "repeated_steps", [0]).size == pytest.approx(1.5, rel=0.05)
    inverted = planted(groot, range(5), in_channels(["state"], 22, np.negative))
    assert only(inverted, "opposed_action", range(5)).channels == (22,)


@pytest.mark.parametrize(
    ("change", "code", "size"),
    [
        (in_channels(BOTH, 0, lambda x: x + 400), "convention_change", 400),
        (in_channels(BOTH, 0, np.negative), "convention_change", -1),
        (in_channels(BOTH, slice(None), lambda rows: rows / 512), "convention_change", 1 / 512),
        (in_channels(["state"], 1, lambda y: y + 120), "convention_change", 120),
        (in_channels(["state"], 0, lambda x: 512 - x), "opposed_action", -1),
        (lambda own: {"state": own["state"][np.arange(len(own["state"])) // 2 * 2]}, "repeated_steps", 2),
    ],
)
def test_faults_planted_in_half_of_real_demonstrations(pusht, change, code, size):
    finding = only(planted(pusht, range(30, 60), change), code, range(30, 60))
    assert finding.size == pytest.approx(size, rel=0.15)


def test_a_swap_planted_among_real_cameras_that_move_between_sessions(outside_data):
    cameras = {f"image_{number}": f"observation.image_{number}" for number in range(3)}
    bridge = read(outside_data / "real/rlds/bridge-debug", action="action", **cameras)[:25]
    assert not found(bridge)
    swapped = planted(bridge, (3, 7, 12), lambda own: {"image_0": own["image_2"], "image_2": own["image_0"]})
    assert "image_0 and image_2" in only(swapped, "convention_change", (3, 7, 12)).message


def test_a_flip_planted_in_the_rotation_of_a_real_cube(outside_data):
    [path] = (outside_data / "real/robomimic").glob("*lift*")
    lift = read(path, state="states", action="actions")
    assert not found(lift)
    lift[1]["state"][400:, 13:17] *= -1
    finding = only(lift, "rotation_flip", [1])
    assert (finding.channels, finding.steps) == ((13, 14, 15, 16), (399, 400))


def test_noisy_copies_of_real_demonstrations_whole_and_trimmed(pusht):
    random = np.random.default_rng(0)
    for copy, original, part in ((40, 3, slice(None)), (50, 7, slice(4, None))):
        pusht[copy] = {
            n: (rows + random.normal(0, 0.02, rows.shape) * rows.std(0))[part]
            for n, rows in pusht[original].items()
        }
    findings = audit(pusht).findings
    assert [(f.code, f.trajectory, f.other, f.other_steps[0]) for f in findings] == [
        ("near_duplicate", "40", "3", 0),
        ("near_duplicate", "50", "7", 4),
    ]
    assert [finding.size for finding in findings] == pytest.approx([0.02, 0.02], rel=0.2)


def test_pieces_of_public_data_raise_no_alarm(outside_data):
    """Small and odd selections are where chance most looks like a fault."""
    random, real = np.random.default_rng(0), outside_data / "real"
    handover = read(real / "robomimic/robosuite-handover", state="states", action="actions")
    groot = read(outside_data / "demonstrations/groot-sim", state="observation.state", action="action")
    for episodes in (
        handover,
        groot,
        read(real / "d4rl/maze2d-umaze", state="observations", action="actions"),
    ):
        starts = [(own, start) for own in episodes for start in range(0, len(own["state"]), 70)]
        pieces = [{name: rows[start : start + 70] for name, rows in own.items()} for own, start in starts]
        for size in (5, 8, 12, 20, 30):
            assert not found([pieces[n] for n in np.sort(random.choice(len(pieces), size, replace=False))])


def test_a_repeat_of_one_motion_is_no_copy_and_nor_is_one_in_another_scene(table, numbers):
    random = np.random.default_rng(0)
    noisy = {name: rows + random.normal(0, 0.002, rows.shape) for name, rows in numbers[0].items()}
    assert found([*numbers, noisy]) == [("near_duplicate", [16])]
    assert not found(
        [
            *numbers,
            {name: rows + 0.004 * np.sin(np.arange(len(rows)) / 9)[:, None] for name, rows in noisy.items()},
        ]
    )
    scenes = [{name: own[name] for name in (*BOTH, "top")} for own in table]
    assert not found([*scenes, noisy | {"top": table[0]["top"][:, :, ::-1]}])


def turning(seed):
    """A hand that points down, so that its rotation stays near a half turn."""
    sway = 0.2 * np.sin(np.arange(90)[:, None] / [9, 13, 17] + np.random.default_rng(seed).uniform(0, 6, 3))
    return Rotation.from_rotvec(sway) * Rotation.from_rotvec(np.pi * np.array([0.8, 0.6, 0]))


@pytest.mark.parametrize(
    ("spell", "words", "channels"),
    [
        (lambda turns: turns.as_quat(canonical=True), "quaternion", (1, 2, 3, 4)),
        (lambda turns: turns.as_rotvec(), "rotation vector", (1, 2, 3)),
        (lambda turns: turns.as_euler("xyz"), "angle", (1,)),
        (lambda turns: turns.as_euler("xyz", degrees=True), "angle", (1,)),
    ],
)
def test_rotations_that_flip_are_counted(spell, words, channels):
    states = [np.c_[np.sin(np.arange(90) / 20 + seed), spell(turning(seed))] for seed in range(4)]
    finding = only([{"state": state} for state in states], "rotation_flip", range(4))
    leaps = sum((np.abs(np.diff(state[:, 1])) > np.abs(state[:, 1]).max()).sum() for state in states)
    assert words in finding.message and (finding.channels, finding.size) == (channels, leaps)


def test_steady_rotations_switches_and_noise_do_not_flip():
    random, switch = np.random.default_rng(0), np.where(np.arange(90) % 40 < 20, 1.0, -1)
    for make in (
        lambda seed: turning(seed).as_quat(),
        lambda _: np.c_[random.normal(0, 0.002, (90, 3)), switch],
        lambda seed: np.c_[3 * switch, 1.5 * switch, np.sin(np.arange(90) / 9 + seed / 7)],
        lambda _: random.uniform(-np.pi, np.pi, (900, 4)),
    ):
        assert not found([{"action": make(seed)} for seed in range(4)])


def test_repeated_rows_are_told_from_a_coarse_sensor_a_held_action_and_excluded_steps(numbers):
    def held(name):
        return lambda own: {name: own[name][np.arange(len(own[name])) // 3 * 3]}

    episodes = planted(numbers, range(16), held("state"))
    finding = only(episodes, "repeated_steps", range(16))
    assert (
        finding.size == pytest.approx(3, rel=0.05) and "6.67 Hz" in finding.message and not finding.offenders
    )
    assert not found(planted(numbers, range(16), lambda own: {"state": (own["state"] * 25).round() / 25}))
    assert not found(planted(numbers, range(16), held("action")))
    data = dx.from_episodes(planted(numbers, [3], held("state")))
    assert dx.audit_dataset(data.trim({"3": (0, 9)}), progress=False).ok


def test_an_opposed_state_is_told_from_a_gripper_in_other_units_and_from_a_controller(numbers):
    only(planted(numbers, range(16), in_channels(["state"], 2, lambda x: 1 - x)), "opposed_action", range(16))
    report = audit(planted(numbers, range(16), in_channels(["state"], 2, lambda x: 0.04 * (1 - x))))
    assert report.ok and "fall as their command rises" in " ".join(report.notes)
    starts = np.random.default_rng(0).normal(size=(12, 1, 2))
    assert not found([{"state": state, "action": -state} for state in starts * 0.9 ** np.arange(40)[:, None]])


@pytest.mark.parametrize(
    "text", ["", " ", "N/A", "None", "default_task", "Your task description here", " |  | "]
)
def test_a_task_that_is_no_instruction(numbers, text):
    texts = ["stack", text, "task 3", "把杯子叠起来", "do the dishes"]
    episodes = [own | {"task": task} for own, task in zip(numbers, texts, strict=False)]
    only(episodes, "missing_task", [1])
    for labelled in ({}, {"steps": (0, 9)}):
        assert dx.audit_dataset(
            dx.from_episodes(episodes).label("1", task="stack", **labelled), progress=False
        ).ok == (not labelled or not text)


@pytest.mark.parametrize(
    ("names", "episodes", "words"),
    [
        (BOTH, 16, "no camera"),
        (("state", "top"), 6, "no action"),
        (("action", "top"), 6, "a delay could not be decided"),
        (("state", "action", "top"), 2, "too few trajectories"),
        (("top",), 3, "No field is known to be an action or a state"),
    ],
)
def test_what_is_lacking_gives_a_note_and_quality_still_ranks(table, names, episodes, words):
    data = dx.from_episodes([{name: own[name] for name in names} for own in table[:episodes]])
    report = dx.audit_dataset(data, progress=False)
    assert report.ok and any(words in note and "could not be decided" in note for note in report.notes)
    assert dx.quality(data, progress=False)["suspicion"].between(0, 0.6).all()


def test_past_the_budget_each_trajectory_gets_a_stretch_and_a_delay_is_still_found(table, monkeypatch):
    monkeypatch.setattr("dynexplore.analysis.examination.budget.MAX_PICTURES", 1200)
    there_and_back = [{name: np.r_[own[name], own[name][::-1]] for name in (*BOTH, "top")} for own in table]
    data, shares = dx.from_episodes(delayed(there_and_back, range(16), 6), dt=0.05), []
    report = dx.audit_dataset(data, progress=shares.append)
    assert [(f.size, len(f.affected)) for f in report.findings] == [(6, 16)]
    assert shares == sorted(shares) and shares[-1] == 1
    [note] = [note for note in report.notes if "all_frames" in note]
    assert (
        f"{dx.quality(data, progress=False)['blank_frames'].count() * 120 / data.lengths.sum():.1%}" in note
    )


def test_other_processes_find_the_same(troubled, monkeypatch):
    monkeypatch.setattr("dynexplore.analysis.examination.every_core.PROCESSES_FROM", 0)
    data, report = troubled
    assert dx.audit_dataset(data, progress=False).findings == report.findings
