"""LeRobot datasets of many episodes, with the columns, ``meta`` and row groups that LeRobot's writer gives them."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.lerobot import FPS, picture, write_video

WIDTH, EPISODES_PER_FILE = 14, 2500
TASKS = ["lift", "place", "push"]
PATHS = {
    2: {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    },
    3: {"data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"},
}


def signal(episode, steps, name):
    return np.random.default_rng([episode, len(name)]).standard_normal((steps, WIDTH), "f4")


def episode_table(episode, steps, first_row=0):
    frames = np.arange(steps)
    signals = {
        name: pa.FixedSizeListArray.from_arrays(signal(episode, steps, name).reshape(-1), WIDTH)
        for name in ("observation.state", "action")
    }
    indices = {
        "timestamp": (frames / FPS).astype("f4"),
        "frame_index": frames,
        "episode_index": np.full(steps, episode),
        "index": first_row + frames,
        "task_index": np.full(steps, episode % len(TASKS)),
    }
    return pa.table(signals | indices)


def write_many(root, lengths, version, cameras=()):
    """Only version 2 can have ``cameras``. All of their videos are copies of one."""
    (root / "meta").mkdir(parents=True)
    starts = np.cumsum([0, *lengths]).tolist()
    features = {
        **{name: {"dtype": "float32", "shape": [WIDTH]} for name in ("observation.state", "action")},
        "timestamp": {"dtype": "float32", "shape": [1]},
        **{f"{name}index": {"dtype": "int64", "shape": [1]} for name in ("frame_", "episode_", "", "task_")},
        **{name: {"dtype": "video", "shape": [64, 96, 3]} for name in cameras},
    }
    totals = {"total_episodes": len(lengths), "total_frames": starts[-1]}
    info = {"fps": FPS, "chunks_size": 1000, "splits": {"train": f"0:{len(lengths)}"}, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info | totals | PATHS[version]))
    listed = [
        {"episode_index": n, "tasks": [TASKS[n % len(TASKS)]], "length": steps}
        for n, steps in enumerate(lengths)
    ]
    if version == 2:
        _write_v2(root, listed, starts, cameras)
    else:
        _write_v3(root, listed, starts)
    return root


def _file(root, template, **names):
    path = root / template.format(**names)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_v2(root, listed, starts, cameras):
    video = root / "video.mp4"
    if cameras:
        write_video(video, [picture(0, step) for step in range(max(np.diff(starts)))])
    for n, entry in enumerate(listed):
        names = {"episode_chunk": n // 1000, "episode_index": n}
        pq.write_table(
            episode_table(n, entry["length"], starts[n]), _file(root, PATHS[2]["data_path"], **names)
        )
        for key in cameras:
            shutil.copyfile(video, _file(root, PATHS[2]["video_path"], video_key=key, **names))
    video.unlink(missing_ok=True)
    tasks = [{"task_index": n, "task": task} for n, task in enumerate(TASKS)]
    for name, lines in (("episodes", listed), ("tasks", tasks)):
        (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def _write_v3(root, listed, starts):
    for file, first in enumerate(range(0, len(listed), EPISODES_PER_FILE)):
        path = _file(root, PATHS[3]["data_path"], chunk_index=0, file_index=file)
        with pq.ParquetWriter(path, episode_table(0, 1).schema) as writer:
            for n, entry in enumerate(listed[first : first + EPISODES_PER_FILE], first):
                writer.write_table(episode_table(n, entry["length"], starts[n]))
                entry |= {"data/chunk_index": 0, "data/file_index": file}
                entry |= {"dataset_from_index": starts[n], "dataset_to_index": starts[n + 1]}
    pq.write_table(pa.Table.from_pylist(listed), _file(root, "meta/episodes/chunk-000/file-000.parquet"))
    tasks = pa.table({"task_index": range(len(TASKS)), "__index_level_0__": TASKS})
    pq.write_table(tasks, root / "meta/tasks.parquet")
