"""What terrain_mapper publishes and serves, on a stored map far from its origin, with no sensor running."""

import shutil

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from made_maps import make_map
from mesh_checks import sample_triangles
from nav_msgs.msg import OccupancyGrid, Odometry, Path
from rclpy.serialization import deserialize_message, serialize_message
from ros_rig import Rig, wait_for
from sensor_msgs.msg import PointCloud2
from visualization_msgs.msg import Marker, MarkerArray

from terrain_recon.map.terrain_map import open_map
from terrain_recon.messages.decode import decode
from terrain_recon.messages.types import RawMessage
from terrain_recon.ros.display import cdr
from terrain_recon.ros.wire import latched, message_class

EAST, NORTH = 500_000.0, 5_500_000.0
ROCK = (EAST + 12.25, NORTH + 2.25)
VEHICLE = (EAST + 8.123, NORTH + 1.456, 100.4)


def ground(x, y):
    on_rock = (np.abs(x - ROCK[0]) < 0.4) & (np.abs(y - ROCK[1]) < 0.4)
    return 100 + 0.05 * (x - EAST) + 0.02 * (y - NORTH) + 0.5 * on_rock


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    drive = [(10**9, EAST, NORTH, 100, 0, 0, 0, 1), (2 * 10**9, *VEHICLE, 0, 0, 0, 1)]
    bounds = (EAST - 10, NORTH - 8, EAST + 60, NORTH + 10)
    make_map(
        folder / "far.terrain", ground, bounds, color=lambda x, y: (200, 100, 50), crs="EPSG:32632", trajectory=drive
    )
    return folder


@pytest.fixture(scope="module")
def rig(folder):
    with Rig() as rig:
        settings = {"node.output": folder / "far.terrain", "node.resume": True, "node.window": 20}
        mapper = rig.start("terrain_mapper", settings).wait_for_log("Ready")
        yield rig
        assert mapper.stop() == 0
        assert "Traceback" not in mapper.log


@pytest.fixture(scope="module")
def region(folder):
    with open_map(folder / "far.terrain") as terrain:
        return terrain.region((EAST - 9, NORTH - 7, EAST + 59, NORTH + 9))


def heights_shown(screen, region):
    """As RViz would have them, in float32 throughout."""
    markers = list(screen.markers.values())
    if not markers:
        return np.full(region.height.shape, np.nan)
    points = np.concatenate([m.points.astype(np.float32) + m.position.astype(np.float32) for m in markers])
    points = (points + np.array([EAST, NORTH, 0])).reshape(-1, 3, 3)
    return sample_triangles(points, np.zeros_like(points), region)[0][..., 0]


def first(rig, message_type, topic, *qos):
    return wait_for(rig.record(message_type, topic, *qos).copy)[0]


def test_marker_bytes_are_what_rclpy_reads_and_writes():
    points, colors = np.arange(9.0).reshape(3, 3), cdr.rgba(np.full((3, 3), 51, np.uint8))
    markers = [cdr.CLEAR, cdr.Marker("odd", 7, position=(1, 2, 3), points=points, colors=colors, text="é")]
    for frame in ("a", "ab", "abc", "abcd", "abcde"):
        data = cdr.marker_array(frame, markers)
        array = deserialize_message(data, MarkerArray)
        clear, marker = array.markers
        assert (clear.action, marker.action, marker.type) == (Marker.DELETEALL, Marker.ADD, Marker.TRIANGLE_LIST)
        assert (marker.header.frame_id, marker.ns, marker.id, marker.text) == (frame, "odd", 7, "é")
        assert (marker.pose.position.z, marker.pose.orientation.w, marker.scale.z, marker.color.a) == (3, 1, 1, 1)
        assert [(point.x, point.y, point.z) for point in marker.points] == [*map(tuple, points)]
        assert (marker.colors[2].b, marker.colors[2].a, marker.frame_locked) == (pytest.approx(0.2), 1, False)
        assert 0 <= len(serialize_message(array)) - len(data) < 4


def test_each_late_subscriber_gets_every_tile_with_no_loss_of_precision(rig, region):
    for _ in range(2):
        screen = rig.watch()
        wait_for(lambda screen=screen: np.isfinite(heights_shown(screen, region)).all(), 8)
        assert np.abs(heights_shown(screen, region) - region.height)[:, :280].max() <= 0.031
    assert {shown.frame for shown in screen.markers.values()} == {"terrain"}
    screen.markers = {}
    assert rig.trigger("/terrain_mapper/republish").success
    wait_for(lambda: np.isfinite(heights_shown(screen, region)).all(), 8)


