"""A channel that is named only where it is measured goes wherever the map goes."""

import sqlite3

import numpy as np
import pytest
import rasterio
from fusing import Fuser
from made_maps import make_atlas, make_submaps, store_submaps
from scenes import box

from terrain_recon import TerrainError, open_map
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.channels import KINDS, ExtraChannel
from terrain_recon.map.codec import DamageError, decode_submap, encode_submap, packed, unpacked
from terrain_recon.map.region import read_cells, read_channel
from terrain_recon.map.submap import VOXEL
from terrain_recon.map.submap_merging import merge_submaps
from terrain_recon.mapping.merge import merge_maps

HEAT = ExtraChannel("heat: °C", "value")
COVER = ExtraChannel("cover", "class")
CRATE = box((4.05, 5), (-0.5, 0.5), (0, 1.0))
GRASS, GRAVEL, WOOD = 0, 7, 300


def sensors(heat=20.0, wrong=0.0):
    """The north is grass and the south gravel. The crate is of wood, and 50 degrees warmer."""
    random = np.random.default_rng(0)

    def measure(points):
        on_crate = points[:, 2] > 0.01
        cover = np.where(on_crate, WOOD, np.where(points[:, 1] > 0, GRASS, GRAVEL))
        cover = np.where(random.random(len(points)) < wrong, random.integers(10, 20, len(points)), cover)
        return {HEAT: np.where(on_crate, heat + 50, heat), COVER: cover}

    return measure


def fused(**options):
    fuser = Fuser()
    fuser.look([CRATE], times=9, measure=sensors(**options))
    return fuser


def submaps_of(fuser):
    fuser.atlas.retire_all()
    return [fuser.atlas.submap(number) for number in fuser.atlas.rows]


def values(graph, channel, x, y):
    """The values in the square metre whose south-western corner is given, which must be mostly known."""
    found = read_channel(graph, channel, round(10 * x), round(10 * y), 10, 10)
    assert np.isfinite(found).mean() > 0.5
    return found[np.isfinite(found)]


def test_values_are_averaged_and_classes_outvote_noise():
    fuser = fused(heat=10.0, wrong=0.2)
    fuser.look([CRATE], times=9, measure=sensors(heat=30.0, wrong=0.2))
    fuser.look([CRATE])  # A scan that measures none of them changes none.
    graph = fuser.atlas.graph
    assert values(graph, HEAT, 2.5, 1) == pytest.approx(20, abs=1e-3)
    assert (values(graph, COVER, 2.5, 1) == GRASS).all()
    assert (values(graph, COVER, 2.5, -2) == GRAVEL).all()
    tile = graph.read((0, 0))
    on_crate = tile.structure["z"] > 0.2
    assert on_crate.sum() > 40
    assert tile.channels[HEAT].structure[on_crate] == pytest.approx(70, abs=1e-3)
    assert np.mean(tile.channels[COVER].structure[on_crate] == WOOD) > 0.99


def test_a_point_whose_measurement_is_nan_has_no_value():
    fuser = Fuser()
    fuser.look(measure=lambda points: sensors()(points) | {HEAT: np.where(points[:, 1] > 0, 0.0, np.nan)})
    assert (values(fuser.atlas.graph, HEAT, 2.5, 1) == 0).all()
    assert np.isnan(read_channel(fuser.atlas.graph, HEAT, 25, -20, 10, 10)).all()


def test_channels_change_nothing_else_even_if_they_begin_later_and_take_no_room_in_a_map_without():
    plain = Fuser()
    plain.look([CRATE], times=6)
    late = Fuser()
    late.look([CRATE], times=3)
    late.look([CRATE], times=3, measure=sensors())
    cells = [read_cells(fuser.atlas.graph, -100, -100, 200, 200, "surface").tobytes() for fuser in (plain, late)]
    assert cells[0] == cells[1]
    assert values(late.atlas.graph, HEAT, 2.5, 1) == pytest.approx(20)
    assert {submap.voxels.dtype for submap in submaps_of(plain)} == {VOXEL}
    assert VOXEL.itemsize == 20
    assert not plain.atlas.graph.read((0, 0)).channels
    assert not plain.atlas.records


