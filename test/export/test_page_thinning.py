"""The page of a large map costs one walk over it, and shows the same things more coarsely."""

from collections import Counter

import numpy as np
import pytest
from made_maps import make_map

from terrain_recon import open_map
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.export.rasters.cutout import Cutout
from terrain_recon.export.web import structure, voxels
from terrain_recon.export.web.gathering import gather
from terrain_recon.map.reader import MapReader

LENGTH, WALL_Y, WALL_TOP = 800, 3.05, 3.0


@pytest.fixture(scope="module")
def road(tmp_path_factory):
    """Far more tiles than the map's cache holds, with a wall along it."""
    wall = np.mgrid[0.05:LENGTH:0.1, WALL_Y : WALL_Y + 0.01, 0.15:WALL_TOP:0.1].reshape(3, -1).T
    path = tmp_path_factory.mktemp("road") / "m.terrain"
    return make_map(path, lambda x, y: 0.0, (0, -6, LENGTH, 6), structure=wall)


@pytest.fixture
def few_triangles(monkeypatch):
    for module in (voxels, structure):
        monkeypatch.setattr(module, "MOST_TRIANGLES", 10_000)


def test_the_map_is_read_once_and_meshed_only_coarsely(road, few_triangles, monkeypatch, tmp_path):
    reads, meshes = Counter(), []
    patch, mesh_samples = MapReader.submap, structure.mesh_samples

    def meshing(samples, origin, bounds, resolution, detail, keep):
        meshes.append((detail.level, mesh_samples(samples, origin, bounds, resolution, detail, keep)))
        return meshes[-1][1]

    monkeypatch.setattr(MapReader, "submap", lambda reader, at, key: reads.update([at]) or patch(reader, at, key))
    monkeypatch.setattr(structure, "mesh_samples", meshing)
    monkeypatch.setattr(voxels, "_PROBED_TILES", 7)
    with open_map(road) as terrain:
        assert "the structure has" in terrain.export(tmp_path / "m.html")
    assert reads.total() < 1.3 * len(reads)
    assert {level for level, _ in meshes} == {2}
    x, y, z = np.concatenate([mesh.vertices + np.r_[mesh.origin, 0] for _, mesh in meshes]).T
    assert (x.min(), x.max(), z.min(), z.max()) == pytest.approx((0, LENGTH, 0, WALL_TOP), abs=0.4)
    assert np.abs(y - WALL_Y).max() < 0.1


def test_halving_keeps_the_mean_height_and_the_worst_traversability(tmp_path):
    path = make_map(tmp_path / "m.terrain", lambda x, y: 0.1 * x + (y > 0.1), (-8, -8, 8, 8))
    with open_map(path) as terrain:
        fine = gather(Cutout.of(terrain), VehicleSettings(), True, lambda _: None).ground
    coarse = fine.halved().halved()
    assert (coarse.stride, len(coarse.values("height"))) == (4, len(fine.values("height")) / 16)
    assert coarse.values("height").mean() == pytest.approx(fine.values("height").mean(), abs=1e-3)
    chunk = coarse.chunks[0, 0]
    assert (chunk["height"][0, 5], chunk["traversability"][0, 5]) == (pytest.approx(0.97, abs=5e-4), 0)
    assert chunk["traversability"][15, 5] > 0.5
    # The step's sample is still measured and no possible drop, and no sample has gained a photo.
    assert (chunk["measured"][0, 5], chunk["drop"][0, 5]) == (1, 0)
    assert np.isnan(chunk["red"]).all()
