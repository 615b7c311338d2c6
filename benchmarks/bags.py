"""MCAP files and ROS bags.

Each recording has a leader and a follower of 7 joints at 100 Hz, and its cameras send JPEGs of 640 × 480 at 30 Hz. The
large one is 5 GB of MCAP with three cameras, and is in the page cache. The plain script reads every message with
`rosbags`, and lines them up with NumPy. For LeRobot it hands each step to LeRobot's own writer.
"""

import itertools
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from rosbags.highlevel import AnyReader

import dynexplore as dx
from benchmarks.measure import Row, duration, faster, in_fresh_process, megabytes, seconds, speed, within
from benchmarks.workloads import camera_frames
from dynexplore._base.garbage import collector_paused
from dynexplore.io import files
from tests.support import bags
from tests.support.lerobot import on_a_thread

JOINTS = [f"joint_{n}" for n in range(7)]
NUMBERS = {"observation.state": "/follower/joint_states", "action": "/leader/joint_states"}
CAMERAS = {f"observation.images.{name}": f"/{name}/compressed" for name in ("top", "wrist", "side")}
FPS = 30


def messages(length: float, cameras: int, quality: int = 80) -> list[bags.Message]:
    """``length`` is in seconds. Pictures repeat after more than a chunk, so compression gains nothing by that."""
    found = [
        bags.joints(topic, time, dict.fromkeys(JOINTS, np.sin(n / 50)), velocity=[n % 7] * 7, effort=[n] * 7)
        for topic in NUMBERS.values()
        for n, time in enumerate(bags.ticks(100, length))
    ]
    for number, topic in enumerate(list(CAMERAS.values())[:cameras]):
        jpegs = [
            bags.encoded(frame, "jpeg", quality=quality) for frame in camera_frames(number, 60, 480, 640)
        ]
        for time, jpeg in zip(bags.ticks(FPS, length, 0.001), itertools.cycle(jpegs)):
            values = {"header": {"stamp": bags.stamp(time)}, "format": "jpeg", "data": jpeg}
            found.append(bags.Message(topic, bags.COMPRESSED, time + 10**7, values))
    return found


