"""The ``dynexplore`` command, also as installed outside the checkout."""

import json
import shutil
import site
import subprocess
import sys
import urllib.error
import urllib.request
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

import dynexplore as dx
from dynexplore.cli import main
from tests.support.data import ARM, HOPPER, REPOSITORY, write_robomimic
from tests.support.lab import DYNEXPLORE, chromium, run_cells, serving, settled, visible
from tests.support.lerobot import CAMERA, uneven_in_episode_1, write_lerobot
from tests.support.page import plain


def command(*arguments):
    """The exit status and the output. What would be a traceback fails the test."""
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return done.exit_code, done.output


def test_the_program_exits_with_the_commands_status_and_no_traceback(tmp_path):
    good, bad = (
        subprocess.run([DYNEXPLORE, "info", path], capture_output=True, text=True)
        for path in (HOPPER, tmp_path / "typo")
    )
    assert (good.returncode, good.stderr) == (0, "") and "60 trajectories" in good.stdout
    assert (bad.returncode, bad.stdout) == (2, "") and bad.stderr.startswith("Error: ")


def test_python_runs_the_package_as_the_command():
    done = subprocess.run(
        [sys.executable, "-m", "dynexplore", "info", HOPPER], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == command("info", HOPPER)


def test_convert_info_and_verify(tmp_path):
    source, store = write_robomimic(tmp_path / "demo.hdf5", [4, 6]), tmp_path / "store"
    assert "Wrote 2 trajectories (10 steps)" in command("convert", source, store, "--field", "actions")[1]
    status, text = command("info", store)
    assert status == 0 and "10 steps (4 to 6 each)" in text and "transitions/actions  float64  (1,)" in text
    assert command("verify", store) == (
        0,
        f"OK: 2 trajectories in 1 shard\nFingerprint: {dx.open_dataset(store).fingerprint}\n",
    )
    assert command("verify", store, "--fingerprint", "0" * 64)[0] == 2
    with (store / "shard-000000.h5").open("ab") as shard:
        shard.write(b"x")
    for arguments, message in [
        (["verify", store], "checksum mismatch in shard-000000.h5"),
        (["verify", source], "is not a store"),
        (["info", tmp_path / "typo"], "no file or folder"),
        (["lab", tmp_path / "typo"], "use --dir"),
        (["convert", source, store], "not an empty folder"),
        (["convert", source, tmp_path / "new", "--field", "x"], "no field 'x'"),
    ]:
        status, text = command(*arguments)
        assert status == 2 and message in text


def test_a_datasets_text_cannot_steer_the_terminal(tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        writer.add_trajectory("a", {}, {"\x1b]0;title\x07": [1]})
    assert r"\x1b]0;title\x07" in command("info", tmp_path)[1]


def test_the_sample_is_small_named_and_has_every_split():
    data = dx.open_dataset(HOPPER)
    assert set(data.splits) == {"train", "validation", "test"} and len(set(data.lengths)) > 10
    assert dx.rejections(data)["source"].nunique() > 1
    assert all(data.fields[name].names for name in data.full_names(["q", "qd", "action"]))
    for sample in HOPPER.parent.iterdir():
        assert sum(path.stat().st_size for path in sample.rglob("*")) < 4e6


@pytest.mark.xdist_group("browser")
def test_lab_needs_its_token_keeps_edits_and_opens_the_tour_on_a_dataset(tmp_path):
    source = write_robomimic(tmp_path / 'it\'s "mine".hdf5', [4, 6])
    edited = tmp_path / "work/notebooks/01-tour.ipynb"
    edited.parent.mkdir(parents=True)
    edited.write_text("my edits")
    with serving(tmp_path, source.name, "--dir", "work") as address, chromium() as browser:
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(address.partition("/lab")[0] + "/api/contents")
        page = browser.new_page()
        page.goto(address)
        run_cells(page, 3)
        expect(visible(page, ".dx-facts")).to_contain_text("2 trajectories, 10 steps")
    assert edited.read_text() == "my edits" and len(dx.open_dataset(tmp_path / "work/data_samples/hopper"))


@pytest.mark.xdist_group("browser")
def test_a_copy_installed_from_git_has_the_files_of_a_release_and_reaches_a_working_explorer(
    tmp_path, monkeypatch
):
    def run(*arguments):
        return subprocess.run(arguments, check=True, cwd=tmp_path, capture_output=True, text=True).stdout

    monkeypatch.delenv("PYTHONPATH", raising=False)
    copy = tmp_path / "source"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "dynexplore-lab", "dist", "build", "site")
    shutil.copytree(REPOSITORY, copy, ignore=ignored)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
        run(*git, *arguments)
    requirement = f"git+{copy.as_uri()}"

    # The new environment borrows this one's dependencies, but not its link to the checkout.
    environment = tmp_path / "environment"
    venv.create(environment)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    (environment / "share").symlink_to(Path(sys.prefix) / "share")
    python = environment / "bin/python"
    run(
        python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", requirement
    )
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", copy)  # By way of the sdist.
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        released = {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("/RECORD")}
    installed = [
        path for path in (packages / "dynexplore").rglob("*") if path.is_file() and path.suffix != ".pyc"
    ]
    assert {str(path.relative_to(packages)) for path in installed} <= released.keys()
    assert [name for name in released if (packages / name).read_bytes() != released[name]] == []
    shutil.rmtree(copy)
    assert run(python, "-c", "import dynexplore; print(dynexplore.__file__)").startswith(str(environment))

    with serving(tmp_path, command=environment / "bin/dynexplore") as address, chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 1400})
        page.goto(address)
        run_cells(page, 3)
        settled(page)
        expect(visible(page, ".dx-facts")).to_contain_text("arm")


