import numpy as np
import pytest
from PIL import Image

from terrain_recon.config.film import RenderOptions
from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError, TerrainError
from terrain_recon.map.terrain_map import open_map
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.pipeline.photos import recorded_views
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.render.comparison import render_beside_photos
from terrain_recon.render.engine import load_open3d
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario

try:
    load_open3d()
except TerrainError as error:
    pytest.skip(str(error), allow_module_level=True)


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
