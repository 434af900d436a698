import dataclasses

import numpy as np
import pytest
from made_maps import make_atlas, make_graph, make_map, make_submaps
from mesh_checks import sample_meshes

from terrain_recon.config.node import MeshSettings
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import COLORED, STRUCTURE, Tile, empty_tile, flat_tile
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import read_region
from terrain_recon.map.snapshot import TileChanges
from terrain_recon.map.terrain_map import open_map
from terrain_recon.mesh.change_detection import densities, structure_differs
from terrain_recon.mesh.live import LiveMesh
from terrain_recon.mesh.scheduler import JobKind
from terrain_recon.mesh.shading import base_colors, shade

TICK = 0.05


def hills(x, y):
    noise = np.random.default_rng(1).normal(0, 0.006, x.shape)
    return 2 * np.sin(x / 5) * np.cos(y / 7) + 0.15 * (y > 0.3 * x + 1) + noise


def lanes(x, y):
    return np.where((np.abs(y % 4 - 2) < 0.06)[..., None], (250, 250, 250), (70, 70, 80))


def state_of(graph):
    """A snapshot, or the tiles of a plain graph that has none."""
    return graph.snapshot() if hasattr(graph, "snapshot") else {key: TileGraph.read(graph, key) for key in graph.keys()}  # noqa: SIM118


class Viewer:
    """Applies updates as RViz would, and checks the budgets after each one."""

    def __init__(self, graph, **settings):
        self.settings = dataclasses.replace(MeshSettings(), **settings)
        self.graph, self.seen = graph, state_of(graph)
        self.live = LiveMesh(graph, Settings(mesh=self.settings))
        self.meshes, self.now, self.bytes = {}, 0.0, 0

    def step(self, position=(0, 0), **options):
        self.now += TICK
        before, self.seen = self.seen, state_of(self.graph)
        if isinstance(before, dict):
            keys = (key for key in before | self.seen if before.get(key) is not self.seen.get(key))
            tiles, changes = self.graph, TileChanges(dict.fromkeys(keys, 4096), {})
        else:
            tiles, changes = self.seen, self.seen.changes_since(before)
        updates = self.live.step(tiles, changes, position, self.now, **options)
        assert len({(update.namespace, update.number) for update in updates}) == len(updates)
        for update in updates:
            self.bytes += update.size
            self.meshes.pop(key := (update.namespace, update.number), None)
            if update.mesh:
                assert len(update.mesh.triangles)
                assert np.isfinite(update.mesh.vertices).all()
                self.meshes[key] = update.mesh
        assert len(self.meshes) <= self.settings.max_markers
        assert self.triangles <= self.settings.max_triangles
        return updates

    def settle(self, position=(0, 0), **options):
        for _ in range(5000):
            self.step(position, **options)
            if self.live.idle:
                return self
        raise AssertionError("the mesh never settles")

    @property
    def triangles(self):
        return sum(len(mesh.triangles) for mesh in self.meshes.values())

    def sample(self, region):
        return sample_meshes(list(self.meshes.values()), region)


@pytest.fixture(scope="module")
def field():
    graph = make_graph(hills, (-20, -20, 100, 30), color=lanes)
    return graph, read_region(graph, -200, -200, 1200, 500)


@pytest.mark.parametrize("settings", [{}, {"max_triangles": 80_000}, {"max_markers": 40}])
def test_nodes_of_different_detail_meet_with_no_crack(field, settings):
    graph, region = field
    viewer = Viewer(graph, **settings).settle((90, 20)).settle((3, -2))
    low, high = (side[..., 0] for side in viewer.sample(region))
    assert len({square[0] for square in viewer.live.ground.markers.meshes}) > 1
    assert np.isfinite(low[16:-16, 16:-16]).all()
    assert np.nanmax(high - low) < 1e-4


def test_near_the_vehicle_height_and_colour_are_within_their_tolerances(field):
    graph, region = field
    viewer = Viewer(graph).settle()
    shown = viewer.sample(region)[0]
    near = np.s_[100:300, 100:300]
    assert np.abs(shown[..., 0] - region.height)[near].max() <= viewer.settings.tolerance + 1e-5
    shaded = shade(region, base_colors(region))
    assert np.abs(shown[..., 1:] - shaded)[near].max() <= viewer.settings.color_tolerance + 0.01


