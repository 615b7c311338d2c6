"""Datasets at a URL, against a real S3 server."""

import json
import pickle
import traceback
import uuid

import h5py
import numpy as np
import pytest
import s3fs
from click.testing import CliRunner

import dynexplore as dx
from dynexplore.cli import main
from tests.support.data import ARM, HOPPER, assert_same, everything, write_robomimic, write_store
from tests.support.lerobot import CAMERA, edit_info, write_lerobot, write_video
from tests.support.many_episodes import signal, write_many
from tests.support.page import markup_of
from tests.support.servers import KEY, SECRET, Handler, relay_to, s3_server, serving, upload

pytestmark = pytest.mark.xdist_group("s3")


@pytest.fixture(scope="module")
def client():
    with s3_server() as client:
        yield client


@pytest.fixture
def relay(client, monkeypatch):
    with relay_to(client.port) as relay:
        settings = {"ENDPOINT_URL": relay.url, "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
        for name, value in (settings | {"EC2_METADATA_DISABLED": "true", "MAX_ATTEMPTS": "1"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 2)
        yield relay


@pytest.fixture
def put(client, relay):
    return lambda path: upload(client, path, f"{uuid.uuid4().hex}/{path.name}")


def noisy_demos(path, demos=24):
    """Of 400 kB each."""
    with h5py.File(path, "w") as file:
        for number in range(demos):
            random = np.random.default_rng(number)
            file[f"data/demo_{number}/actions"] = random.normal(size=(100, 2))
            file[f"data/demo_{number}/obs/image"] = random.integers(256, size=(100, 32, 42, 3), dtype="u1")
    return path


@pytest.mark.parametrize("kind", ["lerobot", "robomimic", "store"])
def test_it_can_be_explored_audited_and_trained_on_as_its_local_copy_can(kind, put, tmp_path):
    path, takes = {
        "lerobot": (ARM, {"image": dx.Take("observation.images.top", [-1, 0]), "action": range(4)}),
        "robomimic": (write_robomimic(tmp_path / "demo.hdf5", [9, 4, 7]), {"actions": range(4)}),
        "store": (HOPPER, {"q": [0, 1], "action": dx.Take("action", normalize="mean_std")}),
    }[kind]
    remote, local = dx.open_dataset(url := put(path)), dx.open_dataset(path)
    assert (remote.ids, remote.splits, remote.fields, str(remote.path)) == (
        local.ids,
        local.splits,
        local.fields,
        url,
    )
    assert dx.audit_dataset(remote).findings == dx.audit_dataset(local).findings
    expected = list(dx.Samples(local, takes).loader(512))
    assert_same(list(dx.Samples(url, takes).loader(512)), expected)
    explorer = dx.explore(url)
    for title in explorer.titles:
        explorer.open_tab(title)
    assert not explorer.errors and SECRET not in markup_of(explorer)
    explorer.close()


@pytest.mark.parametrize(
    "name",
    [
        "zarr/pusht",
        "rlds/bridge-debug",
        "maniskill/pickcube",
        "d4rl/fetchpush",
    ],
)
def test_other_real_formats_give_their_local_values(name, put, outside_data):
    remote, local = (
        dx.open_dataset(own) for own in (put(outside_data / "real" / name), outside_data / "real" / name)
    )
    assert (remote.ids, len(remote.problems)) == (local.ids, len(local.problems))
    assert_same(everything(remote.select(remote.ids[-1:])), everything(local.select(local.ids[-1:])))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_get_the_options_and_a_pickle_does_not(context, put, relay, store, monkeypatch):
    url, options = put(store), {"key": KEY, "secret": SECRET}
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    samples = dx.Samples(dx.open_dataset(url, storage_options=options), {"gear": [0, 1]})
    loader = samples.loader(8, num_workers=1, multiprocessing_context=context)
    assert_same(list(loader), list(dx.Samples(store, {"gear": [0, 1]}).loader(8)))
    assert SECRET.encode() not in pickle.dumps(samples) and SECRET not in json.dumps(loader.state_dict())


def test_a_first_look_at_a_robomimic_file_or_a_store_fetches_about_one_trajectory(put, relay, tmp_path):
    file = noisy_demos(tmp_path / "demo.hdf5")
    for path in (file, dx.convert(file, tmp_path / "store").path):
        relay.fetched.clear()
        data = dx.open_dataset(put(path))
        assert sum(relay.fetched) < (0.1 * file.stat().st_size if path == file else 10_000)
        relay.fetched.clear()
        assert_same(data.read("demo_7", "obs.image"), dx.open_dataset(file).read("demo_7", "obs.image"))
        assert sum(relay.fetched) < 1.3 * 403_200 and len(relay.fetched) < 8
        relay.fetched.clear()
        dx.open_dataset(data.path).read("demo_7", "obs.image")
        assert relay.fetched == []


@pytest.mark.parametrize(
    "codec", [("libx264", {"g": "12", "bf": "3"}), ("libsvtav1", {"g": "2", "crf": "10"})]
)
def test_one_episode_of_a_shared_video_is_fetched_by_ranges(codec, put, relay, tmp_path):
    root = write_lerobot(tmp_path / "set", [30] * 40)
    video = root / f"videos/{CAMERA}/chunk-000/file-000.mp4"
    write_video(video, np.random.default_rng(0).integers(256, size=(1200, 64, 96, 3), dtype="u1"), *codec)
    data = dx.open_dataset(put(root))
    relay.fetched.clear()
    assert_same(data.read("17", CAMERA), dx.open_dataset(root).read("17", CAMERA))
    assert sum(relay.fetched) < 4 * video.stat().st_size / 40


def test_opening_many_episodes_fetches_few_of_their_files(put, relay, tmp_path):
    data = dx.open_dataset(put(write_many(tmp_path / "set", [5] * 260, 2)))
    assert len(data) == 260 and len(relay.fetched) < 50
    assert_same(data.read("3", "action"), signal(3, 5, "action"))


def test_a_cut_download_is_tried_again_or_is_an_error_and_is_never_kept(put, relay, tmp_path):
    local = dx.open_dataset(noisy_demos(tmp_path / "demo.hdf5", 3))
    data = dx.open_dataset(url := put(local.path))
    relay.cuts = 1
    assert_same(data.read("demo_0", "obs.image"), local.read("demo_0", "obs.image"))
    relay.cuts = 1000
    with pytest.raises(dx.FetchError, match="demo.hdf5"):
        data.read("demo_1", "obs.image")
    with pytest.raises(dx.FetchError):  # It must not pass for damage.
        dx.audit_dataset(url)
    relay.cuts = 0
    assert_same(everything(data), everything(local))


def test_a_failed_fetch_at_opening_leaves_no_file_out(put, relay, tmp_path):
    url = put(write_lerobot(tmp_path / "set", [3, 4], 2))
    relay.cuts = 1000
    with pytest.raises(dx.FetchError):
        dx.open_dataset(url)


def test_a_file_that_changes_or_goes_is_an_error_and_never_mixed_data(client, put, tmp_path):
    data = dx.open_dataset(url := put(path := noisy_demos(tmp_path / "demo.hdf5", 3)))
    before, key = data.read("demo_0", "obs.image"), url.removeprefix("s3://robots/")
    with h5py.File(path, "r+") as file:
        for demo in file["data"].values():
            demo["obs/image"][:] = np.full(demo["obs/image"].shape, 7, "u1")  # h5py spreads a scalar slowly.
    upload(client, path, key)
    with pytest.raises(dx.DatasetChangedError, match="was changed or replaced"):
        data.read("demo_1", "obs.image")
    assert_same(data.read("demo_0", "obs.image"), before)
    assert (dx.open_dataset(url).read("demo_0", "obs.image") == 7).all()
    client.delete_object(Bucket="robots", Key=key)
    with pytest.raises(dx.DatasetChangedError, match="was deleted or moved"):
        data.read("demo_2", "obs.image")
    with pytest.raises(FileNotFoundError, match="s3://robots/"):
        dx.open_dataset(url)


def test_what_was_fetched_opens_with_the_server_stopped(put, relay, tmp_path):
    url = put(noisy_demos(tmp_path / "demo.hdf5", 3))
    seen = dx.open_dataset(url).read("demo_0", "obs.image")
    relay.stop()
    with pytest.warns(UserWarning, match="opened as it was last seen"):
        data = dx.open_dataset(url)
    assert_same(data.read("demo_0", "obs.image"), seen)
    with pytest.raises(dx.FetchError, match="Check the connection"):
        data.read("demo_2", "obs.image")
    with pytest.raises(dx.FetchError):
        dx.open_dataset(f"{url}.other")


def test_the_cache_keeps_to_its_limit_and_survives_damage(put, tmp_path, cache_folder, monkeypatch):
    monkeypatch.setenv("DYNEXPLORE_CACHE_GB", "0.003")
    local = dx.open_dataset(noisy_demos(tmp_path / "demo.hdf5"))
    data = dx.open_dataset(put(local.path))
    assert_same(everything(data), everything(local))
    kept = list((cache_folder / "fetched").iterdir())
    assert 0 < sum(512 * path.stat().st_blocks for path in kept) < 3.2e6
    for path in kept:
        path.write_bytes(path.read_bytes()[:5000] + bytes(3000) + path.read_bytes()[8000:-100])
    assert_same(
        everything(dx.open_dataset(str(data.path)).select(local.ids[-5:])),
        everything(local.select(local.ids[-5:])),
    )
    monkeypatch.setenv("DYNEXPLORE_CACHE_GB", "lots")
    with pytest.raises(ValueError, match="DYNEXPLORE_CACHE_GB must be a positive number"):
        dx.open_dataset(str(data.path))


def test_what_cannot_be_cleared_from_the_cache_fails_no_read(put, tmp_path, cache_folder, monkeypatch):
    monkeypatch.setenv("DYNEXPLORE_CACHE_GB", "0.003")
    (cache_folder / "fetched/a folder of the user's").mkdir(parents=True)
    local = dx.open_dataset(noisy_demos(tmp_path / "demo.hdf5"))
    assert_same(everything(dx.open_dataset(put(local.path))), everything(local))


def test_every_command_takes_a_url_writes_locally_and_shows_no_credential(put, relay, tmp_path):
    url, runner = put(HOPPER), CliRunner()
    dx.open_dataset(url).exclude(["seed_0"]).save(tmp_path / "clean.json")
    jobs = [
        ["info", tmp_path / "clean.json"],
        ["verify", url],
        ["convert", tmp_path / "clean.json", tmp_path / "copy"],
        ["merge", url, tmp_path / "merged"],
        ["report", url, "-o", tmp_path / "report.html"],
        ["audit", "--json", url],
    ]
    results = [runner.invoke(main, list(map(str, job))) for job in jobs]
    assert [result.exit_code for result in results] == [0] * 6, [result.output for result in results]
    assert len(dx.open_dataset(tmp_path / "copy")) == 59 and dx.load_manifest(url) == dx.load_manifest(HOPPER)
    assert_same(
        everything(dx.rejected_episode(tmp_path / "merged", "seed_6")),
        everything(dx.rejected_episode(url, "seed_6")),
    )
    assert "Writing stays local" in runner.invoke(main, ["convert", str(HOPPER), url]).output
    relay.refuses = True
    with pytest.raises(dx.FetchError, match="Check the name and your credentials") as caught:
        dx.open_dataset(url)
    written = [
        path.read_bytes().decode("latin-1")
        for path in tmp_path.parent.rglob("*")
        if path.suffix in (".json", ".html")
        and path.is_file()
        and (path.is_relative_to(tmp_path) or path.parent.name == "fetched")
    ]
    texts = [*written, *(result.output for result in results), *traceback.format_exception(caught.value)]
    assert not any(secret in text for text in texts for secret in (KEY, SECRET))


def test_a_path_in_a_dataset_leads_to_no_other_prefix_or_host(client, put, relay, tmp_path):
    upload(client, write_robomimic(tmp_path / "private.hdf5", [3]), "private.hdf5")
    for number, target in enumerate(
        ["../private.hdf5", "/private.hdf5", "%2e%2e/private.hdf5", "s3://robots/private.hdf5"]
    ):
        with h5py.File(path := write_robomimic(tmp_path / f"{number}.hdf5", [3]), "r+") as file:
            file["data/demo_0/theirs"] = h5py.ExternalLink(target, "data/demo_0/actions")
        assert "leads outside" in str(dx.open_dataset(put(path)).problems)
    edit_info(
        root := write_lerobot(tmp_path / "set", [3]), lambda info: info.update(video_path="../private.hdf5")
    )
    with pytest.raises(dx.DatasetError, match="outside"):
        dx.open_dataset(put(root))
    dx.open_dataset(write_store(tmp_path / "store", [3])).save(path := tmp_path / "clean.json")
    for dataset, opened in (
        ("../private.hdf5", lambda: put(path)),
        (f"{relay.url}/robots/private.hdf5", lambda: path),
    ):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"dataset": dataset}))
        with pytest.raises(dx.DatasetError, match="leads outside|is not opened"):
            dx.open_dataset(opened())


