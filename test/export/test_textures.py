"""Photos in the map, and the textures and stereo structure that exports make of them."""

import io
import sqlite3

import numpy as np
import pytest
import shapely
import trimesh
from made_street import CRATE, HOUSE, gray_at, map_street, surface_samples
from PIL import Image

from terrain_recon import open_map
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.checkpoint import AtlasCheckpoint
from terrain_recon.map.photo import Photo, PhotoCamera
from terrain_recon.mapping.merge import merge_maps
from terrain_recon.messages import ros_types
from terrain_recon.messages.inputs import TopicInfo
from terrain_recon.pipeline.editing import clear_stored
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.recordings.topics.selection import select_inputs
from terrain_recon.sensors.cameras.lens import Lens, View
from terrain_recon.sensors.cameras.lookup import colors_towards
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    path = tmp_path_factory.mktemp("street") / "street.terrain"
    assert map_street(path) == []
    return path


def exported(path, **options):
    with open_map(path) as terrain:
        terrain.export(path.with_suffix(".glb"), **options)
    return surface_samples(path.with_suffix(".glb"))


@pytest.fixture(scope="module")
def samples(street):
    return exported(street)


def on_road(points, west=5, east=13):
    x, y, z = points.T
    return (x > west) & (x < east) & (abs(y) < 0.9) & (abs(z) < 0.1)


def is_green(colors):
    return colors[:, 1] > colors[:, [0, 2]].max(axis=1) + 60


def test_a_photo_is_stored_every_metre_and_a_half(street):
    with open_map(street) as terrain:
        assert terrain.album.rows["pose"][:, 0, 3] == pytest.approx(np.arange(0, 9.7, 1.6))
        assert len(terrain.trajectory()) == 13  # The pairs are not counted as frames.


def test_the_road_and_the_wall_show_detail_finer_than_a_cell(samples):
    points, colors, from_photo = samples
    x, y, z = points.T
    wall = (abs(x - HOUSE[0, 0] + 0.05) < 0.05) & (abs(y) < 1) & (z > 0.5) & (z < 1.7) & from_photo
    for chosen, axis, place in ((on_road(points), 2, 0.0), (wall, 0, HOUSE[0, 0])):
        assert chosen.sum() > 300
        assert from_photo[chosen].all()
        true = points[chosen]
        true[:, axis] = place
        assert np.corrcoef(colors[chosen, 0], gray_at(true))[0, 1] > 0.85


def test_neither_the_van_nor_the_sky_is_painted_on(samples):
    _, colors, from_photo = samples
    red, green, blue = colors[from_photo].T
    assert (red > green + 60).mean() < 1e-3
    assert (blue > red + 60).mean() < 1e-3


def test_what_no_camera_saw_is_plain(samples):
    points, colors, from_photo = samples
    behind = points[:, 0] < 0
    assert behind.sum() > 1000
    assert not from_photo[behind].any()
    assert np.ptp(colors[behind], axis=0).max() < 10


def test_stereo_adds_the_upper_storey_and_no_sky(samples):
    points = samples[0]
    high = points[points[:, 2] > 2.5]
    assert np.maximum(HOUSE[0] - high, high - HOUSE[1]).max() < 0.5
    assert np.percentile(abs(high[(abs(high[:, 1]) < 4) & (high[:, 2] < 5), 0] - HOUSE[0, 0]), 99) < 0.15
    covered = np.histogram2d(high[:, 1], high[:, 2], (16, 5), ((-4, 4), (2.5, 5)))[0] > 0
    assert covered.mean() > 0.95


def test_without_photos_the_map_is_the_same_and_has_none(street, tmp_path):
    map_street(tmp_path / "plain.terrain", {"photos.keep": False})
    with open_map(street) as with_photos, open_map(tmp_path / "plain.terrain") as plain:
        assert len(plain.album) == 0
        np.testing.assert_array_equal(plain.region(layer="surface").height, with_photos.region(layer="surface").height)


def test_exposure_is_levelled(tmp_path):
    map_street(tmp_path / "flicker.terrain", gain=lambda x: (0.7, 1.3)[round(x / 1.6) % 2], has_van=False)
    points, colors, _ = exported(tmp_path / "flicker.terrain")
    stretches = [on_road(points, x, x + 0.4) for x in np.arange(3.6, 13, 0.4)]
    gains = [colors[chosen, 0].mean() / gray_at(points[chosen] * (1, 1, 0)).mean() for chosen in stretches]
    assert max(gains) / min(gains) < 1.15