def test_merge_and_audit_with_its_exit_status(tmp_path):
    assert command("audit", HOPPER)[0] == 0 and command("audit", tmp_path)[0] == 2
    assert command("merge", HOPPER, HOPPER, tmp_path / "twice")[0] == 2
    assert (
        "Merged 120 trajectories" in command("merge", HOPPER, HOPPER, tmp_path / "twice", "--prefix-ids")[1]
    )
    status, text = command("audit", tmp_path / "twice", "--json")
    assert status == 1 and [finding["code"] for finding in json.loads(text)["findings"]] == ["duplicate"] * 60


@pytest.mark.xdist_group("browser")
def test_the_report_is_one_page_that_needs_no_network_and_keeps_text_as_text(tmp_path):
    hostile = "<img src=x onerror=alert(1)> {x} $_"
    source = dx.merge([HOPPER, HOPPER], tmp_path / hostile, prefix_ids=[hostile, ""]).path
    assert command("report", source, "-o", source / "manifest.json")[0] == 2
    assert command("report", source, "-o", tmp_path / "report.html")[0] == 0
    with chromium() as browser:
        page, requests = browser.new_context(offline=True).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator("h1")).to_have_text(hostile)
        expect(page.get_by_text("60 findings in")).to_be_visible()
        expect(page.locator("td", has_text="are the same as")).to_have_count(60)
        expect(page.get_by_text("20 of 60 findings are drawn")).to_be_visible()
        widths = page.locator("img").evaluate_all("(images) => images.map((image) => image.naturalWidth)")
        assert len(widths) == 26 and all(widths) and page.locator("script").count() == 0
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_the_report_has_the_overview_and_every_channel(tmp_path):
    dx.convert(
        dx.open_dataset(ARM).with_fields(
            {"wide": lambda id: np.zeros((dx.open_dataset(ARM).length_of(id), 546))}
        ),
        tmp_path / "s",
    )
    assert command("report", tmp_path / "s", "-o", tmp_path / "report.html")[0] == 0
    text = plain((tmp_path / "report.html").read_text())
    assert all(f"[{channel}] 1288 " in text for channel in range(546))
    assert "grasp the red block 17" in text and "the most unusual first" in text


def test_the_report_describes_the_rest_of_a_damaged_dataset(tmp_path):
    columns = {"u": uneven_in_episode_1}
    root = write_lerobot(
        tmp_path / "set", [6, 9, 7], 2, columns=columns, splits={"train": "0:3", "test": "3:3"}
    )
    (root / f"videos/chunk-001/{CAMERA}/episode_000002.mp4").unlink()
    assert command("report", root, "-o", tmp_path / "report.html")[0] == 0
    text = plain((tmp_path / "report.html").read_text())
    assert "'1' cannot be read" in text and "episode_000002.mp4 is missing" in text
    assert "transitions/u [0] 13 1.077" in text  # The count and mean of six 0s and seven 2s.


def test_the_report_of_saved_decisions_has_them(tmp_path):
    data = dx.open_dataset(HOPPER).resplit(validation=0.1, exact=True)
    clean = data.exclude(data.ids[:1], reason="it tripped").trim({data.ids[1]: (7, None)}, "a slow start")
    clean.save(tmp_path / "clean.json")
    assert command("report", tmp_path / "clean.json", "-o", tmp_path / "report.html")[0] == 0
    text = plain((tmp_path / "report.html").read_text())
    assert all(
        words in text
        for words in ("hopper, as in clean.json", "7 are excluded", "it tripped", "0 7 a slow start")
    )
    assert "NA>" not in text


def test_convert_joins_the_fields_of_the_state_for_lerobot(tmp_path):
    source = write_robomimic(tmp_path / "demo.hdf5", [4, 6])
    fields = ["--state", "obs.joint_pos", "--state", "actions", "--action", "actions"]
    assert command("convert", source, tmp_path / "out", "--format", "lerobot", "--dt", 0.1, *fields)[0] == 0
    before, after = dx.open_dataset(source), dx.open_dataset(tmp_path / "out")
    joined = np.hstack([before.read("demo_1", name) for name in ("obs.joint_pos", "actions")])
    np.testing.assert_allclose(after.read("1", "observation.state"), joined)


def test_info_lists_the_topics_of_bags():
    status, text = command("info", REPOSITORY / "data_samples/bags")
    assert status == 0 and "Topics:" in text and "sensor_msgs/JointState" in text
    assert "Topics:" not in command("info", ARM)[1]
