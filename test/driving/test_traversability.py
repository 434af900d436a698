import numpy as np
import pytest
import shapely
from made_maps import make_graph

from terrain_recon.config.vehicle import DRIVING_LAYERS, VehicleSettings
from terrain_recon.driving.collision import Zone, check_area
from terrain_recon.driving.traversability import read_layers
from terrain_recon.geometry.polygon import footprint_polygon, make_polygon, swept_area
from terrain_recon.map.cells import cell_span

VEHICLE = VehicleSettings()
GROUND = (-6, -6, 6, 6)


def noisy(height, sigma=0.01):
    random = np.random.default_rng(0)
    return lambda x, y: height(x, y) + random.normal(0, sigma, x.shape)


def incline(degrees, bearing=0.5):
    return lambda x, y: np.tan(np.radians(degrees)) * (x * np.cos(bearing) + y * np.sin(bearing))


def layers_of(height, resolution=0.1, vehicle=VEHICLE, bounds=(-3, -3, 3, 3)):
    return read_layers(make_graph(height, GROUND, resolution), *cell_span(bounds, resolution), vehicle)


def verdict(graph, *box):
    return check_area(graph, shapely.box(*box), VEHICLE).verdict


@pytest.mark.parametrize("resolution", [0.04, 0.1, 0.5])
@pytest.mark.parametrize(("degrees", "blocked"), [(0, False), (12, False), (25, False), (35, True)])
def test_a_plane_has_its_slope_and_no_step(resolution, degrees, blocked):
    layers = layers_of(incline(degrees), resolution)
    np.testing.assert_allclose(layers.slope, degrees, atol=0.01)
    assert max(layers.step.max(), layers.roughness.max()) < 1e-4
    assert (layers.blocked == blocked).all()


@pytest.mark.parametrize("bearing", [0, 0.2, np.pi / 4, 2])
@pytest.mark.parametrize(
    ("kerb", "hill", "blocks"), [(0.15, 0, False), (0.15, 15, False), (0.25, 0, True), (0.25, 15, True)]
)
def test_a_kerb_is_a_step_of_its_own_height_on_any_ground(bearing, kerb, hill, blocks):
    across = incline(45, bearing)
    layers = layers_of(noisy(lambda x, y: incline(hill, bearing)(x, y) + kerb * (across(x, y) > 0), 0.003))
    distance = across(*np.meshgrid(*layers.region.centers()))
    assert layers.step.max() == pytest.approx(kerb, abs=0.025)
    assert (
        layers.blocked[(distance > 0) & (distance < 0.07)].tolist()
        == [blocks] * ((distance > 0) & (distance < 0.07)).sum()
    )
    assert not layers.blocked[(distance < 0) | (distance > 0.35)].any()


@pytest.mark.parametrize("bearing", [0, 0.6])
@pytest.mark.parametrize("degrees", [36, 40, 50, 70])
def test_a_bank_that_is_too_steep_blocks_unless_it_is_lower_than_a_step(degrees, bearing):
    for height in (0.15, 0.25, 0.3, 0.4, 0.6):
        bank = layers_of(lambda x, y, top=height: np.clip(incline(degrees, bearing)(x, y), 0, top))
        assert bank.blocked.any() == (height > 0.2), height


def test_the_vehicles_limits_decide():
    kerb = make_graph(lambda x, y: 100.3 + 0.2 * (x > 0), GROUND)
    assert verdict(kerb, -1, -1, 1, 1) == "blocked"
    assert check_area(kerb, shapely.box(-1, -1, 1, 1), VehicleSettings(max_step=0.25)).verdict == "free"
    assert not layers_of(incline(35), vehicle=VehicleSettings(max_slope=40)).blocked.any()


@pytest.mark.parametrize("sigma", [0.01, 0.04])
def test_roughness_is_the_scatter_of_heights(sigma):
    assert np.median(layers_of(noisy(incline(10), sigma)).roughness) == pytest.approx(sigma, rel=0.1)


def test_noisy_ground_seen_in_scan_lines_is_passable():
    ground = noisy(incline(10), 0.02)
    layers = layers_of(lambda x, y: np.where(np.hypot(x - 20, y - 9) % 0.5 < 0.15, ground(x, y), np.nan))
    assert layers.region.measured.mean() < 0.4
    assert (layers.traversability > 0).all()


def test_layers_are_the_same_whatever_rectangle_is_read():
    random = np.random.default_rng(1)
    graph = make_graph(
        lambda x, y: np.where(random.random(x.shape) < 0.3, np.nan, np.round(np.sin(x) * np.cos(2 * y))), GROUND
    )
    whole, part = read_layers(graph, -70, -70, 140, 140, VEHICLE), read_layers(graph, -9, 3, 20, 11, VEHICLE)
    for name in DRIVING_LAYERS:
        np.testing.assert_array_equal(getattr(part, name), getattr(whole, name)[73:84, 61:81])
    assert {-1, 0, 100} <= set(np.unique(whole.costs()))
    np.testing.assert_array_equal(whole.costs() == 100, whole.traversability == 0)
    np.testing.assert_array_equal(whole.costs() == -1, np.isnan(whole.region.height))


