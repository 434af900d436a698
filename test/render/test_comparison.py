import numpy as np
import pytest
from made_maps import make_map
from made_messages import write_ros2
from made_poses import straight
from PIL import Image, ImageSequence

from terrain_recon.config.film import RenderOptions
from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.terrain_map import open_map
from terrain_recon.messages.encode import encode
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.pipeline.photos import recorded_views
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.render.comparison import render_beside_photos
from terrain_recon.sensors.cameras.lens import Lens, View
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario


def record(path, camera):
    with BagWriter(path) as writer:
        for raw in Drive(Scenario("street", "lidar", (Leg(1.5, 5),), points=16_000, reach=20, camera=camera)):
            writer.write(raw)
    return path


def test_the_render_from_the_recorded_camera_matches_its_photo(tmp_path):
    bag, warnings = record(tmp_path / "bag", camera=True), []
    build_map(Job(bag, Settings()), tmp_path / "a.terrain", warnings.append)
    with open_map(tmp_path / "a.terrain") as terrain:
        views = recorded_views(terrain, bag, warnings.append, lambda share: None, 0.5)
        render_beside_photos(terrain, tmp_path / "a.png", RenderOptions(), views)
        with pytest.raises(InputError, match="no camera"):
            next(recorded_views(terrain, record(tmp_path / "blind", camera=False), warnings.append, lambda share: None))
    photo, render = (half[-50:] for half in np.split(np.asarray(Image.open(tmp_path / "a.png"), float), 2))
    assert np.median(np.abs(render - photo)) < 8
    assert np.corrcoef(render.ravel(), photo.ravel())[0, 1] > 0.7


@pytest.mark.parametrize(
    ("stamps", "fps", "shown"),
    [
        ((0, 100, 200), 50, [100, 100, 100]),
        ((0, 100, 400, 500), 20, [100, 300, 100, 100]),
        ((0, 50, 100, 150, 200, 250), 10, [100, 100, 100]),
        ((0, 3_600_000, 0, 100), 10, [2000, 100, 100]),  # the clock leaps, and leaps back
        ((0,), 10, [100]),
    ],
)
def test_a_movie_shows_each_photo_for_the_milliseconds_until_the_next(tmp_path, stamps, fps, shown):
    lens, pose = Lens(16.0, 16.0, 7.5, 7.5), Transform.from_euler((3, 3, 2), np.pi)
    views = (View(np.full((16, 16, 3), 40 * i, np.uint8), lens, pose, ms * 10**6) for i, ms in enumerate(stamps))
    with open_map(make_map(tmp_path / "a.terrain", lambda x, y: 0 * x, (0, 0, 6, 6))) as terrain:
        render_beside_photos(terrain, tmp_path / "a.gif", RenderOptions(fps=fps), views)
    with Image.open(tmp_path / "a.gif") as movie:
        assert [frame.info["duration"] for frame in ImageSequence.Iterator(movie)] == shown


def test_another_recording_is_refused_with_no_advice_to_change_settings(tmp_path):
    poses = [encode(topic, pose) for pose in straight(1) for topic in ("/odom", "/odom2")]
    with (
        open_map(make_map(tmp_path / "a.terrain", lambda x, y: 0 * x, (0, 0, 6, 6))) as terrain,
        pytest.raises(InputError, match="the recording that it was built from") as refusal,
    ):
        next(recorded_views(terrain, write_ros2(tmp_path / "bag", poses), pytest.fail, lambda share: None))
    assert "--set" not in str(refusal.value)