def test_they_move_with_their_keyframe():
    fuser = fused()
    fuser.atlas.move({0: Transform.from_euler((100, 50, 1), yaw=np.pi)})
    assert (values(fuser.atlas.graph, COVER, 96.5, 48) == GRASS).all()
    assert (values(fuser.atlas.graph, COVER, 96.5, 51) == GRAVEL).all()


def test_laps_are_combined_by_the_same_rules_before_and_after_their_submaps_are_merged():
    without = Fuser()
    without.look([CRATE], times=9)
    atlas = make_atlas(submaps_of(without))
    laps = []
    for heat in (10.0, 30.0):
        laps.append(atlas.add_keyframe(Transform.identity()))
        for submap in submaps_of(fused(heat=heat)):
            atlas.add(submap, laps[-1])
    count = len(atlas)
    for _ in range(2):
        assert values(atlas.graph, HEAT, 2.5, 1) == pytest.approx(20, abs=1e-3)
        merge_submaps(atlas, dict.fromkeys(laps, 0))
    assert len(atlas) == count // 3


def test_they_are_stored_merged_with_a_map_that_lacks_them_and_exported(tmp_path):
    first = store_submaps(tmp_path / "first.terrain", make_submaps(lambda x, y: 0 * x, (12.8, -6, 19, 6)))
    second = store_submaps(tmp_path / "second.terrain", submaps_of(fused()))
    merge_maps([first, second], tmp_path / "both.terrain", warn=pytest.fail)
    with open_map(tmp_path / "both.terrain") as terrain:
        assert np.nanmax(terrain.layer(HEAT.name)) == 70
        assert np.isnan(terrain.layer(HEAT.name, (13, -6, 19, 6))).all()
        terrain.export(tmp_path / "cover.tif", layer="cover")
        with pytest.raises(TerrainError, match=r"no layer 'cove'.*cover"):
            terrain.layer("cove")
    with rasterio.open(tmp_path / "cover.tif") as raster:
        assert [value[0] for value in raster.sample([(2.55, 1.05), (2.55, -1.05), (4.05, 0.05)])] == [
            GRASS,
            GRAVEL,
            WOOD,
        ]


def test_fusion_goes_on_with_a_stored_submap_though_it_no_longer_measures_the_channel():
    atlas = make_atlas([decode_submap(submap.key, encode_submap(submap)) for submap in submaps_of(fused())])
    atlas.reuses_submaps = True
    count = len(atlas)
    Fuser(atlas=atlas).look([CRATE])
    assert len(atlas.active) == len(atlas) == count
    assert values(atlas.graph, HEAT, 2.5, 1) == pytest.approx(20)


def test_a_submap_whose_channels_are_cut_short_or_of_an_unknown_kind_is_damaged():
    blob = encode_submap(submaps_of(fused())[0])
    data = bytes(unpacked(blob[4:]))
    for spoilt in (data[:-1], data.replace(b'"class"', b'"clasp"')):
        with pytest.raises(DamageError):
            decode_submap((0, 0), blob[:4] + packed(spoilt))


def test_a_map_whose_list_of_channels_is_damaged_opens_and_a_merge_mends_the_list(tmp_path):
    path = store_submaps(tmp_path / "map.terrain", submaps_of(fused()))
    database = sqlite3.connect(path)
    with database:
        assert database.execute("UPDATE records SET data = x'ff00' WHERE name = 'channels'").rowcount == 1
    database.close()
    merge_maps([path], tmp_path / "mended.terrain", warn=pytest.fail)
    with open_map(tmp_path / "mended.terrain") as terrain:
        assert np.nanmax(terrain.layer(HEAT.name)) == 70


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_takes_its_first_measurement_as_it_is(kind):
    assert KINDS[kind].combine(0.0, 0, -3.0, 1) == (-3.0, 1)
