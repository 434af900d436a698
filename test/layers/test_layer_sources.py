"""A layer comes from a field of the clouds, from images, or from single values. The kernels are compiled for each set
of layers, so all tests here have the same two."""

import dataclasses
import struct

import numpy as np
import pytest
from scenes import MAST, START, beams, box, ranges, scan

from terrain_recon import MapBuilder, TerrainError, open_map
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode, make_header
from terrain_recon.messages.inputs import LayerInput, TopicInfo
from terrain_recon.messages.ros_types import new, serialize
from terrain_recon.messages.types import SECOND, Calibration, Cloud, PackedPicture, Picture, PoseReading, RawMessage
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.recordings.topics.selection import select_inputs

CAMERA = (0, 0, 1.0, -np.pi / 2, 0, -np.pi / 2)
PROJECTION = np.array([[80.0, 0, 79.5, 0], [0, 80, 59.5, 0], [0, 0, 1, 0]])
WALL = box((8, 8.2), (-1, 1), (0, 1.1))  # It hides the ground behind it from the camera, but not from the lidar.
NORTH, SOUTH, BRICK = 0, 7, 300
BASE = {
    "mounts.lidar": [0, 0, MAST, 0, 0, 0],
    "mounts.camera": CAMERA,
    "mounts.probe": [0, 2, 0.3, 0, 0, 0],
    "laser.max_range": 20,
    "heading.correction": "never",
    "position.correction": "never",
    "layers.cover.kind": "class",
    "layers.heat.kind": "value",
}
FIELDS = {"layers.cover.field": "Label", "layers.heat.field": "heat"}
TOPICS = {"layers.cover.topic": "/network/labels", "layers.heat.topic": "/probe"}


def cover_of(points):
    return np.where(points[:, 2] > 0.01, BRICK, np.where(points[:, 1] > 0, NORTH, SOUTH))


def label_image(body):
    camera = body @ Transform.from_euler(CAMERA[:3], *CAMERA[3:])
    rows, columns = np.indices((120, 160)).reshape(2, -1)
    rays = np.column_stack([columns - 79.5, rows - 59.5, np.full(len(rows), 80)]) @ camera.rotation.T
    hits = camera.translation + rays * np.minimum(ranges(camera.translation, rays, [WALL]), 1e3)[:, None]
    return cover_of(hits).reshape(120, 160).astype(np.uint16)


def steps(count=20):
    """The stamp, the pose and the scan of a vehicle that drives east while it turns from side to side."""
    for index in range(count):
        body = Transform.from_euler((0.2 * index, 0, 0), yaw=0.3 * np.sin(index / 3))
        lidar = body @ Transform.from_euler((0, 0, MAST))
        points = scan(lidar, beams(elevations=(-0.6, -0.05)), [WALL])
        yield START + index * SECOND // 10, body, points, lidar.apply(points)


def drive(delay=0, spoil=lambda raw: raw, count=20):
    """Every message is recorded 1,000 s after its stamp, and a label image `delay` scans later still."""
    for stamp, body, points, world in steps(count):
        fields = {"label": cover_of(world), "heat": world[:, 0]}
        messages = [
            encode("/odom", PoseReading(stamp, "odom", "base_link", body.translation, body.quaternion)),
            encode("/camera/camera_info", Calibration.ideal(stamp, "camera", (320, 240), _doubled(PROJECTION))),
            encode("/points", Cloud(stamp, "lidar", points, fields=fields)),
            serialize("/probe", new("std_msgs/msg/Float32", 10 * body.translation[0]), stamp),
            encode("/network/labels", Picture(stamp, "camera", label_image(body), "mono16")),
        ]
        messages[-1] = dataclasses.replace(messages[-1], received=stamp + delay * SECOND // 10)
        yield from (dataclasses.replace(spoil(raw), received=raw.received + 1000 * SECOND) for raw in messages)


def _doubled(projection):
    return np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]) @ projection


@pytest.fixture
def build(tmp_path):
    def run(messages, settings, warnings=None):
        with BagWriter(tmp_path / "bag", overwrite=True) as bag:
            for raw in sorted(messages, key=lambda raw: raw.received):
                bag.write(raw)
        job = Job(tmp_path / "bag", Settings().updated(BASE | settings))
        return build_map(job, tmp_path / "a.terrain", pytest.fail if warnings is None else warnings.append)

    return run


def known(terrain, name, *bounds):
    values = terrain.layer(name, bounds, fill=True)
    assert np.isfinite(values).mean() > 0.5
    return values[np.isfinite(values)]


def assert_cover(terrain):
    assert (known(terrain, "cover", 5, 0.2, 7.5, 2) == NORTH).all()
    assert (known(terrain, "cover", 5, -2, 7.5, -0.2) == SOUTH).all()
    assert terrain.layer_at("cover", [(8, 0.5, 0.6), (6, -1, 0)]).tolist() == [BRICK, SOUTH]


