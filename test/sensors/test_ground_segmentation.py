"""Ground segmentation alone, on terrain whose profile is the same in every direction."""

import numpy as np
import pytest

from terrain_recon.sensors.points.ground_segmentation import ground_height_below, segment_ground
from terrain_recon.sensors.points.labels import GROUND, NON_GROUND, REFLECTION, UNUSED
from terrain_recon.sensors.points.range_image import project_returns

MAST = 1.6
AZIMUTHS = np.linspace(0, 2 * np.pi, 1440, endpoint=False)
ROAD = [(run, 0.0) for run in (2.5, 3.0, 3.5, 4.0, 4.6, 5.3, 6.0)]


def revolved(profile):
    """The (3, n) points, relative to the sensor, of returns that are given as a run and a height."""
    runs, heights = np.transpose(profile)
    xyz = np.outer(runs, np.cos(AZIMUTHS)), np.outer(runs, np.sin(AZIMUTHS)), np.repeat(heights - MAST, len(AZIMUTHS))
    return np.array([axis.ravel() for axis in xyz], np.float32)


def segment(profile, slope_x=0.0):
    """The label of each return of the profile, which must be the same all round, and its height above the ground."""
    xyz = revolved(profile)
    xyz[2] += slope_x * xyz[0]
    labels, above = segment_ground(xyz, project_returns(xyz), -MAST, slope_x, 0.0)
    labels = labels.reshape(len(profile), -1)
    assert (labels == labels[:, :1]).all()
    return labels[:, 0].tolist(), np.median(above.reshape(len(profile), -1), axis=1)


def beyond_the_road(profile):
    labels, _ = segment(ROAD + profile)
    assert labels[: len(ROAD)] == [GROUND] * len(ROAD)
    return labels[len(ROAD) :]


def test_a_kerb_is_ground_and_a_higher_step_is_not():
    assert beyond_the_road([(6.6, 0.15), (7.5, 0.15), (9.0, 0.15)]) == [GROUND] * 3
    assert beyond_the_road([(6.6, 0.5), (7.5, 0.5)]) == [NON_GROUND] * 2


def test_the_ground_may_rise_more_after_a_longer_gap_but_not_without_bound():
    assert beyond_the_road([(10.0, 0.5)]) == [GROUND]
    assert beyond_the_road([(25.0, 1.0)]) == [NON_GROUND]


def test_the_ground_may_drop_by_any_amount():
    assert beyond_the_road([(14.0, -1.5), (18.0, -1.5)]) == [GROUND] * 2


def test_a_wall_is_not_ground_even_where_it_is_lower_than_a_kerb_and_its_heights_count_from_the_ground():
    heights = [0.15, 0.5, 1.0, 1.5, 2.0]
    labels, above = segment(ROAD + [(6.5, height) for height in heights])
    assert labels == [GROUND] * len(ROAD) + [NON_GROUND] * len(heights)
    assert above == pytest.approx([0] * len(ROAD) + heights, abs=1e-3)


def test_legs_are_not_ground_where_the_beams_lie_only_two_centimetres_apart():
    road = [(run, 0.0) for run in (1.0, 1.2, 1.4, 1.6)]
    legs = [(1.8, height) for height in np.arange(0.06, 0.5, 0.02)]
    assert segment(road + legs)[0] == [GROUND] * len(road) + [NON_GROUND] * len(legs)


def test_the_ground_goes_on_behind_a_car():
    car = [(6.5, 0.3), (6.5, 0.6), (6.5, 0.9), (7.5, 1.0)]
    assert beyond_the_road([*car, (30.0, 0.0)]) == [NON_GROUND] * 4 + [GROUND]


def test_a_steep_slope_is_ground_only_if_it_is_long():
    slope = [(6.0 + step, step) for step in np.arange(0.4, 4, 0.4)]
    assert beyond_the_road(slope) == [GROUND] * len(slope)
    assert beyond_the_road(slope[:3]) == [NON_GROUND] * 3


def test_a_return_that_a_lower_ray_passed_beneath_is_an_overhang():
    assert beyond_the_road([(8.0, 0.0), (12.0, 0.0), (2.0, 1.5)]) == [GROUND, GROUND, NON_GROUND]


def test_a_return_from_under_the_ground_is_a_reflection_only_if_something_hides_it():
    mirrored = (10.5, -0.8)  # Its ray meets the road at 7 m.
    assert beyond_the_road([mirrored, (8.5, 0.0), (10.0, 0.0)]) == [REFLECTION, GROUND, GROUND]
    assert beyond_the_road([mirrored]) == [GROUND]


def test_the_walk_starts_with_the_vehicles_own_slope():
    assert segment(ROAD, slope_x=0.25)[0] == [GROUND] * len(ROAD)


def test_points_that_are_no_returns_are_unused():
    xyz = revolved(ROAD)
    xyz[:, ::7] = np.nan
    labels, _ = segment_ground(xyz, project_returns(xyz), -MAST, 0.0, 0.0)
    assert np.array_equal(labels, np.where(np.isnan(xyz[0]), UNUSED, GROUND))


def test_the_height_of_the_sensor_is_found_though_walls_fill_half_of_the_view():
    xyz = revolved(ROAD)
    xyz[2, xyz[1] > 0] += 0.7
    xyz[2] += 0.1 * xyz[0]
    assert ground_height_below(xyz, project_returns(xyz), 0.1, 0.0) == pytest.approx(-MAST, abs=1e-3)
