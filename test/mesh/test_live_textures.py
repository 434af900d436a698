"""The textures that are laid over the live mesh."""

import io
import time

import numpy as np
import pytest
from made_street import gray_at, map_street
from PIL import Image

from terrain_recon.config.settings import Settings
from terrain_recon.map.snapshot import TileChanges
from terrain_recon.map.terrain_map import open_map
from terrain_recon.mesh.live import LiveMesh
from terrain_recon.mesh.live_textures import LiveTextures

CENTER = (1.0, 0.0)


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    map_street(path := tmp_path_factory.mktemp("street") / "a.terrain", has_van=False)
    with open_map(path) as terrain:
        mesh = LiveMesh(terrain.graph, Settings())
        for now in range(20):
            mesh.step(terrain.graph, TileChanges({}, {}), (6.4, 0.0), now)
        assert mesh.idle
        yield terrain, mesh.shown


class Viewer:
    def __init__(self, street):
        self.terrain, self.shown = street
        self.textures = LiveTextures(2.0)
        self.markers = {}
        self.used = set()

    def step(self, now, changed=(), most_bytes=1e9, most_triangles=10**9):
        self.textures.follow(self.shown, changed, now)
        self.textures.begin_batch(self.shown, self.terrain.graph, self.terrain.album, CENTER, now)
        for number, marker in self.textures.take(CENTER, most_bytes, most_triangles):
            if marker is None:
                del self.markers[number]
            else:
                assert number not in self.used
                self.used.add(number)
                self.markers[number] = marker

    def settle(self, now, **budgets):
        deadline = time.monotonic() + 600
        self.step(now, **budgets)
        while not self.textures.is_idle:
            assert time.monotonic() < deadline
            time.sleep(0.02)
            self.step(now, **budgets)

    @property
    def corners(self):
        return np.concatenate([marker.corners + np.array([*marker.origin, 0]) for marker in self.markers.values()])


def test_a_settled_map_gets_its_photos_and_what_stereo_saw(street):
    viewer = Viewer(street)
    viewer.settle(0)
    assert viewer.corners[:, 2].max() > 5
    shown, true = [], []
    for marker in viewer.markers.values():
        weights = np.random.default_rng(0).dirichlet((1, 1, 1), 20)
        points = (weights @ marker.corners.reshape(-1, 3, 3)).reshape(-1, 3) + np.array([*marker.origin, 0])
        texture = np.asarray(Image.open(io.BytesIO(marker.jpeg)))
        column, row = ((weights @ marker.uv.reshape(-1, 3, 2)).reshape(-1, 2) * texture.shape[1::-1]).astype(int).T
        on_road = (abs(points - (9, 0, 0)) < (4, 1.5, 0.1)).all(axis=1)
        shown += texture[row, column, 0][on_road].tolist()
        true += gray_at(points[on_road] * (1, 1, 0)).tolist()
    assert len(shown) > 50
    assert np.corrcoef(shown, true)[0, 1] > 0.7


def test_a_changed_tile_loses_its_textures_until_it_has_settled(street):
    viewer = Viewer(street)

    def covers_the_tile():
        return (abs(viewer.corners[:, :2] - (9.6, 3.2)) < 2.5).all(axis=1).any()

    viewer.settle(0)
    assert covers_the_tile()
    viewer.step(10, changed=[(1, 0)])
    viewer.step(11)
    assert not covers_the_tile()
    viewer.settle(13)
    assert covers_the_tile()


def test_textures_keep_to_the_budgets(street):
    viewer = Viewer(street)
    viewer.settle(0)
    half = len(viewer.corners) // 6
    viewer.step(0, most_triangles=half)
    assert 0 < len(viewer.corners) / 3 <= half
    before = len(viewer.markers)
    viewer.step(1, most_bytes=0)
    assert len(viewer.markers) == before
    viewer.step(2, most_bytes=1)
    assert len(viewer.markers) == before + 1
