"""Situations that lose or misread data unless the store takes care."""

import itertools
import os
import shutil
import subprocess
import sys

import h5py
import pytest

import dynexplore as dx
from tests.support.data import assert_same, contents, counting, python, run_python, write_store


def assert_whole(root, episodes, length=3):
    dx.load_manifest(root, verify=True)
    data = dx.open_dataset(root)
    assert data.ids == tuple(f"e{episode}" for episode in episodes)
    for episode in episodes:
        assert_same(data.read(f"e{episode}", "q"), counting(episode, length)[0]["q"])


@pytest.mark.parametrize("resume", [False, True])
def test_a_second_writer_is_refused_and_the_first_goes_on(tmp_path, resume):
    with dx.DynamicsShardWriter(tmp_path, {}) as first:
        first.add_trajectory("e0", *counting(0, 3))
        with pytest.raises(dx.StoreLockedError, match="another writer"):
            dx.DynamicsShardWriter(tmp_path, {}, resume=resume)
        first.add_trajectory("e1", *counting(1, 3))
    assert_whole(tmp_path, [0, 1])


def test_the_lock_ends_with_its_process_even_if_a_forked_child_lives_on(tmp_path):
    source = """
        import os, sys, dynexplore as dx
        writer = dx.DynamicsShardWriter(sys.argv[1], {})
        if os.fork() == 0:
            print("forked", flush=True)
        sys.stdin.read()
    """
    with python(source, tmp_path, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "forked\n"
        with pytest.raises(dx.StoreLockedError):
            dx.DynamicsShardWriter(tmp_path, {}, resume=True)
        process.kill()
        process.wait()
        assert_whole(write_store(tmp_path, [3], resume=True), [0])


def test_a_dropped_writer_commits_and_unlocks(tmp_path):
    dx.DynamicsShardWriter(tmp_path, {}).add_trajectory("e0", *counting(0, 3))
    assert_whole(write_store(tmp_path, [3], first=1, resume=True), [0, 1])


def test_a_script_that_forgets_to_close_commits(tmp_path):
    run_python(
        """
        import sys, dynexplore as dx
        writer = dx.DynamicsShardWriter(sys.argv[1], {})
        writer.add_trajectory("a", {}, {"u": [1.0]})
        """,
        tmp_path,
    )
    assert dx.open_dataset(tmp_path).ids == ("a",)


def test_a_writer_whose_folder_was_replaced_leaves_the_new_store_alone(tmp_path):
    old = dx.DynamicsShardWriter(tmp_path / "s", {})
    old.add_trajectory("old", *counting(9, 3))
    shutil.rmtree(tmp_path / "s")
    write_store(tmp_path / "s", [3])
    with pytest.raises(dx.DatasetChangedError, match="deleted or replaced"):
        old.close()
    assert_whole(tmp_path / "s", [0])


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_in_the_block_commits_what_was_added(tmp_path, error):
    with pytest.raises(error), dx.DynamicsShardWriter(tmp_path, {}) as writer:  # noqa: PT012
        writer.add_trajectory("e0", *counting(0, 3))
        raise error
    assert_whole(tmp_path, [0])


def test_progress_that_is_not_json_does_not_cost_the_trajectories(tmp_path):
    writer = dx.DynamicsShardWriter(tmp_path, {})
    writer.add_trajectory("e0", *counting(0, 3))
    writer.manifest["generation_progress"] = {"best": float("nan")}
    with pytest.raises(ValueError, match=r"generation_progress\['best'\]"):
        writer.close()
    assert_whole(tmp_path, [0])


# An interrupt on the last line of a `with` block skips its exit, and leaves that file to the garbage collector.
@pytest.mark.filterwarnings("ignore:unclosed file:ResourceWarning")
def test_ctrl_c_at_any_line_of_the_commit_protocol_loses_and_repeats_nothing(tmp_path):
    watched = ("store/journal.py", "store/writer.py", "io/files.py")

    def interrupt_at(line):
        lines = itertools.count()

        def trace(frame, event, _):
            # A real signal waits while HDF5 writes, so it cannot arrive in `write_at`.
            if not frame.f_code.co_filename.endswith(watched) or frame.f_code.co_name == "write_at":
                return None
            if event == "line" and next(lines) == line:
                raise KeyboardInterrupt
            return trace

        return trace

    for line in itertools.count():
        root, interrupted = tmp_path / str(line), False
        with dx.DynamicsShardWriter(root, {}, 2) as writer:
            writer.add_trajectory("e0", *counting(0, 3))
            try:
                sys.settrace(interrupt_at(line))
                writer.add_trajectory("e1", *counting(1, 3))
            except KeyboardInterrupt:
                interrupted = True
            finally:
                sys.settrace(None)
            writer.add_trajectory("e2", *counting(2, 3))
        assert_whole(root, [0, 1, 2] if "e1" in writer.committed_ids or not interrupted else [0, 2])
        if not interrupted:
            break
    assert line > 50


def test_real_interrupts_at_random_moments_lose_nothing(tmp_path):
    source = """
        import random, signal, sys, dynexplore as dx
        from tests.support.data import counting
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        added = []
        with dx.DynamicsShardWriter(sys.argv[1], {}, 3) as writer:
            for episode in range(300):
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                    writer.add_trajectory(f"e{episode}", *counting(episode, 3))
                    added.append(episode)
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    pass
        print(*added)
    """
    added = set(map(int, run_python(source, tmp_path).split()))
    stored = [int(id[1:]) for id in dx.open_dataset(tmp_path).ids]
    assert added <= set(stored) and len(added) < 300
    assert_whole(tmp_path, stored)


def test_shards_without_a_manifest_are_not_overwritten(store):
    (store / "manifest.json").unlink()
    before = contents(store)
    with pytest.raises(FileExistsError, match="shard-000000.h5.* but no manifest.json"):
        dx.DynamicsShardWriter(store, {})
    assert contents(store) == before


@pytest.mark.parametrize("limit", [100, 1500, 2500, 4000])
def test_a_write_that_fails_midway_lists_no_half_trajectory_and_can_be_resumed(tmp_path, limit):
    write_store(tmp_path, [90])
    source = """
        import resource, sys, dynexplore as dx
        from tests.support.data import counting
        writer = dx.DynamicsShardWriter(sys.argv[1], {}, resume=True)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]), -1))
        try:
            with writer:
                for episode in range(1, 9):
                    writer.add_trajectory(f"e{episode}", *counting(episode, 90))
        except OSError:
            print(len(writer.committed_ids))
    """
    committed = int(run_python(source, tmp_path, limit))
    assert_whole(tmp_path, range(committed), 90)
    assert_whole(write_store(tmp_path, [90], first=committed, resume=True), range(committed + 1), 90)


def test_a_large_shard_that_fails_midway_does_not_crash_hdf5(tmp_path):
    source = """
        import resource, sys, numpy, dynexplore as dx
        with dx.DynamicsShardWriter(sys.argv[1], {}) as writer:
            writer.add_trajectory("a", {}, {"u": numpy.arange(8_000_000)})
            resource.setrlimit(resource.RLIMIT_FSIZE, (40_000_000, -1))
            try:
                writer.commit()
            except OSError:
                print("refused")
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    """
    assert run_python(source, tmp_path) == "refused"
    assert (dx.open_dataset(tmp_path).read("a", "u") == range(8_000_000)).all()


@pytest.mark.parametrize("call", ["commit", "close"])
def test_a_commit_that_failed_for_lack_of_room_can_be_retried(tmp_path, call):
    source = """
        import resource, sys, dynexplore as dx
        from tests.support.data import counting
        with dx.DynamicsShardWriter(sys.argv[1], {}) as writer:
            writer.add_trajectory("e0", *counting(0, 3))
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, -1))
            try:
                getattr(writer, sys.argv[2])()
            except OSError:
                print("refused")
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    """
    assert run_python(source, tmp_path, call) == "refused"
    assert_whole(tmp_path, [0])


def test_a_failed_close_does_not_overwrite_a_writer_that_came_after(tmp_path, monkeypatch):
    writer = dx.DynamicsShardWriter(tmp_path, {})
    writer.add_trajectory("late", *counting(9, 3))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: os.close(-1))
        with pytest.raises(OSError, match=r"Not committed: 1 trajectory \(late\). Call close"):
            writer.close()
    write_store(tmp_path, [3], resume=True)
    with pytest.raises(dx.DatasetChangedError, match="changed since"):
        writer.close()
    assert_whole(tmp_path, [0])


