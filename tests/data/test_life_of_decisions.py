"""People collect, decide, save, reopen and move a dataset in any order. A plain model of it says what must hold."""

import json
import shutil
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import dynexplore as dx

STEPS = 6
picks = st.integers(0, 99)
stretches = st.tuples(st.integers(0, STEPS - 1), st.integers(1, STEPS)).filter(lambda pair: pair[0] < pair[1])


class Life(RuleBasedStateMachine):
    """Each episode's actions count its steps from ten times its number, so that values tell who they are."""

    def __init__(self):
        super().__init__()
        self.temporary = tempfile.TemporaryDirectory()
        self.home = Path(self.temporary.name) / "0"
        (self.home / "data").mkdir(parents=True)
        self.numbers, self.splits, self.dropped, self.new, self.unseen = {}, {}, set(), set(), set()
        self.cut, self.tasks, self.grades, self.shifts = {}, {}, {}, {}
        self.common_shift = 0

    def teardown(self):
        self.temporary.cleanup()

    @initialize(suffix=st.sampled_from(["hdf5", "npz"]))
    def start(self, suffix):
        self.suffix = suffix
        self.collect("m", 2, "f4")
        self.data, self.unseen = dx.open_dataset(self.home / "data"), set()
        self.splits = dict.fromkeys(self.numbers, "train")

    @rule(letter=st.sampled_from("az"), episodes=st.integers(1, 3), dtype=st.sampled_from(["f4", "f8"]))
    def collect(self, letter, episodes, dtype):
        stem = f"{letter}{len(self.numbers)}"
        for episode in range(episodes):
            number = len(self.numbers)
            values = (10 * number + np.arange(STEPS)).astype(dtype)[:, None]
            if self.suffix == "npz":
                np.savez(self.home / "data" / (id := f"{stem}_{episode}"), actions=values, late=values)
            else:
                with h5py.File(self.home / f"data/{stem}.hdf5", "a") as file:
                    file[f"data/demo_{episode}/actions"] = file[f"data/demo_{episode}/late"] = values
                id = f"{stem}/demo_{episode}"
            self.numbers[id], self.cut[id], self.tasks[id] = number, set(), [""] * STEPS
            self.unseen.add(id)

    def kept(self, pick):
        return self.data.ids[pick % len(self.data)]

    @precondition(lambda self: len(self.data) > 1)
    @rule(pick=picks)
    def exclude(self, pick):
        self.dropped.add(id := self.kept(pick))
        self.data = self.data.exclude([id], reason=f"bad {id}")

    @precondition(lambda self: self.new)
    @rule(pick=picks)
    def exclude_a_new_one(self, pick):
        self.new.remove(id := sorted(self.new)[pick % len(self.new)])
        self.dropped.add(id)
        self.data = self.data.exclude([id], reason=f"bad {id}")

    @precondition(lambda self: self.dropped)
    @rule(pick=picks)
    def include(self, pick):
        self.dropped.remove(id := sorted(self.dropped)[pick % len(self.dropped)])
        self.data = self.data.include([id])
        self.splits.setdefault(id, self.data.split_of(id))

    @rule(pick=picks, steps=stretches, is_cut=st.booleans())
    def cut_or_restore(self, pick, steps, is_cut):
        id = self.kept(pick)
        self.data = (self.data.exclude if is_cut else self.data.include)(steps={id: [steps]})
        self.cut[id] = self.cut[id] | set(range(*steps)) if is_cut else self.cut[id] - set(range(*steps))

    @rule(pick=picks, steps=stretches, task=st.sampled_from(["reach", "zurück", ""]))
    def label_or_unlabel_steps(self, pick, steps, task):
        id = self.kept(pick)
        self.data = (
            self.data.label(id, steps=steps, task=task) if task else self.data.unlabel(id, steps=steps)
        )
        self.tasks[id][slice(*steps)] = [task] * len(range(*steps))

    @rule(pick=picks, grade=st.sampled_from([None, 1, "1.10"]))
    def label_or_unlabel(self, pick, grade):
        id = self.kept(pick)
        self.data = self.data.unlabel(id) if grade is None else self.data.label(id, grade=grade)
        self.grades[id] = grade

    @rule(pick=picks, by=st.integers(-2, 2))
    def shift(self, pick, by):
        self.shifts[id := self.kept(pick)] = by
        self.data = self.data.shift({"late": by}, [id])

    @rule(by=st.integers(-1, 1))
    def shift_all(self, by):
        self.data, self.shifts, self.common_shift = self.data.shift({"late": by}), {}, by

    @rule(seed=st.integers(0, 3), exact=st.booleans())
    def resplit(self, seed, exact):
        with warnings.catch_warnings(action="ignore"):  # A small set may be far off its share.
            self.data = self.data.resplit(seed, validation=0.4, exact=exact)
        self.splits = dict(zip(self.data.ids, self.data.splits, strict=True))

    @rule()
    def take_in(self):
        self.data = self.data.with_new()
        self.splits |= {id: self.data.split_of(id) for id in self.new}
        self.new = set()

    @rule()
    def save(self):
        self.data.save(self.home / "clean.json")

    @rule(is_moved=st.booleans(), is_formatted=st.booleans())
    def save_and_reopen(self, is_moved, is_formatted):
        self.data.save(self.home / "clean.json")
        if is_moved:
            self.home = shutil.move(self.home, self.home.with_name(f"{self.home.name}0"))
        path = self.home / "clean.json"
        if is_formatted:
            path.write_text(json.dumps(json.loads(path.read_bytes()), indent=4, sort_keys=True))
        self.new, self.unseen, order = self.new | self.unseen, set(), self.data.ids
        with warnings.catch_warnings(record=True, action="always") as said:
            self.data = dx.open_dataset(path)
        assert self.data.ids == order and len(said) == bool(self.new)

    @invariant()
    def nothing_is_lost(self):
        data = self.data
        assert set(data.ids) == self.numbers.keys() - self.dropped - self.new - self.unseen
        assert data.decisions.dropped == {id: f"bad {id}" for id in self.dropped}
        assert set(data.new) == self.new and any("with_new" in p.reason for p in data.problems) == bool(
            self.new
        )
        assert list(data.splits) == [self.splits[id] for id in data.ids]
        assert [data.metadata_of(id).get("grade") for id in data.ids] == list(map(self.grades.get, data.ids))
        expected = [
            (first + step, first + step - by, self.tasks[id][step])
            for id in data.ids
            for first, by in [(10 * self.numbers[id], self.shifts.get(id, self.common_shift))]
            for step in range(STEPS)
            if not {step, step - by} & self.cut[id] and 0 <= step - by < STEPS
        ]
        if not expected:
            with pytest.raises(ValueError, match="no "):
                dx.Samples(data, {"actions": 0}, split=None)
            return
        samples = dx.Samples(data, {"actions": 0, "late": 0}, split=None)
        batch = samples.get_batch(range(len(samples)))
        values = (batch[key].flatten().tolist() for key in ("actions", "late"))
        assert list(zip(*values, batch.get("task", [""] * len(samples)), strict=True)) == expected


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=30, stateful_step_count=30)