def test_a_signed_address_works_and_its_signature_is_never_shown(tmp_path):
    content = noisy_demos(tmp_path / "demo.hdf5", 2).read_bytes()

    class Signed(Handler):
        def do_GET(self):
            if self.path == f"/demo.hdf5?signature={SECRET}":
                return self.answer_with_file(content, "one")
            return self.answer(404, b"")

        do_HEAD = do_GET

    with serving(Signed) as server:
        data = dx.open_dataset(f"{server.url}/demo.hdf5?signature={SECRET}")
        assert (
            data.read("demo_0", "actions").shape == (100, 2) and str(data.path) == f"{server.url}/demo.hdf5"
        )
    with pytest.raises(dx.FetchError) as caught:
        data.read("demo_1", "obs.image")
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + repr(data.path)


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_asked_again_unless_it_wants_a_long_wait(status, tmp_path):
    content, waits = noisy_demos(tmp_path / "demo.hdf5", 1).read_bytes(), ["1"] * 2

    class Busy(Handler):
        def do_GET(self):
            if waits:
                return self.answer(status, b"", {"Retry-After": waits.pop()})
            return self.answer_with_file(content, "one")

        do_HEAD = do_GET

    with serving(Busy) as server:
        assert dx.open_dataset(f"{server.url}/demo.hdf5").read("demo_0", "actions").shape == (100, 2)
        waits += ["3600"] * 9
        with pytest.raises(dx.FetchError, match=f"failed with {status} .* Try again in 3,600 s"):
            dx.open_dataset(f"{server.url}/other.hdf5")
