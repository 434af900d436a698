"""Messages and bags laid out as other people's drivers and recorders write them."""

import dataclasses

import numpy as np
from rosbags import rosbag1, rosbag2

from terrain_recon.messages import ros_types
from terrain_recon.messages.encode import encode, make_header
from terrain_recon.messages.ros_types import new
from terrain_recon.messages.types import SECOND, Cloud, FrameLinks, PoseReading

START = 1_700_000_000 * SECOND
UNTURNED = np.array([0.0, 0.0, 0.0, 1.0])
SENSOR_HEIGHT = 1.5
_DATATYPES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}


def cloud_message(fields, point_step, height=1, row_padding=0, order="<", stamp=START, **changes):
    """`fields` maps a name to its type, offset and values. `changes` overrides the message's own fields."""
    formats, offsets, columns = zip(*fields.values(), strict=True)
    layout = {"names": list(fields), "formats": [order + kind for kind in formats], "offsets": offsets}
    table = np.zeros(len(columns[0]), np.dtype(layout | {"itemsize": point_step}))
    for name, values in zip(fields, columns, strict=True):
        table[name] = values
    rows = np.pad(table.view(np.uint8).reshape(height, -1), ((0, 0), (0, row_padding)), constant_values=0xAB)
    described = [new("sensor_msgs/msg/PointField", n, at, _DATATYPES[kind], 1) for n, (kind, at, _) in fields.items()]
    body = (height, len(table) // height, described, order == ">", point_step, rows.shape[1], rows.reshape(-1), False)
    message = new(ros_types.POINT_CLOUD, make_header(stamp, "lidar"), *body)
    vars(message).update(changes)
    return ros_types.serialize("/points", message, stamp)


def xyz(points, kind="f4", offsets=(0, 4, 8)):
    return {axis: (kind, offset, values) for axis, offset, values in zip("xyz", offsets, points.T, strict=True)}


def image_message(pixels, encoding, padding=0, **changes):
    rows = np.pad(np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1), ((0, 0), (0, padding)))
    body = (*pixels.shape[:2], encoding, int(pixels.dtype.byteorder == ">"), rows.shape[1], rows.reshape(-1))
    message = new(ros_types.IMAGE, make_header(START, "camera"), *body)
    vars(message).update(changes)
    return ros_types.serialize("/image", message, START)


def compressed_message(data, form):
    body = make_header(START, "camera"), form, np.frombuffer(bytes(data), np.uint8)
    return ros_types.serialize("/image/compressed", new(ros_types.COMPRESSED_IMAGE, *body), START)


def ground_points(seed=0, count=3000):
    """Level ground at z = 0, as the lidar of `short_drive` sees it."""
    random = np.random.default_rng(seed)
    angle, reach = random.uniform(-np.pi, np.pi, count), random.uniform(2, 4, count)
    return np.c_[reach * np.cos(angle), reach * np.sin(angle), np.full(count, -SENSOR_HEIGHT)].astype(np.float32)


def short_drive(frames=30, sensor_clock=0, make_cloud=None):
    """/tf_static once, then /odom and /points at 10 Hz, along +x at 1 m/s."""
    mount = PoseReading(START, "base_link", "lidar", np.array([0, 0, SENSOR_HEIGHT]), UNTURNED)
    messages = [encode("/tf_static", FrameLinks((mount,), True))]
    for frame in range(frames):
        stamp = START + frame * SECOND // 10
        messages.append(
            encode("/odom", PoseReading(stamp, "odom", "base_link", np.array([frame / 10, 0, 0]), UNTURNED))
        )
        points = ground_points(frame)
        cloud = (
            make_cloud(points, stamp) if make_cloud else encode("/points", Cloud(stamp + sensor_clock, "lidar", points))
        )
        messages.append(dataclasses.replace(cloud, received=stamp))
    return messages


def write_ros2(folder, messages, storage="MCAP", compression="NONE"):
    """Returns the one storage file."""
    writer = rosbag2.Writer(folder, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connections = {}
        for raw in messages:
            if raw.topic not in connections:
                known = raw.type in ros_types.READABLE_TYPES
                definition = {"typestore": ros_types.typestore()} if known else {"msgdef": "", "rihs01": "RIHS01_0"}
                connections[raw.topic] = writer.add_connection(raw.topic, raw.type, **definition)
            writer.write(connections[raw.topic], raw.received, raw.data)
    return next(path for path in folder.iterdir() if path.name != "metadata.yaml")


def write_ros1(path, messages, compression=None):
    writer = rosbag1.Writer(path)
    writer.chunk_threshold = 200_000
    if compression:
        writer.set_compression(writer.CompressionFormat[compression])
    with writer:
        connections = {}
        for raw in messages:
            if raw.topic not in connections:
                connections[raw.topic] = writer.add_connection(raw.topic, raw.type, msgdef="-", md5sum="0" * 32)
            writer.write(connections[raw.topic], raw.received, ros_types.typestore().cdr_to_ros1(raw.data, raw.type))
    return path
