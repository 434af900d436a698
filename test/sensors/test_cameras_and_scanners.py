"""Depth images, stereo pairs, laser scans and the colour camera, each through the whole pipeline."""

import dataclasses

import cv2
import numpy as np
import pytest
from made_messages import write_ros2
from scenes import LIDAR, MAST, beams, box, ranges, scan

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.terrain_map import open_map
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import CameraTopics, Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Calibration, Cloud, Decoded, Picture
from terrain_recon.pipeline.height_mapper import HeightMapper
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.pipeline.photos import recorded_views
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.sensors.cameras.rectify import is_rectified
from terrain_recon.sensors.cameras.stereo import stereo_frame

WIDTH, HEIGHT, FOCAL = 320, 200, 200.0
K = np.array([[FOCAL, 0, WIDTH / 2], [0, FOCAL, HEIGHT / 2], [0, 0, 1]])
MOUNT = [0.0, 0.0, 1.2, -np.pi / 2 - 0.25, 0.0, -np.pi / 2]
CAMERA = Transform.from_euler(MOUNT[:3], *MOUNT[3:])
SETTINGS = {"mounts.camera": MOUNT}
CRATE = box((4.02, 4.98), (-0.48, 0.48), (0, 0.5))
RED, BLUE, YELLOW = (200, 30, 30), (30, 30, 200), (220, 220, 20)


def calibration(distortion=(0,) * 5, model="plumb_bob", baseline=0.0):
    projection = np.c_[K, (-FOCAL * baseline, 0, 0)]
    return Calibration(0, "camera", WIDTH, HEIGHT, K, np.array(distortion, float), model, np.eye(3), projection)


def render(camera, boxes=(), distortion=None, fisheye=False):
    """Depth and world point at each pixel. OpenCV undoes the lens, as an independent check of ours."""
    pixels = np.mgrid[:HEIGHT, :WIDTH][::-1].reshape(2, -1).T.astype(float)[:, None]
    undistort = cv2.fisheye.undistortPoints if fisheye else cv2.undistortPoints
    rays = np.c_[undistort(pixels, K, np.array(distortion or [0.0] * 4))[:, 0], np.ones(len(pixels))]
    depth = np.minimum(ranges(camera.translation, rays @ camera.rotation.T, boxes), 1e3)
    return depth.reshape(HEIGHT, WIDTH), camera.apply(rays * depth[:, None]).reshape(HEIGHT, WIDTH, 3)


def striped(points):
    colors = np.where((np.floor(points[..., 1]) % 2 == 0)[..., None], RED, BLUE)
    return np.where((points[..., 2] > 0.01)[..., None], YELLOW, colors).astype(np.uint8)


@pytest.mark.parametrize("encoding", ["16UC1", "mono16", "32FC1"])
def test_a_depth_image_gives_the_ground_and_what_stands_on_it(rig, encoding):
    vehicle = rig(Inputs(LIDAR.pose, depths=(CameraTopics("/depth", "/info"),)), SETTINGS)
    depth, _ = render(CAMERA, [CRATE])
    pixels = depth.astype(np.float32) if encoding == "32FC1" else np.where(depth < 60, depth * 1000, 0).astype("u2")
    vehicle.move()
    vehicle.feed("/depth", Picture(vehicle.stamp, "camera", pixels, encoding))
    vehicle.feed("/info", calibration())
    assert vehicle.finish()["fused"] == 1
    assert np.nanmedian(vehicle.region(4.2, -0.3, 4.8, 0.3).height) == pytest.approx(0.5, abs=0.01)
    assert np.abs(vehicle.region(2, -1, 3.8, 1).height).max() < 0.01