def rewrite_folder(root, compression):
    shutil.rmtree(root)
    write_store(root, [2000, 2000], first=5, compression=compression)


def replace_shard(root, compression):
    other = write_store(root.parent / "other", [2000, 2000], first=5, compression=compression)
    shutil.copy2(other / "shard-000000.h5", root)


@pytest.mark.parametrize("read_before", [False, True])
@pytest.mark.parametrize("compression", [None, "lzf"])
@pytest.mark.parametrize(
    "disturb",
    [
        rewrite_folder,
        replace_shard,
        lambda root, _: os.truncate(root / "shard-000000.h5", 100),
        lambda root, _: shutil.rmtree(root),
    ],
    ids=["rewritten", "replaced", "truncated", "deleted"],
)
def test_files_that_change_between_reads_give_an_error_that_says_so(
    tmp_path, disturb, compression, read_before
):
    root = write_store(tmp_path / "store", [2000, 2000], compression=compression)
    windows = dx.DynamicsWindowDataset(root, "train", 2, cache=None)
    earlier = windows[-1] if read_before else None
    disturb(root, compression)
    for read in (lambda: windows[-1], lambda: windows.data.read("e1", "q")) * 2:
        with pytest.raises(
            dx.DatasetChangedError, match="shard-000000.h5 was .* after the dataset was opened"
        ):
            read()
    assert earlier is None or earlier["states"]["q"][-1, 0] == 2100


def test_a_reader_keeps_its_snapshot_through_appends_and_harmless_copies(store):
    windows = dx.DynamicsWindowDataset(store, "train", 2)
    before = windows.get_batch(range(len(windows)))
    write_store(store, [4], first=5, resume=True)
    shutil.copyfile(store / "shard-000000.h5", store / "copy")
    os.truncate(store / "shard-000000.h5", 0)
    (store / "copy").replace(store / "shard-000000.h5")
    assert_same(windows.get_batch(range(len(windows))), before)


@pytest.mark.parametrize("locking", [None, False])
def test_the_users_own_h5py_handle_and_ours_do_not_meet(tmp_path, locking):
    root = write_store(tmp_path, [3], compression="lzf")
    windows = dx.DynamicsWindowDataset(root, "train", 3)
    windows[0]
    with h5py.File(root / "shard-000000.h5", "r", locking=locking) as file:
        assert_same(windows[0]["states"]["q"], file["0/states/q"][()])