def plain_steps(path: Path, topics: dict[str, str], keep: Any) -> dict[str, list[Any]]:
    """For each field and step, ``keep`` of the latest message."""
    times, values = ({topic: [] for topic in topics.values()} for _ in range(2))
    with AnyReader([path]) as reader:
        for connection, _, raw in reader.messages([own for own in reader.connections if own.topic in times]):
            message = reader.deserialize(raw, connection.msgtype)
            times[connection.topic].append(message.header.stamp.sec * 10**9 + message.header.stamp.nanosec)
            values[connection.topic].append(keep(message))
    start, end = max(own[0] for own in times.values()), min(own[-1] for own in times.values())
    steps = start + np.rint(np.arange((end - start) * FPS // 10**9 + 1) * (10**9 / FPS)).astype(int)
    return {
        name: [values[topic][n] for n in np.searchsorted(times[topic], steps, "right") - 1]
        for name, topic in topics.items()
    }


def content(message: Any) -> Any:
    return message.position if hasattr(message, "position") else message.data


def opening(folder: Path) -> Iterator[Row]:
    second = sum(len(own.values.get("data", ())) for own in messages(1, 3, quality=95))
    large = messages(5e9 / second, 3, quality=95)
    for compression, name in (("NONE", "uncompressed, as ROS 2 records"), ("ZSTD", "with zstd")):
        options = {"compression": compression, "chunk_size": 768 << 10, "enable_crcs": compression == "ZSTD"}
        path = bags.write_mcap(folder / "large", large, **options)
        job = f"assert len(open_dataset({str(path)!r}, dt=1 / {FPS}).fields_of('picture')) == 3"
        files.sync(path)
        ours = statistics.median(
            [in_fresh_process("from dynexplore import open_dataset", job)["seconds"] for _ in range(3)]
        )
        with collector_paused():  # It would walk the messages that were written.
            theirs = seconds(lambda path=path: plain_steps(path, NUMBERS | CAMERAS, id))
        row = within(f"Opening 5 GB, {name}", ours, 1)
        yield row._replace(peer=f"Plain script: {duration(theirs)}", ratio=speed(ours, theirs))
        path.unlink()


def numbers(folder: Path) -> Iterator[Row]:
    for writer, name, options in (
        (bags.write_ros2, "ROS 2 MCAP", {"storage": "MCAP"}),
        (bags.write_ros2, "ROS 2 SQLite", {}),
        (bags.write_ros1, "ROS 1", {"chunk_size": 768 << 10}),
    ):
        first, root = writer(folder / f"{name} 0", messages(20, 0), **options), folder / name
        root.mkdir()
        copy = shutil.copytree if first.is_dir() else shutil.copy
        paths = [copy(first, root / f"run_{n}{first.suffix}") for n in range(100)]
        found: list[Any] = []

        def ours(root: Path = root, found: list[Any] = found) -> None:
            data = dx.open_dataset(root, dt=1 / FPS, topics=NUMBERS)
            found.append([[data.read(id, name) for name in NUMBERS] for id in data.ids])

        def theirs(paths: list[Path] = paths, found: list[Any] = found) -> None:
            found.append(
                [list(map(np.array, plain_steps(path, NUMBERS, content).values())) for path in paths]
            )

        dx.open_dataset(first)  # Both sides have their imports behind them.
        yield faster(
            f"Numbers of 100 recordings of 20 s, {name}", seconds(ours), "Plain script", seconds(theirs), 3
        )
        assert np.array_equal(*found)


def plain_conversion(paths: list[Path], topics: dict[str, str], root: Path, **options: Any) -> None:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    features = {name: {"dtype": "float64", "shape": (7,), "names": JOINTS} for name in NUMBERS} | {
        name: {"dtype": "video", "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
        for name in topics.keys() - NUMBERS.keys()
    }
    dataset = LeRobotDataset.create("local/bags", FPS, features, root=root, **options)
    for path in paths:
        for row in zip(*plain_steps(path, topics, content).values(), strict=True):
            step = zip(topics, row, strict=True)
            dataset.add_frame(
                {name: own if name in NUMBERS else simplejpeg.decode_jpeg(own) for name, own in step}
                | {"task": ""}
            )
        dataset.save_episode()
    dataset.finalize()


def conversion(folder: Path) -> Iterator[Row]:
    topics = NUMBERS | dict(list(CAMERAS.items())[:2])
    paths = [bags.write_ros2(folder / f"short/run_{n}", messages(5, 2), storage="MCAP") for n in range(2)]

    def ours(source: str, cameras: str) -> dict[str, float]:
        job = f"""
            data = open_dataset({str(folder / source)!r}, dt=1 / {FPS}, topics={topics})
            out = {str(folder / (source + cameras))!r}
            convert(data, out, format="lerobot", cameras={cameras!r}, progress=False)"""
        return in_fresh_process(
            "import av, pyarrow, torch\nfrom dynexplore import convert, open_dataset", job
        )

    def theirs(name: str, **options: Any) -> float:
        return seconds(lambda: on_a_thread(lambda: plain_conversion(paths, topics, folder / name, **options)))

    import lerobot.datasets.lerobot_dataset  # noqa: F401  Its import is not timed.

    av1, h264 = ours("short", "av1"), ours("short", "h264")
    streaming = theirs("streaming", streaming_encoding=True, encoder_queue_maxsize=5 * FPS)
    measure = "Converting 10 s of two cameras to LeRobot"
    yield faster(measure, av1["seconds"], "Plain script, LeRobot's defaults", theirs("defaults"), 2)
    yield faster(measure, av1["seconds"], "Plain script, with streaming", streaming, 2)
    yield faster(
        f'{measure}, `cameras="h264"`', h264["seconds"], "Plain script, with streaming AV1", streaming, 2
    )
    bags.write_ros2(folder / "long/run", messages(40, 2), storage="MCAP")
    row = within(
        "Peak memory of converting one recording of 40 s", ours("long", "h264")["peak"], 500e6, megabytes
    )
    yield row._replace(peer=f"Two of 5 s: {megabytes(h264['peak'])}")


def run(folder: Path) -> Iterator[Row]:
    yield from opening(folder)
    yield from numbers(folder)
    yield from conversion(folder)