def test_textures_are_powers_of_two(street, samples):
    meshes = trimesh.load(street.with_suffix(".glb"), force="scene").geometry.values()
    sizes = [mesh.visual.material.baseColorTexture.size for mesh in meshes if "photos" in mesh.visual.material.name]
    assert sizes
    assert all(side.bit_count() == 1 for size in sizes for side in size)


def test_what_is_cleared_leaves_its_place_and_the_photos(street, samples, cli, tmp_path):
    assert is_green(samples[1]).sum() > 300
    (west, south, _), (east, north, _) = CRATE[0] - 0.3, CRATE[1] + 0.3
    corners = f"{west},{south} {east},{south} {east},{north} {west},{north}"
    cli("edit", street, "--clear", corners, "--structure-only", "-o", tmp_path / "cleared.terrain")
    points, colors, _ = exported(tmp_path / "cleared.terrain")
    assert not is_green(colors[shapely.intersects_xy(shapely.box(west, south, east, north), *points.T[:2])]).any()
    with open_map(tmp_path / "cleared.terrain") as terrain:
        for number in terrain.album.rows["number"]:
            assert not is_green(terrain.album.read(number).pixels.reshape(-1, 3).astype(int)).any()


def test_clearing_removes_what_only_stereo_saw(street, tmp_path):
    clear_stored(street, lambda crs: shapely.box(16, 0, 22, 7), True, tmp_path / "half.terrain", False, print)
    points = exported(tmp_path / "half.terrain")[0]
    high = points[points[:, 2] > 2.5]
    assert high[:, 1].min() < -4
    assert high[:, 1].max() < 0.3


def test_stripping_leaves_no_trace_of_a_photo(street, cli, tmp_path):
    said = cli("edit", street, "--strip-photos", "-o", tmp_path / "bare.terrain").stdout
    assert "Removed 7 photos." in said
    assert b"JFIF" in street.read_bytes()
    assert b"JFIF" not in (tmp_path / "bare.terrain").read_bytes()
    assert not exported(tmp_path / "bare.terrain")[2].any()
    assert "--strip-photos" in cli("edit", street, ok=False).stderr


def test_a_merged_map_has_the_photos(street, samples, tmp_path):
    merge_maps([street], tmp_path / "copy.terrain", print)
    with open_map(street) as first, open_map(tmp_path / "copy.terrain") as copy:
        np.testing.assert_allclose(copy.album.rows["pose"], first.album.rows["pose"], atol=1e-6)
        np.testing.assert_array_equal(copy.album.rows["compared"], first.album.rows["compared"])
        np.testing.assert_array_equal(copy.album.read(3).pixels, first.album.read(3).pixels)


def test_a_damaged_photo_is_left_out_with_a_warning(street, tmp_path):
    (path := tmp_path / "damaged.terrain").write_bytes(street.read_bytes())
    with sqlite3.connect(path) as database:
        database.execute("UPDATE records SET data = substr(data, 1, 5000) WHERE name = 'photos/2'")
    database.close()
    with open_map(path) as terrain:
        terrain.export(tmp_path / "damaged.glb")
        assert "photos" in terrain.damage_warning()
    assert surface_samples(tmp_path / "damaged.glb")[2].any()


def offer(atlas, x):
    pose = Transform.from_euler((x, 0, 1), -np.pi / 2, 0, -np.pi / 2)
    if atlas.photos.is_due(pose):
        depths = np.zeros((8, 8), np.uint8)
        photo = Photo(np.zeros((16, 16, 3), np.uint8), depths, depths)
        atlas.photos.add(PhotoCamera(pose, (9, 9, 8, 8), (16, 16)), photo, {})


def test_photos_follow_their_keyframes_and_are_rolled_back():
    atlas = Atlas(0.1, 2.0)
    offer(atlas, 0)
    second = atlas.add_keyframe(Transform.identity())
    offer(atlas, 10)
    atlas.move({second: Transform.from_euler((0, 0, 2), yaw=np.pi / 2)})
    assert atlas.photos.album().camera(2).pose.translation == pytest.approx((0, 10, 3))
    checkpoint = AtlasCheckpoint(atlas)
    offer(atlas, 20)
    checkpoint.roll_back()
    assert len(atlas.photos.album()) == 2
    atlas.hide([second])
    assert atlas.photos.album().rows["number"].tolist() == [1]


