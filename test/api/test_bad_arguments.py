"""A wrong argument raises TerrainError, and costs nothing that was added before."""

import numpy as np
import pytest

from terrain_recon import MapBuilder, TerrainError, open_map

SCAN = np.mgrid[-3:3:0.1, -3:3:0.1, -1.5:-1:1].reshape(3, -1).T
MOUNT = {"mounts.lidar": [0, 0, 1.5, 0, 0, 0]}
RAGGED = [(0, 0, 0), (1, 2), (3, 4, 5)]
NAN = float("nan")

WRONG_ADDITIONS = {
    "NaN stamp": lambda builder: builder.add_pose(NAN, (0, 0, 0)),
    "infinite stamp": lambda builder: builder.add_points(np.inf, SCAN),
    "milliseconds": lambda builder: builder.add_points(1.7e12, SCAN),
    "no stamp": lambda builder: builder.add_height_map(None, np.zeros((9, 9))),
    "ragged points": lambda builder: builder.add_points(100, RAGGED),
    "ragged matrix": lambda builder: builder.add_pose(100, RAGGED),
    "words": lambda builder: builder.add_points(100, "scan.pcd"),
    "16-bit colours": lambda builder: builder.add_points(100, SCAN, np.full(SCAN.shape, 40_000)),
    "no frame": lambda builder: builder.add_points(100, SCAN, frame=None),
}
WRONG_QUERIES = {
    "NaN bounds": lambda terrain: terrain.region((NAN, 0, 1, 1)),
    "infinite bounds": lambda terrain: terrain.layer("slope", (0, 0, np.inf, 1)),
    "three bounds": lambda terrain: terrain.region((0, 0, 1)),
    "swapped bounds": lambda terrain: terrain.region((2, 0, -2, 1)),
    "ragged points": lambda terrain: terrain.heights_at(RAGGED),
    "one coordinate": lambda terrain: terrain.heights_at([1.0]),
    "ragged polygon": lambda terrain: terrain.check(RAGGED),
    "NaN polygon": lambda terrain: terrain.check([(0, 0), (1, NAN), (1, 1)]),
    "ragged path": lambda terrain: terrain.check(path=RAGGED),
    "flat path": lambda terrain: terrain.check(path=[0, 1, 2]),
    "NaN path": lambda terrain: terrain.check(path=[(0, 0), (NAN, 1)]),
    "no margin": lambda terrain: terrain.check(path=[(0, 0), (1, 1)], margin=None),
    "NaN fill": lambda terrain: terrain.layer("height", fill_size=NAN),
    "ragged crop": lambda terrain: terrain.export(terrain.path.with_suffix(".tif"), crop=RAGGED),
    "words for a number": lambda terrain: terrain.export(terrain.path.with_suffix(".glb"), tolerance="fine"),
    "no file": lambda terrain: terrain.diff(None),
}


def add_frames(builder, steps, colors=None):
    for step in steps:
        builder.add_pose(100 + step / 10, (0.3 * step, 0, 10))
        builder.add_points(100 + step / 10, SCAN, colors, frame="lidar")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with MapBuilder(path := tmp_path_factory.mktemp("site") / "site.terrain", MOUNT) as builder:
        add_frames(builder, range(5), np.tile([0.8, 0.4, 0.2], (len(SCAN), 1)))
    return path


@pytest.mark.parametrize("wrong", WRONG_ADDITIONS)
def test_a_wrong_addition_is_refused_and_the_rest_is_saved(wrong, tmp_path):
    with MapBuilder(tmp_path / "a.terrain", MOUNT) as builder:
        add_frames(builder, range(2))
        with pytest.raises(TerrainError):
            WRONG_ADDITIONS[wrong](builder)
        add_frames(builder, range(2, 4))
    with open_map(tmp_path / "a.terrain") as terrain:
        assert len(terrain.trajectory()) == 4


@pytest.mark.parametrize("wrong", WRONG_QUERIES)
def test_a_wrong_query_is_refused(wrong, site):
    with open_map(site) as terrain, pytest.raises(TerrainError):
        WRONG_QUERIES[wrong](terrain)


def test_colours_from_0_to_1_are_shares_of_full_brightness(site):
    with open_map(site) as terrain:
        region = terrain.region((0, -1, 1, 1))
    assert region.has_color.all()
    assert (region.color == (204, 102, 51)).all()


def test_a_closed_builder_and_a_closed_map_say_that_they_are_closed(site, tmp_path):
    with MapBuilder(tmp_path / "a.terrain", MOUNT) as builder:
        add_frames(builder, range(2))
    with open_map(site) as terrain:
        pass
    for use in (
        lambda: add_frames(builder, [3]),
        lambda: builder.add_points(101, SCAN),
        lambda: builder.add_height_map(101, np.zeros((9, 9))),
        builder.region,
        terrain.region,
        terrain.trajectory,
    ):
        with pytest.raises(TerrainError, match="closed"):
            use()