def test_fields_give_classes_and_values_on_the_ground_and_the_structure(build, tmp_path):
    assert build(drive(), FIELDS)["layers"] == {"cover": 20, "heat": 20}
    with open_map(tmp_path / "a.terrain") as terrain:
        assert_cover(terrain)
        found = terrain.layer_at("heat", [(6, 1, 0), (8, 0, 0.6), (6, 1, 5), (np.nan, 0, 0), (1e5, 0, 0)])
        assert found == pytest.approx([6, 8, np.nan, np.nan, np.nan], abs=0.1, nan_ok=True)


@pytest.mark.parametrize("delay", [0, 7])
def test_an_image_labels_only_what_it_sees_however_late_it_comes_and_a_probe_marks_its_way(build, tmp_path, delay):
    report = build(drive(delay), TOPICS)
    assert report["frames"]["fused"] == 20
    assert report["layers"]["cover"] >= (20 - delay) // 2
    with open_map(tmp_path / "a.terrain") as terrain:
        assert_cover(terrain)
        assert not terrain.region().has_color.any()
        hidden = (18, -0.5, 20, 0.5)
        assert terrain.region(hidden).measured.any()
        assert np.isnan(terrain.layer("cover", hidden)).all()
        assert terrain.layer_at("heat", [(2.8, 0, 0)]) == pytest.approx(28, abs=2)
        assert np.isnan(terrain.layer("heat", (-5, 1.3, 9, 5), fill=True)).mean() > 0.99


def test_images_that_are_too_late_lose_no_scan_and_are_reported(build):
    def stamped_early(raw):
        message = decode(raw)
        return (
            encode(raw.topic, dataclasses.replace(message, stamp=START - 9 * SECOND)) if "labels" in raw.topic else raw
        )

    warnings = []
    report = build(drive(spoil=stamped_early, count=4), TOPICS, warnings)
    assert (report["frames"]["fused"], report["layers"]["cover"]) == (4, 0)
    assert "cover has had no data. /network/labels is stamped 9.3 s before" in warnings[-1]


def in_color(raw):
    return encode(raw.topic, Picture(decode(raw).stamp, "camera", np.zeros((120, 160, 3), np.uint8), "rgb8"))


def as_jpeg(raw):
    import cv2

    data = cv2.imencode(".jpg", np.zeros((120, 160), np.uint8))[1].ravel()
    return encode(raw.topic, PackedPicture(decode(raw).stamp, "camera", data, "mono8; jpeg compressed"))


def squared(raw):
    return encode(raw.topic, Picture(decode(raw).stamp, "camera", np.zeros((64, 64), np.uint8), "mono8"))


@pytest.mark.parametrize(
    ("settings", "spoil", "words"),
    [
        (
            FIELDS | {"layers.cover.field": "class"},
            None,
            "no field 'class'; set layers.cover.field to one of x, y, z, l",
        ),
        (TOPICS, in_color, "holds colour images; publish one channel of class ids"),
        (TOPICS, as_jpeg, "JPEGs"),
        (TOPICS, squared, "64x64 but its CameraInfo"),
        (TOPICS | {"layers.cover.topic": "/labelz"}, None, "no such topic; choose from /network/labels, /probe"),
        (TOPICS | {"layers.cover.topic": "/points"}, None, "set layers.cover.field"),
        (TOPICS | FIELDS, None, "needs one source"),
        ({}, None, "needs one source"),
    ],
)
def test_a_source_that_cannot_work_is_an_error(build, settings, spoil, words):
    with pytest.raises(TerrainError, match=words):
        build(drive(spoil=lambda raw: spoil(raw) if spoil and "labels" in raw.topic else raw, count=3), settings, [])


def test_a_missing_field_leaves_no_map_and_info_names_it(build, cli, tmp_path):
    with pytest.raises(TerrainError, match="no field"):
        build(drive(count=3), FIELDS | {"layers.cover.field": "class"})
    assert not (tmp_path / "a.terrain").exists()
    options = ("--set", "layers.cover.field=class", "--set", "layers.heat.topic=probe")
    said = " ".join(cli("info", tmp_path / "bag", *options).stdout.split())
    assert "no field 'class'" in said
    assert "layer heat" in said
    assert "stamps of zero" not in said


def test_a_field_that_stops_or_holds_no_ids_is_a_warning_and_loses_no_scan(build):
    def spoil(raw):
        if raw.topic != "/points" or raw.received == START:
            return raw
        cloud = decode(raw)
        return encode(raw.topic, dataclasses.replace(cloud, fields={"label": np.full(len(cloud.points), 0.5)}))

    warnings = []
    assert build(drive(spoil=spoil, count=4), FIELDS, warnings)["frames"]["fused"] == 4
    assert "Label holds 0.5, but a class id is a whole number" in warnings[0]
    assert "no field 'heat'" in warnings[1]


