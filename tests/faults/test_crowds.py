"""Other processes, many shards and long sessions."""

import gc
import os
import random
import subprocess

import psutil

import dynexplore as dx
from tests.faults.jobs import episodes_in
from tests.support.data import HOPPER, edit_manifest, python, repeats, run_python, write_store
from tests.support.page import open_widgets


def test_reading_while_another_process_appends(tmp_path):
    write_store(tmp_path, [6])
    source = """
        import itertools, sys, time, dynexplore as dx
        from tests.support.data import counting
        with dx.DynamicsShardWriter(sys.argv[1], {}, 1, resume=True) as writer:
            for number in itertools.count(1):
                writer.add_trajectory(f"e{number}", *counting(number % 300, 6), split="train")
    """
    first, sizes = dx.DynamicsWindowDataset(tmp_path, "train", 6), []
    with python(source, tmp_path) as writer:
        try:
            while len(set(sizes)) < repeats(6, 12):
                assert writer.poll() is None
                windows = dx.DynamicsWindowDataset(tmp_path, "train", 6)
                found = windows.get_batch(range(len(windows)))["transitions"]["gear"][:, 0].tolist()
                assert found == [number % 300 * 100 for number in range(len(windows))]
                assert len(first) == 1 and first[0]["transitions"]["gear"].tolist() == list(range(6))
                sizes.append(len(windows))
        finally:
            writer.kill()
    assert sizes == sorted(sizes)


def test_two_writers_race_and_every_trajectory_that_either_added_is_there(tmp_path):
    write_store(tmp_path, [6])
    source = """
        import sys, dynexplore as dx
        from tests.support.data import counting
        dx.DynamicsShardWriter
        print("ready", flush=True)
        sys.stdin.readline()
        added = refused = 0
        while added < int(sys.argv[2]):
            try:
                with dx.DynamicsShardWriter(sys.argv[1], {}, resume=True) as writer:
                    number = len(writer.committed_ids)
                    writer.add_trajectory(f"e{number}", *counting(number, 6))
                added += 1
            except dx.StoreLockedError:
                refused += 1
        print(refused)
    """
    each = repeats(25, 150)
    with (
        python(source, tmp_path, each, stdin=subprocess.PIPE) as one,
        python(source, tmp_path, each, stdin=subprocess.PIPE) as two,
    ):
        assert one.stdout.readline() == two.stdout.readline() == "ready\n"
        one.stdin.close()
        two.stdin.close()
        refused = int(one.stdout.read()) + int(two.stdout.read())
    print(f"{2 * each} appends, {refused} refusals")
    assert refused and episodes_in(tmp_path) == list(range(2 * each + 1))


def test_5000_shards_are_read_under_a_limit_of_256_open_files(tmp_path):
    write_store(tmp_path, [3], per_shard=1)
    write_store(tmp_path, [3], first=1, resume=True, compression="lzf")

    def multiply(manifest):
        for number in range(2, 5000):
            shard = manifest["shards"][number % 50 == 1]
            os.link(tmp_path / shard["file"], tmp_path / f"shard-{number:06d}.h5")
            entry = {**shard["trajectories"][0], "id": f"e{number}"}
            manifest["shards"].append({**shard, "file": f"shard-{number:06d}.h5", "trajectories": [entry]})

    edit_manifest(tmp_path, multiply)
    source = """
        import resource, sys, dynexplore as dx
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        batch = dx.DynamicsWindowDataset(sys.argv[1], "train", 3, verify=True).get_batch(range(5000))
        print(batch["transitions"]["gear"][:, 2].tolist() == [2 + 100 * (n % 50 == 1) for n in range(5000)])
    """
    assert run_python(source, tmp_path) == "True"


def test_widgets_files_and_memory_level_off_in_a_long_session():
    explorer, chance, process = dx.explore(HOPPER), random.Random(0), psutil.Process()
    tabs = {title: explorer.open_tab(title) for title in explorer.titles}
    ids, episode = explorer.selection.ids, tabs["Rejections"].episode
    actions = [
        lambda: setattr(explorer, "trajectory", chance.choice(ids)),
        lambda: explorer.open_tab(chance.choice(explorer.titles)),
        lambda: setattr(tabs["Trajectories"].browser.shortest, "value", chance.randrange(60)),
        lambda: setattr(tabs["Windows"].history_length, "value", chance.randrange(1, 40)),
        lambda: setattr(tabs["Masks"].controls.prediction_horizon, "value", chance.randrange(1, 40)),
        lambda: setattr(episode, "value", chance.choice(episode.options)[1]),
        tabs["Masks"].batch.draw.click,
        *[lambda: setattr(explorer, "step", chance.randrange(100))] * 5,
    ]
    marks = []
    for _ in range(4):
        for _ in range(repeats(40, 500)):
            chance.choice(actions)()
        gc.collect()
        marks.append((open_widgets(), process.num_fds(), process.memory_info().rss / 1e6))
    print("widgets, files and MB after each quarter:", marks)
    explorer.close()
    assert not explorer.errors and marks[-1][:2] == marks[0][:2] and marks[-1][2] < marks[1][2] + 60
