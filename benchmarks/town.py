"""The simulated town that the benchmarks of loops drive through, and the truth about its walls."""

import numpy as np

from benchmarks.trajectories import Array
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import WHEELS, Leg, Scenario

SPEED = 10.0  # m/s
METRES_A_FRAME = 2.0
OVERLAP = 80.0  # m at the start of a loop that are driven twice
ON_THE_WALL = 0.15  # m from a true face; a farther point belongs to a second copy of the wall

_NEAR_A_WALL = 3.0  # m


def town_drive(loop: float, length: float) -> Drive:
    """Drive `length` metres on wheel odometry along a road that is `loop` metres around, with a lidar of 30 m range."""
    legs = (Leg(length / SPEED, SPEED),)
    rate = SPEED / METRES_A_FRAME
    return Drive(Scenario("town", "lidar", legs, rate=rate, errors=WHEELS, loop=loop, points=8000, reach=30))


def distances_from_walls(drive: Drive, points: Array) -> Array:
    """For those points of the true world that are near a building, return the distance to the nearest face of a box."""
    distances = np.full(len(points), np.inf)
    is_near_building = np.zeros(len(points), bool)
    low = points.min(axis=0, initial=np.inf) - _NEAR_A_WALL
    high = points.max(axis=0, initial=-np.inf) + _NEAR_A_WALL
    for box in drive.world.boxes:
        bounds = np.array([box.x, box.y, box.z])
        if (bounds[:, 1] > low).all() and (bounds[:, 0] < high).all():
            beyond_faces = np.abs(points - bounds.mean(axis=1)) - np.ptp(bounds, axis=1) / 2
            distance = np.abs(beyond_faces.max(axis=1))
            distances = np.minimum(distances, distance)
            if box.name == "building":
                is_near_building |= distance < _NEAR_A_WALL
    return distances[is_near_building]