def test_a_depth_image_with_no_camera_info_names_the_cure(rig):
    vehicle = rig(Inputs(LIDAR.pose, depths=(CameraTopics("/depth", "/info"),)), SETTINGS)
    vehicle.move()
    vehicle.feed("/depth", Picture(vehicle.stamp, "camera", np.ones((HEIGHT, WIDTH), np.float32), "32FC1"))
    assert vehicle.finish()["dropped"] == {"no_calibration": 1}
    assert "depth.intrinsics" in vehicle.pipeline.explanation()


def stereo_pair(stamp):
    grain = np.random.default_rng(0).integers(0, 255, (256, 256), np.uint8)
    for side in (0.0, 0.3):
        _, points = render(CAMERA @ Transform.from_euler((side, 0, 0)), [CRATE])
        u, v = (points[..., 0] + points[..., 2]) * 12 % 255, points[..., 1] * 25 % 255
        gray = cv2.remap(grain, u.astype(np.float32), v.astype(np.float32), cv2.INTER_LINEAR)
        yield Picture(stamp, "camera", np.dstack([gray, gray // 2, gray // 4]), "rgb8")


def test_a_stereo_pair_gives_shape_and_colour(rig):
    stereo = CameraTopics("/left", "/left_info"), CameraTopics("/right", "/right_info")
    vehicle = rig(Inputs(LIDAR.pose, stereo=stereo), SETTINGS)
    vehicle.feed("/left_info", calibration())
    vehicle.feed("/right_info", calibration(baseline=0.3))
    for topics in (("/left", "/right"), ("/left", "/lost"), ("/left", "/right")):
        vehicle.move()
        for topic, picture in zip(topics, stereo_pair(vehicle.stamp), strict=True):
            vehicle.feed(topic, picture)
    frames = vehicle.finish()
    assert (frames["fused"], frames["dropped"]) == (2, {"missing_right": 1})
    ground = vehicle.region(2, -0.8, 3.5, 0.8)
    assert np.nanpercentile(np.abs(ground.height), 95) < 0.03
    assert ground.color[ground.has_color].mean(axis=0) == pytest.approx((127, 63, 31), abs=8)
    assert vehicle.highest(4, -0.3, 5, 0.3) == pytest.approx(0.5, abs=0.05)


def test_a_stereo_maps_photos_are_its_left_images(tmp_path):
    messages = []
    for stamp in range(SECOND, 2 * SECOND, SECOND // 3):
        for name, baseline, picture in zip(("/left", "/right"), (0, 0.3), stereo_pair(stamp), strict=True):
            info = dataclasses.replace(calibration(baseline=baseline), stamp=stamp)
            messages += [encode(f"{name}/camera_info", info), encode(f"{name}/image_rect", picture)]
    bag, settings = write_ros2(tmp_path / "bag", messages), Settings().updated(SETTINGS | {"pose.fixed": [0] * 6})
    build_map(Job(bag, settings), tmp_path / "a.terrain", print)
    with open_map(tmp_path / "a.terrain") as terrain:
        views = list(recorded_views(terrain, bag, print, lambda share: None))
    assert len(views) == len(messages) // 4
    assert np.array_equal(views[0].pixels, next(stereo_pair(0)).pixels)
    assert views[0].pose.rotation == pytest.approx(CAMERA.rotation, abs=0.01)


def placed_frames(inputs, messages, settings=SETTINGS):
    """Of a vehicle that stands at the origin."""
    front = Synchronizer(Settings().updated(settings), lambda _: None)
    front.use_inputs(inputs)
    frames = [placed for topic, message in messages for placed in front.feed(Decoded(topic, message, 0))]
    return front, [*frames, *front.finish()]


def ground_error(placed, reach):
    points = placed.sensor.apply(placed.frame.content.cloud.points)
    points = points[(points[:, 0] < reach) & (np.abs(points[:, 1]) < 0.6 * points[:, 0])]
    assert len(points) > 10_000
    return max(abs(np.median(points[points[:, 0] // 1 == metre, 2])) for metre in range(3, reach))


def test_a_raw_stereo_pair_is_rectified_first():
    distortion, turn = [-0.17, 0.02, 0, 0, 0], Transform.from_euler((0.3, 0.003, 0), 0.004, 0.007, 0.002)
    lens, inverse = (K, np.array(distortion)), turn.inverse()
    fitted = cv2.stereoRectify(*lens, *lens, (WIDTH, HEIGHT), inverse.rotation, inverse.translation[:, None])
    grain, messages = np.random.default_rng(0).integers(0, 255, (256, 256), np.uint8), []
    for side, name in enumerate(("/left", "/right")):
        _, points = render(CAMERA @ turn if side else CAMERA, distortion=distortion)
        u, v = (points[..., axis].astype(np.float32) * scale % 255 for axis, scale in ((0, 6), (1, 15)))
        info = dataclasses.replace(calibration(distortion), rectification=fitted[side], projection=fitted[2 + side])
        picture = Picture(1, "camera", cv2.remap(grain, u, v, cv2.INTER_LINEAR), "mono8")
        messages += [(f"{name}/info", info), (f"{name}/image_raw", picture)]
    stereo = tuple(CameraTopics(f"{name}/image_raw", f"{name}/info") for name in ("/left", "/right"))
    assert ground_error(placed_frames(Inputs(PoseInput("fixed"), stereo=stereo), messages)[1][0], 8) < 0.02


@pytest.mark.parametrize(("unit", "distortion"), [(1e-3, None), (1.0, [-0.17, 0.02, 0, 0, 0])])
def test_float_depths_in_millimetres_and_raw_depth_images_give_flat_ground(unit, distortion):
    depth = Picture(1, "camera", (render(CAMERA, distortion=distortion)[0] / unit).astype(np.float32), "32FC1")
    messages = [("/info", calibration(distortion or [0] * 5)), ("/depth/image_raw", depth)]
    inputs = Inputs(PoseInput("fixed"), depths=(CameraTopics("/depth/image_raw", "/info"),))
    assert ground_error(placed_frames(inputs, messages)[1][0], 7) < 0.01


def test_only_a_word_of_the_name_says_that_an_image_is_rectified():
    assert all(map(is_rectified, ("/left/image_rect_color", "/rectified/left", "/infra1/image_rect_raw")))
    assert not any(map(is_rectified, ("/cam/color_corrected/image_raw", "/direct/image", "/left/image_color")))


def test_each_camera_that_looks_another_way_gives_a_scan_its_nearest_image():
    yaws = {"front": 0, "twin": 0.05, "rear": np.pi}
    first, *others = (CameraTopics(f"/{name}/image", f"/{name}/info") for name in yaws)
    mounts = {f"mounts.{name}": [*MOUNT[:5], MOUNT[5] + yaw] for name, yaw in yaws.items()}
    messages = [(f"/{name}/info", dataclasses.replace(calibration(), frame=name)) for name in yaws]
    for index, name in enumerate(yaws):
        for stamp in (10**8 + index, 2 * 10**8 + index):
            messages.append((f"/{name}/image", Picture(stamp, name, np.zeros((HEIGHT, WIDTH, 3), np.uint8), "rgb8")))
    messages.append(("/points", Cloud(18 * 10**7, "base_link", np.ones((5, 3), np.float32))))
    inputs = Inputs(PoseInput("fixed"), clouds=("/points",), camera=first, other_cameras=tuple(others))
    front, (placed,) = placed_frames(inputs, messages, mounts)
    views = front.views_for(placed.frame)
    assert [(view.stamp, round(view.pose.rotation[0, 2])) for view in views] == [(2 * 10**8, 1), (2 * 10**8 + 2, -1)]


def test_a_scan_leaves_an_image_to_the_next_scan_that_is_nearer_to_it():
    messages = [("/info", dataclasses.replace(calibration(), frame="base_link"))]
    messages += [
        ("/image", Picture(n * 10**8, "base_link", np.zeros((HEIGHT, WIDTH, 3), np.uint8), "rgb8")) for n in (3, 4)
    ]
    messages += [("/points", Cloud(n * 10**8, "base_link", np.ones((5, 3), np.float32))) for n in range(1, 5)]
    inputs = Inputs(PoseInput("fixed"), clouds=("/points",), camera=CameraTopics("/image", "/info"))
    _, frames = placed_frames(inputs, messages, {})
    assert [[shot.stamp for shot in placed.frame.shots] for placed in frames] == [[], [], [3 * 10**8], [4 * 10**8]]


def test_shrunk_stereo_images_give_the_same_ground():
    settings = Settings().updated({"stereo.shrink": 2}).stereo
    points = CAMERA.apply(
        stereo_frame(*stereo_pair(0), (calibration(), calibration(baseline=0.3)), settings).cloud.points
    )
    assert len(points) == WIDTH * HEIGHT / 4
    assert np.median(np.abs(points[points[:, 0] < 3.8, 2])) < 0.02


@pytest.mark.parametrize(
    "model, distortion", [("plumb_bob", (-0.2, 0.05, 0.004, -0.003, 0.0)), ("equidistant", (0.03, -0.01, 0.002, 0.0))]
)
def test_the_camera_colours_laser_points_through_its_lens_and_not_through_things(rig, model, distortion):
    vehicle = rig(dataclasses.replace(LIDAR, camera=CameraTopics("/image", "/info")), SETTINGS)
    _, points = render(CAMERA, [CRATE], distortion, fisheye=model == "equidistant")
    vehicle.feed("/info", calibration(distortion, model))
    vehicle.directions = beams(rings=120)
    for _ in range(2):
        vehicle.look(boxes=[CRATE])
        vehicle.feed("/image", Picture(vehicle.stamp, "camera", striped(points), "rgb8"))
    vehicle.finish()
    region = vehicle.region(-8, -6, 9, 6)
    x, y = np.meshgrid(*region.centers())
    ground = region.has_color & (region.height < 0.05) & ~((np.abs(x - 4.5) < 0.7) & (np.abs(y) < 0.7))
    assert ground.sum() > 1000
    assert np.mean((region.color == striped(np.dstack([x, y, 0 * x]))).all(axis=-1)[ground]) > 0.98
    hidden = (x > 7.3) & (x < 7.9) & (np.abs(y) < 0.5)  # the laser, higher up, sees over the crate
    assert region.measured[hidden].any()
    assert not region.has_color[hidden | (x < 0)].any()


def test_a_clouds_own_colours_are_kept(rig):
    vehicle = rig()
    vehicle.move()
    points = scan(Transform.from_euler((0, 0, MAST)), vehicle.directions)
    vehicle.feed("/points", Cloud(vehicle.stamp, "lidar", points, colors=np.full(points.shape, (200, 100, 50), "u1")))
    vehicle.finish()
    region = vehicle.region(-6, -6, 6, 6)
    assert (region.color[region.measured] == (200, 100, 50)).all()


def fan(vehicle, mount, x, boxes):
    angles = np.linspace(-1.2, 1.2, 400)
    sensor = vehicle.move(x) @ Transform.from_euler(mount[:3], *mount[3:])
    points = scan(sensor, np.c_[np.cos(angles), np.sin(angles), 0 * angles], boxes)
    vehicle.feed("/scan", Cloud(vehicle.stamp, "scanner", points))


def test_a_tilted_scanner_sweeps_the_ground(rig):
    mount = [0, 0, 1.2, 0, 0.5, 0]
    vehicle = rig(Inputs(LIDAR.pose, scans=("/scan",)), {"mounts.scanner": mount})
    for x in np.arange(0, 5, 0.05):
        fan(vehicle, mount, x, [CRATE])
    assert np.abs(vehicle.region(4.2, -0.3, 4.8, 0.3).height - 0.5).max() < 0.01
    assert np.abs(vehicle.region(2.5, 1.2, 6.5, 3).height).max() < 0.01


def test_a_level_scanner_keeps_walls_and_clears_a_passer_by(rig):
    mount, wall = [0, 0, 0.3, 0, 0, 0], box((7.05, 8), (-30, 30), (0, 2))
    vehicle = rig(Inputs(LIDAR.pose, scans=("/scan",)), {"mounts.scanner": mount})
    for step in range(30):
        fan(vehicle, mount, 0, [wall, CRATE] if step < 10 else [wall])
    assert vehicle.region(7, -3, 7.1, 3).height == pytest.approx(0.3)
    assert not vehicle.region(3, -1, 6, 1).measured.any()


def test_the_route_through_height_maps_gives_the_same_terrain(rig):
    direct = rig()
    base = rig(Inputs(LIDAR.pose, height_map="/height", color_map="/color"))
    robot = HeightMapper(direct.pipeline.settings)
    robot.use_inputs(LIDAR)

    def relay(topic, message, type=None):
        raw = encode(topic, message, type)
        direct.pipeline.feed(raw)
        base.pipeline.feed(raw)
        for pair in robot.feed(raw):
            assert (pair[0].frame, pair[0].pixels.shape, pair[0].encoding) == ("base_link", (300, 300), "16SC1")
            base.show(*pair)

    direct.feed = relay
    for x in np.arange(-3, 8, 0.4):
        direct.look(x, -3, yaw=0.4, boxes=[CRATE])
    assert base.finish()["dropped"] == {}
    ours, theirs = base.region(-2, -8, 8, 2), direct.region(-2, -8, 8, 2)
    assert ours.measured.mean() > 0.9
    assert np.nanpercentile(np.abs(ours.height - theirs.height), 99) < 0.02
    assert not ours.has_color.any()


def test_an_unused_front_end_says_what_it_waits_for():
    front = Synchronizer(Settings(), print)
    assert front.explanation() == "No sensor topic has been found."
    front.use_inputs(LIDAR)
    assert front.explanation() == "No frame has come on /points."


@pytest.mark.parametrize("disparity", [12.5, 30.7, 61.3])
def test_a_large_stereo_pair_is_matched_to_a_fraction_of_a_pixel(disparity):
    grain = cv2.GaussianBlur(np.random.default_rng(0).uniform(0, 255, (420, 1100)).astype("f4"), (0, 0), 1.5)
    shifted = cv2.warpAffine(grain, np.array([[1, 0, -disparity], [0, 1, 0.0]]), (1100, 420), flags=cv2.INTER_CUBIC)
    pair = [
        Picture(0, "camera", np.clip(3 * image - dark, 0, 255).astype("u1"), "mono8")
        for image, dark in ((grain, 250), (shifted, 256))
    ]
    infos = tuple(dataclasses.replace(calibration(baseline=side), width=1100, height=420) for side in (0.0, 0.3))
    depths = stereo_frame(*pair, infos, Settings().stereo).cloud.points[:, 2]
    assert np.isfinite(depths).mean() > 0.8
    assert np.nanpercentile(np.abs(FOCAL * 0.3 / depths - disparity), 80) < 0.15


def test_the_ground_behind_a_railing_is_coloured_through_it(rig):
    bars = [box((4, 4.02), (y, y + 0.02), (0, 1.1)) for y in np.arange(-1.5, 1.5, 0.12)]
    vehicle = rig(dataclasses.replace(LIDAR, camera=CameraTopics("/image", "/info")), SETTINGS)
    vehicle.feed("/info", calibration())
    vehicle.directions = beams(rings=120)
    for _ in range(2):
        vehicle.look(boxes=bars)
        vehicle.feed("/image", Picture(vehicle.stamp, "camera", striped(render(CAMERA, bars)[1]), "rgb8"))
    vehicle.finish()
    behind = vehicle.region(5.5, -1, 7, 1)
    assert behind.has_color[behind.measured].mean() > 0.6