def test_a_layers_image_plays_no_other_role_and_may_appear_late_when_live():
    topics = [TopicInfo("/points", ros_types.POINT_CLOUD), TopicInfo("/odom", ros_types.ODOMETRY)]
    settings = Settings().updated({"layers.cover.topic": "labels"})
    assert select_inputs(topics, settings, is_live=True).layers == (LayerInput("cover"),)
    topics += [TopicInfo("/camera/labels/compressed", ros_types.COMPRESSED_IMAGE, encoding="mono8")]
    topics += [TopicInfo("/camera/camera_info", ros_types.CAMERA_INFO)]
    inputs = select_inputs(topics, settings, is_live=True)
    assert inputs.layers == (LayerInput("cover", None, "/camera/labels/compressed", "/camera/camera_info"),)
    assert inputs.camera is None


@pytest.mark.parametrize("type", ros_types.SCALAR_FIELDS)
def test_each_type_of_single_value_is_read(type):
    name = type.rpartition("/")[2]
    header = make_header(START, "/probe")
    fields = {
        "Range": (header, 0, 0.1, 0.2, 9.0, 1.0, 0.0),
        "MagneticField": (header, new("geometry_msgs/msg/Vector3", 0.6, 0.0, -0.8), np.zeros(9)),
    }.get(name, (1,) if type in ros_types.HEADERLESS_TYPES else (header, 1.0, 0.0))
    raw = serialize("/probe", new(type, *fields), 5)
    scalar = decode(raw)
    assert scalar.value == pytest.approx(1)
    assert (scalar.stamp, scalar.frame) == ((0, "") if type in ros_types.HEADERLESS_TYPES else (START, "probe"))
    if name == "Range":  # As ROS 2 Humble sends it.
        assert decode(RawMessage("/probe", type, raw.data[: -struct.calcsize("f")], 5)) == scalar


@pytest.mark.parametrize("source", ["points", "image"])
def test_the_python_api_takes_all_three_sources_and_a_resumed_map_keeps_its_layers(tmp_path, source):
    path = tmp_path / "a.terrain"
    without_layers = {key: value for key, value in BASE.items() if not key.startswith("layers")}
    for settings, part in ((BASE, slice(0, 10)), (without_layers, slice(10, 20))):
        with MapBuilder(path, settings, resume=True) as builder:
            for stamp, body, points, world in list(steps())[part]:
                builder.add_points(
                    stamp / 1e9, points, frame="lidar", layers={"cover": cover_of(world)} if source == "points" else {}
                )
                if source == "image":
                    builder.add_layer_image(stamp / 1e9, "cover", label_image(body), (80, 80, 79.5, 59.5), "camera")
                builder.add_layer_value(stamp / 1e9, "heat", 21.5, "probe")
                builder.add_pose(stamp / 1e9, body.translation, body.quaternion)
            with pytest.raises(TerrainError, match=r"no layer 'covr'; add the setting layers\.covr\.kind"):
                builder.add_layer_value(1.0, "covr", 1)
            with pytest.raises(TerrainError, match="shape"):
                builder.add_points(1.0, points, layers={"cover": [1, 2]})
    with open_map(path) as terrain:
        assert_cover(terrain)
        assert terrain.layer_at("heat", [(2, 2, 0), (2, -2, 0)]) == pytest.approx([21.5, np.nan], nan_ok=True)


def test_the_labels_beside_a_folder_of_scans_are_its_field_label(tmp_path):
    rows = []
    for folder in ("velodyne", "labels"):
        (tmp_path / folder).mkdir()
    for index, (_, body, points, world) in enumerate(steps(6)):
        np.column_stack([points, np.ones(len(points))]).astype("<f4").tofile(tmp_path / "velodyne" / f"{index:06}.bin")
        rows.append(np.column_stack([body.rotation, body.translation + np.array([0, 0, MAST])]).ravel())
        if index % 2:  # The upper 16 bits number the instance.
            (cover_of(world) | 5 << 16).astype("<u4").tofile(tmp_path / "labels" / f"{index:06}.label")
    (tmp_path / "labels" / "000002.label").write_bytes(b"cut short")
    np.savetxt(tmp_path / "poses.txt", rows)
    values = {key: value for key, value in BASE.items() if not key.startswith("mounts")}
    settings = Settings().updated(values | FIELDS | {"layers.heat.field": "intensity"})
    warnings = []
    assert build_map(Job(tmp_path, settings), tmp_path / "a.terrain", warnings.append)["frames"]["fused"] == 6
    assert "000002.label does not hold 4 bytes" in warnings[0]
    with open_map(tmp_path / "a.terrain") as terrain:
        assert_cover(terrain)