ROCKS = {  # each reaches 0.5 m from the origin
    "box": lambda x, y: 0.4 * (np.maximum(abs(x), abs(y)) < 0.5),
    "low box": lambda x, y: 0.25 * (np.maximum(abs(x), abs(y)) < 0.5),
    "dome": lambda x, y: 0.4 * np.sqrt(np.maximum(1 - (x * x + y * y) / 0.25, 0)),
    "cone": lambda x, y: np.maximum(0.45 - 0.9 * np.hypot(x, y), 0),
    "mound": lambda x, y: 0.4 * np.cos(np.pi * np.minimum(np.hypot(x, y), 0.5)) ** 2,
    "pillar": lambda x, y: 2.0 * (np.hypot(x, y) < 0.5),
}


@pytest.mark.parametrize("hill", [0, 10])
@pytest.mark.parametrize("rock", ROCKS)
def test_a_rock_blocks_what_overlaps_holds_crosses_or_lies_on_it_but_not_the_ground_beside_it(rock, hill):
    graph = make_graph(noisy(lambda x, y: ROCKS[rock](x, y) + incline(hill)(x, y)), GROUND)
    for box in ((0.1, -1, 2, 1), (-3, -3, 3, 3), (-3, 0.01, 3, 0.02), (-0.1, -0.1, 0.1, 0.1)):
        assert verdict(graph, *box) == "blocked", box
    ring = shapely.box(-3, -3, 3, 3) - shapely.box(-0.6, -0.6, 0.6, 0.6)
    assert check_area(graph, ring, VEHICLE).verdict == "free"
    found = check_area(graph, shapely.box(-3, -3, 3, 3), VEHICLE).obstacles[0]
    assert max(abs(found.x), abs(found.y)) < 0.5


def test_a_pit_blocks_at_its_rim_and_a_raised_track_stays_free():
    pit = make_graph(noisy(lambda x, y: -ROCKS["box"](x, y)), GROUND)
    assert (verdict(pit, -1, -1, 1, 1), verdict(pit, 0.8, -1, 3, 1)) == ("blocked", "free")
    track = make_graph(noisy(lambda x, y: 0.5 * (abs(y - 0.4 * x) < 1.1)), GROUND)
    assert (
        check_area(track, swept_area(footprint_polygon(VEHICLE.footprint), [(-2, -0.8), (2, 0.8)]), VEHICLE).verdict
        == "free"
    )


def test_the_shadow_of_a_rock_is_unknown_and_no_slope():
    graph = make_graph(lambda x, y: np.where((x > 0.5) & (x < 1) & (abs(y) < 0.9), np.nan, ROCKS["box"](x, y)), GROUND)
    assert (verdict(graph, 0.6, -0.3, 3, 0.3), verdict(graph, 1, -0.3, 3, 0.3)) == ("unknown", "free")


def test_a_missing_cell_beside_a_low_ridge_is_no_shadow():
    def ridge(gap):
        return lambda x, y: np.select([(x > 0) & (x < 0.1), (x > 0) & (x < 0.1 + gap)], [0.12, np.nan], 0.0)

    assert [verdict(make_graph(ridge(gap), GROUND), -1, -1, 1, 1) for gap in (0.1, 0.3)] == ["free", "unknown"]


def test_a_wall_whose_foot_was_not_seen_still_blocks():
    graph = make_graph(lambda x, y: np.select([x < 0, (x > 0.9) & (x < 1)], [0, 1.5], np.nan), GROUND)
    assert verdict(graph, 0.5, -1, 2, 1) == "blocked"


def test_any_unseen_part_makes_an_area_unknown_unless_something_blocks():
    graph = make_graph(ROCKS["box"], GROUND)
    assert [verdict(graph, 1, -6, east, 6) for east in (6.0, 6.01)] == ["free", "unknown"]
    assert verdict(graph, 0, 0, 1e6, 1e6) == "blocked"
    assert check_area(graph, shapely.box(50, 50, 51, 51), VEHICLE).unseen == 1


def test_a_concave_area_around_a_rock_is_free_in_utm_too():
    east, north = 500_000, 5_500_000
    graph = make_graph(lambda x, y: ROCKS["box"](x - east, y - north), np.add(GROUND, [east, north] * 2))
    corners = np.array([(-2, -2), (2, -2), (2, 2), (0.5, 2), (0.5, -0.5), (-0.5, -0.5), (-0.5, 2), (-2, 2)])
    corners += (east, north)
    assert check_area(graph, make_polygon(corners), VEHICLE).verdict == "free"
    assert check_area(graph, make_polygon(corners).buffer(0.01), VEHICLE).verdict == "blocked"


def test_a_zone_blocks_on_unseen_ground_too_and_is_named():
    zones = [Zone("'pond'", shapely.box(20, 20, 30, 30))]
    result = check_area(make_graph(incline(0), GROUND), shapely.box(22, 22, 24, 24), VEHICLE, zones)
    assert result.describe() == "blocked: keep-out zone 'pond' at 23.00,23.00"


def test_an_area_is_never_free_if_a_part_of_it_is_not():
    random = np.random.default_rng(2)
    graph = make_graph(lambda x, y: np.where(np.hypot(x - 3, y + 2) < 0.5, np.nan, ROCKS["box"](x, y)), GROUND)
    found = set()
    for _ in range(60):
        part = shapely.Point(random.uniform(-1, 4), random.uniform(-3, 1)).buffer(random.uniform(0.01, 0.5))
        whole = part | shapely.box(-5, -5, -1, 5)
        verdicts = [check_area(graph, area, VEHICLE).verdict for area in (part, whole)]
        assert verdicts[0] == verdicts[1]
        found.add(verdicts[0])
    assert found == {"free", "blocked", "unknown"}
