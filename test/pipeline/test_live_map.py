"""What the mapper's services do with maps, apart from ROS."""

import numpy as np
import pytest
from made_maps import make_map
from map_checks import all_rows

from terrain_recon import TerrainError, open_map
from terrain_recon.config.settings import Settings
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Picture, PoseReading
from terrain_recon.pipeline.live_map import LiveMap


@pytest.fixture
def mapper(tmp_path):
    """It has no `node.output`."""
    live = LiveMap(Settings().updated({"node.folder": tmp_path, "heading.correction": "never"}), print, lambda _: None)
    yield live
    live.pipeline.close()


def drive_at(mapper, x, frame="map"):
    mapper.pipeline.use_inputs(Inputs(PoseInput("pose", "/odom"), height_map="/height_map"))
    stamp = (1000 + x) * SECOND
    mapper.pipeline.feed(encode("/odom", PoseReading(stamp, frame, "base_link", np.array([x, 0.0, 0]), np.eye(4)[3])))
    mapper.pipeline.feed(encode("/height_map", Picture(stamp, "base_link", np.ones((20, 20), np.int16), "16SC1")))
    mapper.pipeline.finish()


def drives_by_file(folder):
    found = {}
    for path in folder.glob("*.terrain"):
        with open_map(path) as terrain:
            found[path.stem] = terrain.trajectory()[:, 1].round().tolist()
    return found


def test_a_save_after_a_reset_keeps_the_first_map(mapper, tmp_path):
    drive_at(mapper, 100)
    mapper.save("")
    mapper.reset()
    drive_at(mapper, 200)
    mapper.save("")
    mapper.save("")
    assert drives_by_file(tmp_path) == {"map.1": [100], "map": [200]}


def test_a_load_and_a_reset_keep_a_map_that_was_never_saved(mapper, tmp_path):
    make_map(tmp_path / "site.terrain", lambda x, y: 0.0, (0, 0, 6, 6))
    drive_at(mapper, 100)
    assert "map.1.terrain" in mapper.reset()
    drive_at(mapper, 200)
    assert "map.2.terrain" in mapper.load("site")
    assert drives_by_file(tmp_path) == {"map.1": [100], "map.2": [200], "site": []}


def test_a_save_of_a_drive_that_is_lost_says_so_and_writes_it_as_a_map_of_its_own(mapper, tmp_path):
    before = all_rows(path := make_map(tmp_path / "site.terrain", lambda x, y: 0.0, (0, 0, 6, 6)))
    mapper.load("site")
    drive_at(mapper, 100, frame="odom")
    for _ in range(2):
        assert "could not be placed" in mapper.save("")
        assert drives_by_file(tmp_path) == {"site": [], "site.unplaced": [100]}
    mapper.pipeline.close()
    assert all_rows(path) == before
    with open_map(tmp_path / "site.unplaced.terrain") as terrain:
        assert terrain.frame_id == "odom"
        assert terrain.heights_at((100, 0)) == pytest.approx(0.01, abs=1e-3)


def test_a_clearing_keeps_the_map_as_it_was_and_never_empties_it(mapper, tmp_path):
    make_map(tmp_path / "site.terrain", lambda x, y: 0.0, (0, 0, 6, 6))
    mapper.load("site")
    with pytest.raises(TerrainError, match="holds the whole map"):
        mapper.clear("0,0 6,0 6,6 0,6", structure_only=False)
    mapper.clear("0,0 3,0 3,6 0,6", structure_only=False)
    for name, cells in (("site", 1800), ("site.1", 3600)):
        with open_map(tmp_path / f"{name}.terrain") as terrain:
            assert terrain.region().measured.sum() == cells
