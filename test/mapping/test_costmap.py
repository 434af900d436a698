"""From scans to what a planner is told."""

import numpy as np
import pytest
import shapely
from made_maps import make_graph
from scenes import MAST, box, ranges

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.collision import check_area
from terrain_recon.driving.traversability import read_layers
from terrain_recon.driving.window import LETHAL, read_window
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import cell_span
from terrain_recon.map.region import read_structure
from terrain_recon.messages.types import Cloud

VEHICLE = VehicleSettings()
GIVEN = {"position.correction": "never", "fusion.drift_correction": False}


def drive(vehicle, boxes, start=-4, end=8):
    for x in np.arange(start, end, 0.37):
        vehicle.look(x, boxes=boxes)
    return vehicle.pipeline.graph


def verdict(graph, *bounds, vehicle=VEHICLE):
    return check_area(graph, shapely.box(*bounds), vehicle).verdict


def test_a_kerb_reads_its_height_from_above_and_from_below(rig):
    road = box((-40, 40), (-2.53, 40), (0, 0.1))
    graph = drive(rig(settings=GIVEN), [road, box((-40, 40), (3.03, 40), (0, 0.2))])
    for y in (-2.5, 3.0):
        step = read_layers(graph, *cell_span((0, y - 0.5, 4, y + 0.5), 0.1), VEHICLE).step
        assert np.median(np.nanmax(step, axis=0)) == pytest.approx(0.1, abs=0.012)


@pytest.mark.parametrize("width", [0.4, 0.8, 1.5])
def test_a_ditch_is_never_free_and_the_road_beside_it_is(rig, width):
    vehicle = rig(settings=GIVEN)
    graph = drive(vehicle, [box((-40, 40), (-40, 2.5), (0, 0.5)), box((-40, 40), (2.5 + width, 40), (0, 0.5))])
    assert verdict(graph, 1.5, 0, 2.5, 6) != "free"
    assert verdict(graph, 0, -2, 4, 2) == "free"
    hidden = read_layers(graph, *cell_span((0, 2.6, 4, 2.3 + min(width, 0.8)), 0.1), VEHICLE).costs()
    assert np.isin(hidden, (-1, LETHAL)).all()


def test_reflections_off_a_car_make_no_pits_and_leave_it_whole(rig):
    vehicle, car = rig(settings=GIVEN), box((3, 7), (2.02, 3.8), (0, 1.2))
    for x in np.arange(-3, 11, 0.4):
        origin = vehicle.move(x).apply((0, 0, MAST))
        true, road = ranges(origin, vehicle.directions, [car]), ranges(origin, vehicle.directions)
        glancing = (true < road) & (vehicle.random.random(len(true)) < 0.25)
        distance = np.where(glancing, road + vehicle.random.uniform(1, 4, len(true)), true)
        points = vehicle.directions * np.where(distance < 99, distance, np.nan)[:, None]
        vehicle.feed("/points", Cloud(vehicle.stamp, "lidar", points.astype("f4")))
    assert np.nanmin(vehicle.region(-10, -10, 20, 20).height) > -0.15
    assert np.mean(vehicle.region(3.1, 2, 6.9, 2.1).height > 1) == 1


def test_a_bar_blocks_only_a_vehicle_that_is_too_tall_for_it(rig):
    graph = drive(rig(settings=GIVEN), [box((3, 3.4), (2, 8), (1.3, 1.6)), box((5, 9), (2, 8), (2.4, 2.8))], -6, 12)
    heights = {"low": 1.0, "usual": 2.0, "tall": 3.0}
    found = {
        name: [verdict(graph, x, 3, x + 1, 4, vehicle=VehicleSettings(height=height)) for x in (2.7, 6)]
        for name, height in heights.items()
    }
    assert found == {"low": ["free", "free"], "usual": ["blocked", "free"], "tall": ["blocked", "blocked"]}


def test_a_walker_is_in_the_live_costmap_and_never_in_the_map(rig):
    vehicle = rig(settings=GIVEN)
    wall = box((12, 13), (-20, 20), (0, 3))
    vehicle.look(boxes=[wall], times=5)
    for y in np.arange(-3, 0, 0.13):
        vehicle.look(boxes=[wall, box((5, 5.4), (y - 0.25, y + 0.25), (0, 1.75))])
    pipeline = vehicle.pipeline
    assert not len(read_structure(pipeline.graph, *cell_span((4, -4, 6.5, -0.6), 0.1)).points)
    origin = Transform.identity()
    costs = read_window(
        pipeline.graph, origin, origin, 200, VEHICLE, (), pipeline.snapshot().current_obstacles()
    ).costs()
    rows, columns = np.nonzero(costs == LETHAL)
    assert (np.median(columns) / 10 - 10, np.median(rows) / 10 - 10) == pytest.approx((5, y), abs=0.15)


def test_a_lorry_against_the_sky_leaves_nothing(rig):
    vehicle = rig(settings=GIVEN)
    for step in range(50):
        vehicle.look(0.2 * step, boxes=[box((step - 24, step - 17), (3, 5.4), (0.3, 3.6))])
    assert not len(read_structure(vehicle.pipeline.graph, *cell_span((-6, 2, 16, 7), 0.1)).points)


def test_uncertain_ground_costs_more_and_is_unknown_where_it_may_block():
    def costs(step, sigma):
        graph = make_graph(lambda x, y: step * (x > 0), (-3, -3, 3, 3), variance=sigma**2)
        return read_layers(graph, -10, 0, 11, 1, VEHICLE).costs()[0, [0, -1]].tolist()

    assert costs(0.15, 0.01) == [0, 75]
    assert costs(0.15, 0.06) == costs(0.22, 0.06) == [39, -1]
    assert costs(0.5, 0.06) == [39, LETHAL]


@pytest.mark.parametrize("roll", [0.0, 0.15, np.pi])
def test_the_window_is_true_around_the_uncorrected_pose(roll):
    graph = make_graph(lambda x, y: 1.0 * (np.hypot(x - 23.05, y - 11.05) < 0.06), (10, 0, 30, 20))
    vehicle = Transform.from_euler((20, 10, 0), yaw=0.3)
    raw = Transform.from_euler((-7, 4, 2), roll, 0, 0) @ Transform.from_euler((0, 0, 0), yaw=-0.9)
    window = read_window(graph, vehicle, vehicle @ raw.inverse(), 100, VEHICLE)
    rows, columns = np.nonzero(window.costs() == LETHAL)
    expected = (raw @ vehicle.inverse()).apply((23.05, 11.05, 0))
    assert len(rows) > 0
    assert (
        np.hypot((window.ix + columns + 0.5) / 10 - expected[0], (window.iy + rows + 0.5) / 10 - expected[1]).max()
        < 0.2
    )
    assert window.heights(window.layers.region.height)[50, 50] == pytest.approx(2, abs=0.03)