def test_the_path_the_graph_and_the_display_frame(rig, folder):
    poses = rig.record(Odometry, "/terrain/pose")
    (arrow,) = first(rig, MarkerArray, "/terrain/vehicle").markers
    assert (arrow.header.frame_id, arrow.pose.position.x) == ("terrain", pytest.approx(8.123))
    path = first(rig, Path, "/terrain/path")
    assert path.header.frame_id == "terrain"
    assert [stamped.pose.position.x for stamped in path.poses] == pytest.approx([0, 8.123], abs=1e-6)
    graph = {marker.ns: marker for marker in first(rig, MarkerArray, "/terrain/graph").markers}
    with open_map(folder / "far.terrain") as terrain:
        assert len(graph["tiles"].points) == 8 * len(terrain.graph)
        assert len(graph["links"].points) == sum(len(node.neighbors) for node in terrain.tiles())
    if tf_message := message_class("tf2_msgs/msg/TFMessage"):
        (link,) = first(rig, tf_message, "/tf_static", latched()).transforms
        assert (link.header.frame_id, link.child_frame_id, link.transform.translation.y) == ("utm", "terrain", NORTH)
        link, view = first(rig, tf_message, "/tf").transforms
        assert (view.child_frame_id, view.transform) == ("terrain_view", link.transform)
        assert (link.child_frame_id, link.transform.translation.x) == ("terrain_vehicle", pytest.approx(8.123))
    assert not poses, "where the stored drive ended is no pose to steer by"


def test_the_costmap_runs_east_then_north_from_its_origin(rig):
    grid = first(rig, OccupancyGrid, "/terrain/costmap", latched())
    origin, info = grid.info.origin.position, grid.info

    def cost(x, y):
        return grid.data[int((y - origin.y) / info.resolution) * info.width + int((x - origin.x) / info.resolution)]

    assert (grid.header.frame_id, info.width, info.height, info.origin.orientation.w) == ("utm", 200, 200, 1)
    assert (cost(*ROCK), cost(EAST + 8, NORTH + 11)) == (100, -1)
    assert 0 <= cost(*VEHICLE[:2]) < 30


def test_points_are_the_cells_with_their_colour(rig):
    message = first(rig, PointCloud2, "/terrain/points")
    cloud = decode(RawMessage("", "sensor_msgs/msg/PointCloud2", serialize_message(message), 0))
    x, y, z = (cloud.points + np.array([EAST, NORTH, 0])).T
    assert len(z) > 30_000
    assert np.median(np.abs(z - ground(x, y))) < 1e-4
    assert (cloud.colors == (200, 100, 50)).all()


def test_sensor_msgs_py_reads_the_points_and_would_write_them_alike(rig):
    point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2")
    message = first(rig, PointCloud2, "/terrain/points")
    points = point_cloud2.read_points(message, skip_nans=True)
    assert points.dtype.names == ("x", "y", "z", "rgb")
    assert len(points) == message.width > 30_000
    assert (
        np.median(np.abs(points["z"] - ground(points["x"] + np.float64(EAST), points["y"] + np.float64(NORTH)))) < 1e-4
    )
    assert (points["rgb"].view("<u4") == 0xC86432).all()
    assert point_cloud2.create_cloud(message.header, message.fields, points) == message


def test_the_grid_map_is_column_major_from_the_north_east(rig):
    if not (grid_map := message_class("grid_map_msgs/msg/GridMap")):
        pytest.skip("grid_map_msgs was not generated")
    message = first(rig, grid_map, "/terrain/grid_map")
    info, layer = message.info, message.data[message.layers.index("elevation")]
    outer, inner = layer.layout.dim
    assert (outer.label, inner.label, outer.stride, inner.stride) == ("column_index", "row_index", 200 * 200, 200)
    for x, y in (ROCK, (EAST + 1.05, NORTH - 5.05)):
        row = int((info.pose.position.x + info.length_x / 2 - x) / info.resolution)
        column = int((info.pose.position.y + info.length_y / 2 - y) / info.resolution)
        assert layer.data[column * inner.size + row] == pytest.approx(ground(x, y), abs=1e-4)
    colors = np.array(message.data[message.layers.index("color")].data, np.float32)
    assert colors.view(np.uint32)[column * inner.size + row] == 0xC86432


def test_the_footprint_and_a_path_are_checked(rig):
    arrays = rig.record(MarkerArray, "/terrain/checks")
    publisher = rig.node.create_publisher(Path, "/terrain/check_path", 1)
    wait_for(publisher.get_subscription_count)

    def shows(namespace, words):
        return wait_for(lambda: arrays and any(m.ns == namespace and words in m.text for m in arrays[-1].markers))

    assert shows("footprint", "free")
    for frame, y, words in (("utm", 2.2, "blocked"), ("utm", -3, "free"), ("utm", 40, "unknown"), ("moon", 0, "moon")):
        path = Path(poses=[PoseStamped(), PoseStamped()])
        path.header.frame_id = frame
        for stamped, x in zip(path.poses, (5, 20), strict=True):
            stamped.pose.position.x, stamped.pose.position.y = EAST + x, NORTH + y
        publisher.publish(path)
        assert shows("path", words)
    path.header.frame_id = "terrain_vehicle"
    for stamped, x in zip(path.poses, (0, 8), strict=True):
        stamped.pose.position.x, stamped.pose.position.y = float(x), 0.8
    publisher.publish(path)
    assert shows("path", "blocked")