def test_ragged_ground_has_no_cracks_either():
    def ragged(x, y):
        return np.where(np.sin(x * 1.3) * np.cos(y * 0.9) + np.sin(x * y / 40) > 0.7, np.nan, hills(x, y))

    graph = make_graph(ragged, (-10, -10, 70, 20))
    low, high = Viewer(graph).settle().sample(read_region(graph, -100, -100, 800, 300))
    assert np.nanmax((high - low)[..., 0]) < 1e-4


def test_a_long_drive_stays_within_the_budgets_and_keeps_its_start():
    strip = make_graph(lambda x, y: 0.05 * np.sin(x * 3.93) * np.cos(y * 3.93), (0, 0, 6.4, 6.4)).read((0, 0))
    graph = make_graph(lambda x, y: np.nan, (0, 0, 1, 1))
    viewer = Viewer(graph, max_triangles=100_000, max_markers=80)
    for tx in range(160):
        for ty in range(-2, 2):
            graph.write((tx, ty), strip)
        for _ in range(3):
            viewer.step((6.4 * tx, 0))
    shown = viewer.settle((6.4 * 159, 0)).sample(read_region(graph, 0, -10, 10200, 20))[0]
    assert np.isfinite(shown).all()


def test_a_stored_map_is_meshed_in_slices_of_time_without_loading_it(tmp_path):
    with open_map(make_map(tmp_path / "a.terrain", hills, (0, 0, 200, 13))) as terrain:
        sliced, whole = Viewer(terrain.graph).settle(work_time=0.004), Viewer(terrain.graph).settle()
        assert sliced.triangles == whole.triangles > 0
        assert not terrain.atlas.active


def test_the_mesh_is_completed_where_each_step_runs_out_of_time(field):
    assert Viewer(field[0]).settle(work_time=0).triangles == Viewer(field[0]).settle().triangles


