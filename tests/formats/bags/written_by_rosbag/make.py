"""Write the bags of this folder with ROS's own writer, from Debian's python3-rosbag and python3-sensor-msgs."""

import shutil
from pathlib import Path

import rosbag
from genpy import Time
from sensor_msgs.msg import Image, JointState

HERE = Path(__file__).parent

for compression in ("none", "lz4"):
    with rosbag.Bag(str(path := HERE / f"{compression}.bag"), "w", compression, chunk_threshold=1500) as bag:
        for n in range(20):
            names = ["pan", "lift"] if n % 3 else ["lift", "pan"]
            joints = JointState(name=names, position=[n if name == "pan" else -n for name in names])
            picture = Image(height=2, width=2, step=6, encoding="bgr8", data=bytes([n, 0, 255] * 4))
            for topic, message in (("/joints", joints), ("/camera", picture)):
                message.header.stamp = Time(100, n * 10**8)
                bag.write(topic, message, Time(100, n * 10**8 + 10**6))
            if n == 16 and compression == "none":
                bag._file.flush()
                shutil.copy(path, HERE / "killed.bag.active")  # What a recorder leaves that dies now.
