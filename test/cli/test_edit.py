import shutil

import numpy as np
import pytest
from made_site import EAST, NORTH, ROOF, ROOF_HEIGHT, ground, make_site

from terrain_recon import MapBuilder, TerrainError, open_map
from terrain_recon.cli.edit import edit

AROUND_THE_ROOF = " ".join(f"{EAST + x},{NORTH + y}" for x, y in ((19, 3), (25, 3), (25, 9), (19, 9)))


@pytest.fixture
def site(tmp_path):
    return make_site(tmp_path / "site.terrain")


def tops(path):
    """Above the ground, at the roof and away from it."""
    places = np.array([ROOF, (12, 17)]) + 0.05
    with open_map(path) as terrain:
        return terrain.heights_at(places + np.array([EAST, NORTH]), "surface") - ground(*places.T)


def test_clearing_the_structure_keeps_the_ground_and_the_old_map(cli, site):
    assert "site.1.terrain" in cli("edit", site, "--clear", AROUND_THE_ROOF, "--structure-only").stdout
    assert tops(site) == pytest.approx([0, 0], abs=0.01)
    assert tops(site.with_suffix(".1.terrain")) == pytest.approx([ROOF_HEIGHT, 0], abs=0.02)
    assert sorted(file.name for file in site.parent.iterdir()) == ["site.1.terrain", "site.terrain"]


def test_clearing_into_another_file_leaves_the_map_as_it_is(site, tmp_path):
    original = site.read_bytes()
    edit(site, AROUND_THE_ROOF, output=tmp_path / "cleared.terrain")
    assert tops(tmp_path / "cleared.terrain") == pytest.approx([np.nan, 0], abs=0.01, nan_ok=True)
    with open_map(tmp_path / "cleared.terrain") as terrain:
        assert (terrain.crs, len(terrain.trajectory())) == ("EPSG:32632", 27)
    with pytest.raises(TerrainError, match="--overwrite"):
        edit(site, AROUND_THE_ROOF, output=tmp_path / "cleared.terrain")
    assert site.read_bytes() == original


@pytest.mark.parametrize(("polygon", "words"), [("0,0 1,0 1,1", "holds no terrain"), ("0,0 9e7,0 0,9e7", "whole map")])
def test_an_edit_that_fails_leaves_no_trace(site, polygon, words):
    original = site.read_bytes()
    with pytest.raises(TerrainError, match=words):
        edit(site, polygon)
    assert [file.read_bytes() for file in site.parent.iterdir()] == [original]


def test_a_map_that_is_being_written_is_refused(site):
    with MapBuilder(site, resume=True), pytest.raises(TerrainError, match="Another process"):
        edit(site, AROUND_THE_ROOF)


def test_a_map_of_the_first_format_is_edited(tmp_path, pytestconfig):
    path = tmp_path / "old.terrain"
    shutil.copy(pytestconfig.rootpath / "test" / "fixtures" / "format-1.terrain", path)
    with open_map(path) as terrain:
        before = terrain.region()
    west, south, east, north = before.bounds
    middle = np.median(before.centers()[0][np.nonzero(before.measured)[1]]) + 0.05
    edit(path, f"{west},{south} {middle},{south} {middle},{north} {west},{north}")
    with open_map(path) as terrain:
        after = terrain.region((west, south, east, north))
    np.testing.assert_array_equal(after.measured, before.measured & (before.centers()[0] > middle))