def test_laps_do_not_add_photos_without_bound():
    atlas = Atlas(0.1, 2.0)
    random = np.random.default_rng(0)
    counts = []
    for _ in range(12):
        for step, x in enumerate(np.arange(0, 150, 0.4) + random.uniform(0, 1.6)):
            if step % 25 == 0:
                atlas.add_keyframe(Transform.identity())
            offer(atlas, x)
        counts.append(sum(name.startswith("photos/") for name in atlas.records))
    assert counts[0] == 94
    assert max(counts) < 94 + 40


def test_a_stored_photo_is_a_jpeg_file(street):
    with sqlite3.connect(f"file:{street}?mode=ro", uri=True) as database:
        (data,) = database.execute("SELECT data FROM records WHERE name = 'photos/1'").fetchone()
    database.close()
    assert Image.open(io.BytesIO(data[20:])).size == (400, 300)


def test_a_map_without_photos_is_textured_from_its_recording_as_if_it_had_them(tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        for raw in Drive(Scenario("street", "lidar", (Leg(1.5, 5),), points=16_000, reach=20, camera=True)):
            writer.write(raw)
    for name, keep in (("with", True), ("without", False)):
        build_map(Job(tmp_path / "bag", Settings().updated({"photos.keep": keep})), tmp_path / f"{name}.terrain", print)
    _, stored, is_stored = exported(tmp_path / "with.terrain")
    _, recorded, is_recorded = exported(tmp_path / "without.terrain", photos=tmp_path / "bag")
    assert is_recorded.sum() == pytest.approx(is_stored.sum(), rel=0.05)
    assert is_stored.sum() > 10_000
    assert recorded[is_recorded].mean(axis=0) == pytest.approx(stored[is_stored].mean(axis=0), abs=2)


@pytest.mark.parametrize("lens", [Lens(700, 700, 640, 360, -0.3, 0.08), Lens(400, 400, 640, 360, 0.02, fisheye=True)])
def test_a_stored_photo_has_no_distortion_and_is_scaled_down(lens):
    pixels = np.dstack([*np.indices((720, 1280)) // 6, np.full((720, 1280), 255)]).astype(np.uint8)
    view = View(pixels, lens._replace(widest=9.0), Transform.identity())
    pinhole = view.as_pinhole(600_000)
    directions = np.c_[np.random.default_rng(0).uniform(-0.35, 0.35, (50, 2)) * (2, 1), np.ones(50)]
    assert not pinhole.lens.has_distortion
    assert 590_000 < pinhole.pixels.size / 3 < 602_000
    assert colors_towards(pinhole, directions) == pytest.approx(colors_towards(view, directions).astype(int), abs=1)


def stereo_topics(*names):
    topics = [TopicInfo("/points", ros_types.POINT_CLOUD), TopicInfo("/odom", ros_types.ODOMETRY)]
    for name in names:
        for side in ("left", "right"):
            topics.append(TopicInfo(f"/{name}/{side}/image_rect", ros_types.IMAGE, encoding="rgb8", frame=name))
            topics.append(TopicInfo(f"/{name}/{side}/camera_info", ros_types.CAMERA_INFO, has_baseline=side == "right"))
    return topics


def test_every_pair_beside_a_lidar_is_found_and_is_no_source_of_frames():
    inputs = select_inputs(stereo_topics("front", "rear"), Settings())
    assert {right.image for _, right in inputs.laser_pairs} == {"/front/right/image_rect", "/rear/right/image_rect"}
    assert inputs.frame_topics == ("/points",)
    named = Settings().updated({"topics.points": "/points", "topics.left": "/front/left/image_rect"})
    assert len(select_inputs(stereo_topics("front"), named).laser_pairs) == 1
    apart = select_inputs(stereo_topics("front"), named.updated({"stereo.with_laser": False}))
    assert not apart.laser_pairs
    assert apart.frame_topics == ("/points", "/front/left/image_rect")
