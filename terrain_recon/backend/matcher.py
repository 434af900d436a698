"""The one matcher behind loops, second visits and merging. Each cloud is level, and given from its own centre."""

import numpy as np

from terrain_recon.backend.birds_eye import BirdsEye, pixel_for
from terrain_recon.backend.icp import Fit, Surface, judge, refine
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.turns import Doubles, rotation_of

_FEWEST_SHARED = 30  # samples
_FLOOR_SCALES = (1.0, 0.5, 0.2)  # m, of the robust loss as the floors are brought together
_STAY_LEVEL = np.diag([1e-9, 10.0, 10.0])


class View:
    """A cloud, ready to be matched."""

    def __init__(self, points: Doubles, pixel: float | None = None) -> None:
        self.surface, self.above = Surface(points), BirdsEye.of(points, pixel or pixel_for(points))


def fit_from(moving: View, fixed: View, yaw: float, shift: Doubles) -> Fit:
    """The fit in all six axes that lies nearest to this turn and shift in the plane."""
    pose, samples = Transform.from_euler((*shift, 0.0), yaw=yaw), moving.surface.points[moving.surface.samples]
    placed = pose.apply(samples)
    ours, theirs = moving.above.floor_under(samples), fixed.above.floor_under(placed)
    shared = np.isfinite(ours) & np.isfinite(theirs)
    if shared.sum() >= _FEWEST_SHARED:
        lift, east, north = _plane_through(placed[shared, :2] - shift, (theirs[shared] - ours[shared]).astype(float))
        pose = Transform(rotation_of(np.array([north, -east, 0])) @ pose.rotation, np.array([*shift, lift]))
        pose = refine(moving.surface, fixed.surface, pose)
    return judge(moving.surface, fixed.surface, pose, np.isfinite(fixed.above.floor_under(pose.apply(samples))))


def _plane_through(places: Doubles, heights: Doubles) -> Doubles:
    """Its height at the origin, and its slopes in x and y."""
    rows, plane = np.column_stack([np.ones(len(places)), places]), np.array([np.median(heights), 0, 0])
    for scale in _FLOOR_SCALES:
        weights = 1 / (1 + ((heights - rows @ plane) / scale) ** 2) ** 2 + 1e-9
        plane = np.linalg.solve(rows.T * weights @ rows + _STAY_LEVEL, rows.T @ (weights * heights))
    return plane