def test_the_costmap_is_draped_on_the_ground(rig):
    screen = rig.watch("/terrain/draped_costmap")
    (shown,) = wait_for(lambda: screen.markers).values()
    x, y, z = (shown.points + shown.position + (EAST, NORTH, 0)).T
    is_red, from_rock = shown.colors[:, 1] < 0.3, np.hypot(x - ROCK[0], y - ROCK[1])
    assert (z - ground(x, y))[from_rock > 1] == pytest.approx(0.1, abs=0.01)
    assert is_red.any() and from_rock[is_red].max() < 1.5


def test_display_settings_change_at_run_time_and_others_are_refused(rig, folder):
    screen, models = rig.watch(), rig.watch("/terrain/models")

    def reddest():
        return max(((m.colors[:, 0] - m.colors[:, 1]).max() for m in screen.markers.values()), default=0)

    assert rig.set_parameter("mesh.color", "height").successful
    wait_for(lambda: screen.markers and reddest() < 0.3)
    assert rig.set_parameter("mesh.color", "traversability").successful
    wait_for(lambda: reddest() > 0.55)
    assert "one of" in rig.set_parameter("mesh.color", "pink").reason
    assert "restart" in rig.set_parameter("resolution", 0.2).reason
    assert "no model file" in rig.set_parameter("mesh.vehicle", "absent.ase").reason

    pytest.importorskip("trimesh").creation.box().export(folder / "box.ply")
    assert rig.set_parameter("mesh.vehicle", f"{folder}/box.ply").successful
    assert rig.set_parameter("mesh.props", [f"{folder}/box.ply@x={EAST + 20},y={NORTH},scale=2"]).successful
    wait_for(lambda: len(models.markers) == 2)
    for key, center in ((("vehicle", 0), (8.123, 1.456, 100.4)), (("props", 1), (20, 0, 101))):
        shown = models.markers[key]
        assert (shown.points + shown.position).mean(axis=0) == pytest.approx(center, abs=0.02)


def test_a_polygon_is_cleared_live_and_in_the_file(tmp_path):
    post = np.mgrid[2.05:2.3:0.1, 2.05:2.3:0.1, 0.25:2:0.1].reshape(3, -1).T
    path = make_map(tmp_path / "m.terrain", lambda x, y: 0.0, (0, 0, 6, 6), structure=post)
    with Rig() as rig:
        mapper = rig.start("terrain_mapper", {"node.output": path, "node.resume": True}).wait_for_log("Ready")
        screen = rig.watch()

        def highest():
            return max(((m.points + m.position)[:, 2].max() for m in list(screen.markers.values())), default=np.nan)

        wait_for(lambda: highest() > 1)
        assert "node.polygon" in rig.trigger("/terrain_mapper/clear").message
        assert rig.set_parameter("node.polygon", "1,1 3,1 3,3 1,3").successful
        assert rig.trigger("/terrain_mapper/clear_structure").success
        wait_for(lambda: highest() < 0.2)
        assert rig.set_parameter("node.polygon", "4,4 7,4 7,7 4,7").successful
        assert rig.trigger("/terrain_mapper/clear").success
        assert mapper.stop() == 0
    with open_map(path) as terrain:
        assert terrain.heights_at([(2.15, 2.15), (5, 5)]) == pytest.approx([0, np.nan], abs=1e-3, nan_ok=True)


def test_save_reset_and_load_stay_in_the_folder_and_lose_nothing(rig, folder, tmp_path, region):
    def call(service, file=""):
        assert rig.set_parameter("node.file", file).successful
        return rig.trigger(f"/terrain_mapper/{service}")

    (folder / "link").symlink_to(tmp_path)
    for outside in ("../a.terrain", str(tmp_path / "a.terrain"), "link/a"):
        assert "inside" in rig.set_parameter("node.file", outside).reason
    screen = rig.watch()
    assert rig.set_parameter("mesh.color", "camera").successful
    assert call("save", "copy").success
    assert call("save", "copy").success
    shutil.copy(folder / "copy.terrain", folder / "precious.terrain")
    assert "already exists" in call("save", "precious").message
    make_map(folder / "coarse.terrain", ground, (0, 0, 9, 9), resolution=0.5)
    (folder / "junk.terrain").write_text("no map")
    for name, words in (("coarse", "resolution"), ("junk", "not a terrain map"), ("absent", "no map file")):
        response = call("load", name)
        assert not response.success
        assert words in response.message

    wait_for(lambda: screen.markers)
    assert "far.1.terrain" in call("reset").message
    wait_for(lambda: not screen.markers)
    assert not call("save").success
    assert call("load", "far.1").success
    wait_for(lambda: np.isfinite(heights_shown(screen, region)).all())
