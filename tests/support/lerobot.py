"""LeRobot datasets built from the format's description, with real Parquet and real video."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

FPS, CAMERA = 10, "observation.images.top"


def picture(episode, step):
    """Moving bars, so that a neighbouring frame differs by more than any codec's error."""
    y, x = np.mgrid[:64, :96]
    return np.dstack(
        [(x + 5 * step) % 64 * 4, (y + 20 * episode) % 64 * 4, np.full_like(x, 9 * step % 256)]
    ).astype(np.uint8)


def uneven_in_episode_1(episode, step):
    """Lists of 2, but for one of 1 and one of 3, so that the file's counts hide the fault."""
    return [float(episode)] * (2 + (episode == 1) * ((step == 3) - (step == 2)))


def on_a_thread(write, *args):
    """As root, the AV1 encoder makes its caller a real-time thread for good, and all that it starts later."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(write, *args).result()


def write_video(path, frames, codec="libx264", options=None, rate=FPS):
    on_a_thread(_write_video, path, frames, codec, options, rate)


def _write_video(path, frames, codec, options, rate):
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = list(frames)
    height, width, _ = frames[0].shape
    with av.open(path, "w") as container:
        stream = container.add_stream(
            codec, rate, options or {"g": "12", "bf": "3"}, width=width, height=height, pix_fmt="yuv420p"
        )
        for frame in [*(av.VideoFrame.from_ndarray(frame, "rgb24") for frame in frames), None]:
            container.mux(stream.encode(frame))


def decode_in_order(path):
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def png(frame):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "png")
    return buffer.getvalue()


def edit_info(root, change):
    info = json.loads((root / "meta/info.json").read_text())
    change(info)
    (root / "meta/info.json").write_text(json.dumps(info))


def write_lerobot(root, lengths, version=3, *, columns=None, video=(), **info):
    """Version 3 puts all episodes in one data file and one video; version 2 gives each its own."""
    features = {
        **{name: {"dtype": "int64", "shape": [1]} for name in ("episode_index", "frame_index", "task_index")},
        "timestamp": {"dtype": "float32", "shape": [1]},
        "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["pan", "lift"]}},
        CAMERA: {"dtype": "video", "shape": [3, 64, 96]},
        "wrist": {"dtype": "image", "shape": [64, 96, 3]},
    }
    templates = {
        2: (
            "chunk-{episode_chunk:03d}/episode_{episode_index:06d}",
            "chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}",
        ),
        3: (
            "chunk-{chunk_index:03d}/file-{file_index:03d}",
            "{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}",
        ),
    }[version]
    paths = {"data_path": f"data/{templates[0]}.parquet", "video_path": f"videos/{templates[1]}.mp4"}
    (root / "meta").mkdir(parents=True)
    (root / "meta/info.json").write_text(
        json.dumps({"fps": FPS, "chunks_size": 2, "features": features, **paths, **info}, indent=1)
    )
    starts = np.cumsum([0, *lengths]).tolist()
    listed = [{"episode_index": n, "length": length} for n, length in enumerate(lengths)]
    for group in (
        [[n] for n in range(len(lengths))] if version == 2 else [range(len(lengths))] * bool(lengths)
    ):
        places = [(n, step) for n in group for step in range(lengths[n])]
        table = {
            "episode_index": [n for n, _ in places],
            "frame_index": [step for _, step in places],
            "timestamp": np.array([step / FPS for _, step in places], "f4"),
            "task_index": [n % 2 for n, _ in places],
            "action": pa.array([[100 * n + step, -step] for n, step in places], pa.list_(pa.float32(), 2)),
            "wrist": [{"bytes": png(picture(*place)), "path": "frame.png"} for place in places],
            **{name: [make(*place) for place in places] for name, make in (columns or {}).items()},
        }
        names = {
            "episode_chunk": group[0] // 2,
            "episode_index": group[0],
            "chunk_index": 0,
            "file_index": 0,
            "video_key": CAMERA,
        }
        data = root / paths["data_path"].format(**names)
        data.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(table), data, row_group_size=7)
        write_video(root / paths["video_path"].format(**names), [picture(*place) for place in places], *video)
    tasks = [{"task_index": 0, "task": "lift"}, {"task_index": 1, "task": "plaçe"}]
    if version == 2:
        for name, lines in (("episodes", listed), ("tasks", tasks)):
            (root / f"meta/{name}.jsonl").write_text(
                "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines), "utf-8"
            )
    else:
        for entry, start in zip(listed, starts, strict=False):
            entry |= {
                f"videos/{CAMERA}/{k}": v
                for k, v in {"chunk_index": 0, "file_index": 0, "from_timestamp": start / FPS}.items()
            }
        (root / "meta/episodes/chunk-000").mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(listed), root / "meta/episodes/chunk-000/file-000.parquet")
        pq.write_table(
            pa.Table.from_pylist(tasks).rename_columns(["task_index", "__index_level_0__"]),
            root / "meta/tasks.parquet",
        )
    return root