def test_a_replay_that_waits_for_a_slow_mesher_never_drives_off_the_mesh(field):
    viewer, waits = Viewer(field[0]), 0
    for frame in range(70):
        position = (1.2 * frame, 3.0)
        viewer.step(position, work_time=0)
        while viewer.live.is_behind:
            waits += 1
            viewer.step(position, work_time=0)
        ahead = (0, int((position[0] + 10) // 6.4), 0)
        assert frame < 7 or ahead in viewer.live.ground.markers.meshes
    assert waits


def test_a_replay_does_not_wait_for_a_mesher_that_has_time_enough():
    viewer = Viewer(make_graph(lambda x, y: 0.0, (0, -19, 130, 19), structure=np.array([(1.0, 1.0, 5.0)])))
    for step in range(25):
        viewer.now += 0.3
        viewer.step((4.2 * step, 3.0))
        assert not viewer.live.is_behind


def test_the_nearest_go_first_and_the_bandwidth_holds(field):
    viewer = Viewer(field[0], max_bandwidth=1.0)
    assert np.hypot(*np.subtract(viewer.step((60, 9))[0].mesh.origin, (60, 9))) < 6.4
    viewer.settle((60, 9))
    assert viewer.now > 5
    assert viewer.bytes < 1e6 * (viewer.now + 1.2)


def test_a_change_nearby_goes_at_once_and_an_emptied_tile_is_removed():
    graph = make_graph(lambda x, y: 0.0, (0, 0, 6.4, 6.4))
    viewer = Viewer(graph).settle()
    assert viewer.step() == []
    tile = flat_tile(0.0)
    tile.cells["height"][:, 10:14, 10:14] = 0.4
    graph.write((0, 0), tile)
    assert viewer.step()[0].mesh.vertices[:, 2].max() == pytest.approx(0.4)
    lone = empty_tile()
    lone.cells["height"][:, 5, 5] = 0
    for remains in (lone, empty_tile(), None):
        graph.write((0, 0), remains)
        assert viewer.settle().meshes == {}
        graph.write((0, 0), tile)
        assert len(viewer.settle().meshes) == 1


def test_a_new_obstacle_nearby_goes_ahead_of_a_backlog_of_noise():
    graph = make_graph(hills, (-20, -20, 20, 20))
    viewer = Viewer(graph, max_bandwidth=1.5).settle()
    for step in range(20):
        for key in graph.keys():  # noqa: SIM118
            tile = Tile(graph.read(key).cells.copy())
            tile.cells["height"] += 0.001
            if key == (1, 0) and step == 19:
                tile.cells["height"][:, 10:13, 10:13] = 9
            graph.write(key, tile)
        updates = viewer.step()
    assert len(updates) < 10
    assert max(update.mesh.vertices[:, 2].max() for update in updates) == 9


def test_a_viewer_that_lost_its_markers_gets_them_again_on_request_or_in_time(field):
    viewer = Viewer(field[0]).settle()
    complete = viewer.triangles
    viewer.meshes.clear()
    viewer.live.resend()
    assert viewer.settle().triangles == complete
    viewer.meshes.clear()
    for _ in range(int(40 / TICK)):
        viewer.step()
    assert viewer.triangles == complete


def test_structure_shares_the_budgets_is_finest_nearby_and_can_be_switched_off():
    hedge = np.random.default_rng(0).uniform((0, 2, 0), (100, 3.5, 3), (150_000, 3))
    viewer = Viewer(
        make_graph(lambda x, y: 0.0, (0, -3, 100, 6), structure=hedge), max_triangles=40_000, max_markers=30
    )
    meshes = [mesh for (kind, _), mesh in viewer.settle().meshes.items() if kind == "structure"]
    x = np.concatenate([mesh.vertices[:, 0] + mesh.origin[0] for mesh in meshes])
    assert (x.min() < 0.5, x.max() > 98) == (True, True)
    assert (x < 10).sum() > 3 * (x > 90).sum()
    viewer.live.configure(dataclasses.replace(viewer.settings, structure=False))
    assert {kind for kind, _ in viewer.settle().meshes} == {"terrain"}


def test_what_is_shown_moves_with_the_map_before_any_of_it_is_meshed_again(tmp_path):
    def slope(x, y):
        return 0.1 * x + 0 * y

    with open_map(make_map(tmp_path / "a.terrain", slope, (0, 0, 200, 13))) as terrain:
        viewer = Viewer(terrain.graph).settle()
        motion = Transform.from_euler((3, -8, 2), yaw=0.02)
        terrain.atlas.move(dict.fromkeys(range(len(terrain.atlas.keyframes)), motion))
        viewer.step(work_time=0)
        assert sum(job.kind is JobKind.REBUILD for job in viewer.live.queue) > 10
        for _ in range(2):
            shown = np.concatenate([mesh.vertices + np.array([*mesh.origin, 0]) for mesh in viewer.meshes.values()])
            x, y, z = motion.inverse().apply(shown).T
            assert x.max() > 195
            assert np.abs(z - slope(x, y)).max() < 0.1
            viewer.settle()


def lid(x, y, count=6):
    """The top of a small box, as a lidar sees it."""
    points = np.zeros(count * count, STRUCTURE)
    points["x"], points["y"] = np.mgrid[:count, :count].reshape(2, -1) / 10 + np.array([[x], [y]]) + 0.05
    points["z"] = 1.0
    return points


def test_ground_that_came_near_a_fast_vehicle_is_not_left_behind():
    graph = make_graph(lambda x, y: 0.0, (-13, -13, 13, 13))
    viewer, near = Viewer(graph), {(0, x, y) for x in range(-2, 2) for y in range(-2, 2)}
    viewer.step(work_time=0)
    for step in range(2 * len(near)):
        for y in range(-2, 2):
            graph.write((3 + step % 3, y), flat_tile(step / 1000))
        viewer.step((min(20.0, 4.0 * step), 0), work_time=0)
    assert near <= viewer.live.ground.markers.meshes.keys()


def test_a_mesher_that_is_short_of_time_keeps_the_ground_under_a_fast_vehicle():
    viewer = Viewer(make_graph(lambda x, y: 0.0, (0, -19, 260, 19)), structure=False)
    for step in range(120):
        viewer.step((2.0 * step, 3.0), work_time=0)  # time for about half of the tiles that come near
        assert step < 20 or (0, int(2.0 * step // 6.4), 0) in viewer.live.ground.markers.meshes


def test_fresh_ground_and_a_box_nearby_go_within_a_check_while_every_tile_flickers():
    graph = make_graph(lambda x, y: 0.0, (-19, -19, 19, 19), structure=np.array([(-15.0, -15.0, 1.0)]))
    holed = np.zeros((64, 64))
    holed[20:40, 20:40] = np.nan
    graph.write((-2, 1), flat_tile(holed))
    viewer = Viewer(graph).settle()
    for step in range(30):
        for key in graph.keys():  # noqa: SIM118
            heights = (holed if key == (-2, 1) and step < 15 else 0) + step / 1000
            graph.write(key, Tile(flat_tile(heights).cells, lid(3, 3)[: 36 * (key == (1, 1) and step >= 15)]))
        viewer.step()
    assert [mesh.origin for (kind, _), mesh in viewer.meshes.items() if kind == "structure"] == [(6.4, 6.4)]
    assert np.isfinite(viewer.sample(read_region(graph, -110, 80, 30, 30))[0]).all()


def test_a_thing_that_comes_goes_or_grows_is_significant_and_a_wall_that_fills_in_is_not():
    def differs(before, after):
        return structure_differs(densities(before, 0.1), densities(after, 0.1))

    box, wall = lid(2, 2), lid(0, 0, 40)
    wall["y"], wall["z"] = 3.0, wall["y"].copy()
    assert all(differs(*pair) for pair in ((box[:0], box), (box, box[:0]), (box[::4], box)))
    assert not any(differs(*pair) for pair in ((box[:0], box[:3]), (box[1:], box), (wall[::2], wall)))


def test_the_ground_takes_the_bandwidth_that_the_structure_leaves():
    graph = make_graph(hills, (-20, -20, 20, 20), color=lanes, structure=np.array([(1.0, 1.0, 5.0)]))
    viewer = Viewer(graph, max_bandwidth=1.0).settle()
    assert viewer.live.structure
    assert 0.8e6 * viewer.now < viewer.bytes < 1e6 * (viewer.now + 1.2)


def test_a_changed_tile_is_composed_once_for_both_meshes(monkeypatch):
    graph = make_graph(lambda x, y: 0.0, (0, 0, 6.4, 6.4), structure=np.array([(1.0, 1.0, 1.0)]))
    viewer, reads, read = Viewer(graph).settle(), [], graph.read
    monkeypatch.setattr(graph, "read", lambda key: reads.append(key) or read(key))
    graph.write((0, 0), Tile(flat_tile(0.2).cells, lid(3, 3)))
    assert {kind for kind, _ in viewer.settle().meshes} == {"terrain", "structure"}
    assert reads.count((0, 0)) == 1


def test_a_box_that_a_fast_vehicle_has_just_passed_is_still_shown():
    graph = make_graph(lambda x, y: 0.0, (0, 0, 6.4, 6.4), structure=np.array([(1.0, 1.0, 5.0)]))
    viewer = Viewer(graph).settle()
    for step in range(50):
        if step in (37, 38):  # the second has to wait for its turn
            graph.write((0, 0), Tile(flat_tile(0.0).cells, lid(3, 3)[: 36 * (step - 37)]))
        viewer.step((0.6 * step, 3), work_time=0)
    assert "structure" in {kind for kind, _ in viewer.meshes}


def test_a_gap_that_is_filled_across_two_tiles_follows_a_change_to_either():
    def trench(level):
        """Along the edge of two tiles, so that each fills its half from the other's ground."""
        return make_submaps(lambda x, y: np.where(abs(x - 6.4) < 0.3, np.nan, level + 0 * y), (0, 0, 12.8, 6.4))

    atlas = make_atlas(trench(0.0))
    viewer = Viewer(atlas.graph).settle()
    for number, submap in enumerate(trench(0.5), 1):
        atlas.replace(number, submap)
        viewer.settle()
    heights = np.concatenate([mesh.vertices[:, 2] for mesh in viewer.meshes.values()])
    assert heights == pytest.approx(0.5)


def test_what_was_near_a_fast_vehicle_before_the_first_step_is_not_left_behind():
    viewer = Viewer(make_graph(lambda x, y: 0.0, (-19, 0, 60, 6.4)))
    for x in (3.5, 4.1):
        viewer.step((x, 3))
    assert (0, -3, 0) in viewer.live.ground.markers.meshes


def test_far_scan_lines_show_as_one_photo_in_few_triangles():
    graph = make_graph(lambda x, y: 0.0, (-6.4, -6.4, 12.8, 12.8), color=lambda x, y: (40, 160, 40))
    for key in graph.keys():  # noqa: SIM118
        tile = Tile(graph.read(key).cells.copy())
        tile.cells["flags"][:, np.indices((64, 64)).sum(axis=0) % 8 > 0] ^= COLORED
        graph.write(key, tile)
    mesh = Viewer(graph).settle().live.ground.markers.meshes[0, 0, 0]
    assert (mesh.colors == (40, 160, 40)).all()
    assert len(mesh.triangles) < 100
