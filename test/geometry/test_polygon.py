import itertools

import numpy as np
import pytest
import shapely

from terrain_recon.errors import InputError
from terrain_recon.geometry.polygon import contact, footprint_polygon, grown, make_polygon, placed, swept_area

SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
FORK = make_polygon([(0, -1), (2, -1), (2, -0.6), (0.5, -0.6), (0.5, 0.6), (2, 0.6), (2, 1), (0, 1)])


def random_corners(random):
    """Star-shaped, so never self-crossing; mostly concave, and of either winding."""
    count = random.integers(4, 9)
    angles = (np.arange(count) + random.uniform(0, 0.9, count)) * 2 * np.pi / count
    radii = random.uniform(0.1, 1, count) * random.choice([0.3, 3, 5])
    corners = np.c_[radii * np.cos(angles), radii * np.sin(angles)] * random.uniform(0.1, 1, 2) + random.uniform(
        -1, 1, 2
    )
    return corners[:: random.choice([-1, 1])]


def edges(corners):
    return list(zip(corners, np.roll(corners, -1, axis=0), strict=True))


def side(a, b, c):
    return (b[0] - a[0]) * (c[1] - a[1]) > (b[1] - a[1]) * (c[0] - a[0])


def cross(first, second):
    return side(*first, second[0]) != side(*first, second[1]) and side(*second, first[0]) != side(*second, first[1])


def holds(corners, point):
    return sum(cross(edge, (point, (1000.0, 777.0))) for edge in edges(corners)) % 2 == 1


def test_collision_agrees_with_brute_force_in_all_three_cases():
    random, cases = np.random.default_rng(8), set()
    for _ in range(600):
        a, b = random_corners(random), random_corners(random)
        crossing = any(itertools.starmap(cross, itertools.product(edges(a), edges(b))))
        inside = any(holds(a, corner) for corner in b) or any(holds(b, corner) for corner in a)
        point = contact(make_polygon(a), make_polygon(b))
        assert (point is not None) == (crossing or inside)
        assert point is None or (holds(a, point) and holds(b, point))
        cases.add((crossing, inside))
    assert len(cases) == 4


@pytest.mark.parametrize(
    ("corners", "words"),
    [
        ([(0, 0), (2, 2), (2, 0), (0, 2)], r"crosses itself.* at 1, 1"),
        ([(0, 0), (1, 1), (2, 2)], "no area"),
        ([(0, 0), (1, 1), (0, 0)], "three different corners"),
        ([(0, 0), (1, 0), (np.nan, 1)], "not a number"),
    ],
)
def test_what_is_no_simple_polygon_is_refused_with_the_reason(corners, words):
    with pytest.raises(InputError, match=words):
        make_polygon(corners)


def test_a_footprint_is_placed_by_its_pose():
    assert placed(footprint_polygon((-1, 3, -0.5, 0.5)), 10, 20, np.pi / 2).bounds == pytest.approx((9.5, 19, 10.5, 23))


def test_a_sweep_covers_the_way_between_points_and_the_turn_at_each():
    area = swept_area(make_polygon(SQUARE), [(0, 0), (10, 0), (10, 0), (10, 10)])
    wanted = shapely.union_all(
        [shapely.box(-1, -1, 11, 1), shapely.box(9, -1, 11, 11), shapely.Point(10, 0).buffer(2**0.5)]
    )
    assert area.hausdorff_distance(wanted) < 0.02


def test_a_concave_footprint_sweeps_only_what_it_passes_over():
    assert swept_area(FORK, [(0, 0), (1, 0)]).area == pytest.approx(FORK.area + 2)
    assert swept_area(FORK, [(0, 0), (0, 5)], [0, 0]).area == pytest.approx(14)


def test_headings_turn_the_short_way_round():
    area = swept_area(footprint_polygon((0, 2, -0.1, 0.1)), [(0, 0), (0, 0)], np.radians([179, -179]))
    assert area.bounds[2] < 0.01


def test_a_dense_path_sweeps_what_its_two_ends_do():
    line = np.linspace((0, 0), (30, 40), 3000)
    assert swept_area(FORK, line).hausdorff_distance(swept_area(FORK, line[[0, -1]])) < 0.02


def test_a_long_path_is_swept_in_runs_that_join(monkeypatch):
    monkeypatch.setattr("terrain_recon.geometry.polygon._MANY", 700)
    line, square = np.linspace((0, 0), (30, 40), 3000), make_polygon(SQUARE)
    area = swept_area(square, line)
    assert (area.geom_type, len(area.interiors)) == ("Polygon", 0)
    assert area.hausdorff_distance(swept_area(square, line[[0, -1]])) < 0.02


def test_a_long_outline_grows_as_a_short_one_does():
    ring = shapely.Point(0, 0).buffer(5, quad_segs=500)
    assert grown(ring, 1).area == pytest.approx(np.pi * 36, rel=1e-3)
