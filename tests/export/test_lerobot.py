"""Exports to LeRobot, read back here. ``make peers`` reads them with the real LeRobot."""

import errno
import itertools
import json
import os
import signal

import numpy as np
import pytest
from click.testing import CliRunner

import dynexplore as dx
from dynexplore.cli import main
from tests.faults.jobs import watching_io
from tests.support import exports
from tests.support.data import contents, repeats
from tests.support.exports import ARM
from tests.support.lerobot import CAMERA


def rows(data, name):
    return np.concatenate([data.read(id, name) for id in data.ids])


def video_bytes(root):
    return sum(path.stat().st_size for path in root.rglob("*.mp4"))


@pytest.mark.parametrize("make", exports.SOURCES)
def test_values_and_statistics_are_the_sources(tmp_path, make):
    root, expected = exports.export(make, tmp_path)
    data, stored = dx.open_dataset(root), json.loads((root / "meta/stats.json").read_text())
    assert data.problems == ()
    for key, values in expected.items():
        np.testing.assert_array_equal(rows(data, key).reshape(values.shape), values)
        mean = (
            values.mean(axis=(0, 1, 2), dtype=float) / 255
            if "images" in key
            else values.mean(axis=0, dtype=float)
        )
        np.testing.assert_allclose(np.ravel(stored[key]["mean"]), np.ravel(mean), atol=1e-6)


def test_an_untrimmed_video_is_copied_bit_for_bit_with_tasks_names_and_splits(tmp_path):
    assert (
        CliRunner().invoke(main, ["convert", str(ARM), str(tmp_path), "--format", "lerobot"]).exit_code == 0
    )
    source, copy = dx.open_dataset(ARM), dx.open_dataset(tmp_path)
    assert contents(tmp_path / "videos") == contents(ARM / "videos")
    assert (copy.splits, dict(copy.fields), copy.dt) == (source.splits, dict(source.fields), source.dt)
    assert copy.table()["task"].equals(source.table()["task"])


def test_a_trimmed_video_keeps_its_size_per_frame_and_a_resized_one_is_encoded(tmp_path):
    data = dx.open_dataset(ARM).trim({str(n): (11, 41) for n in range(24)})
    dx.convert(data, tmp_path / "trimmed", format="lerobot")
    assert 0.4 < video_bytes(tmp_path / "trimmed") / video_bytes(ARM) < 0.6  # 720 of 1,530 steps.
    few, expected = (
        data.select(["0", "5"]),
        dx.Samples(data.select(["0", "5"]), {"x": dx.Take(CAMERA, 0, size=(64, 80))}),
    )
    for format, error in (("lerobot", 5), ("store", 0)):
        small = dx.open_dataset(dx.convert(few, tmp_path / format, format=format, size=(64, 80)))
        assert (
            np.abs(rows(small, CAMERA) - expected.get_batch(range(60))["x"].numpy().astype(int)).mean()
            <= error
        )


def test_encoding_does_not_leave_the_caller_real_time(tmp_path):
    """The AV1 encoder asks for that, and gets it as root, which is the usual user in a container."""
    dx.convert(dx.open_dataset(ARM).select(["0"]), tmp_path / "out", format="lerobot", size=(64, 80))
    assert os.sched_getscheduler(0) == os.SCHED_OTHER


def test_a_source_without_a_rate_is_refused(store, tmp_path):
    with pytest.raises(ValueError, match="Pass dt"):
        dx.convert(store, tmp_path / "out", format="lerobot")


@pytest.mark.parametrize("fault", ["kill", "full disk"])
@pytest.mark.parametrize("in_place", [False, True])
def test_an_export_appears_whole_or_not_at_all(store, tmp_path, fault, in_place):
    def export(target):
        return dx.convert(store, target, format="lerobot", dt=0.1, progress=False)

    def strike():
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise OSError(errno.ENOSPC, "injected")

    expected = contents(export(tmp_path / "whole").path)
    for moment in itertools.count(step=repeats(29, 1)):
        target, calls = tmp_path / str(moment), itertools.count()
        if in_place:
            target.mkdir()
        if (child := os.fork()) == 0:
            try:
                with watching_io(lambda *_: next(calls) == moment and strike()):  # noqa: B023
                    export(target)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        if not (target / "meta").exists():
            export(target)
        assert contents(target).items() >= expected.items()
        if not status and moment > 50:
            break
