"""Simulated scans with poses that drift as far as a test likes, fed straight to the back end."""

import functools
import itertools

import numpy as np

from terrain_recon.backend.backend import Backend, ReferenceFrame
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.messages.types import SECOND
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.sensors.frames import Frame, PosedFrame
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.instruments import LIDAR_MOUNT
from terrain_recon.simulation.scenario import Leg, Scenario

SPEED, LOOP = 2.0, 200  # m/s, m; there is one scan a second
_A_LAP_AND_MORE = (Leg(125, SPEED),)


@functools.cache
def scans(terrain="town", legs=_A_LAP_AND_MORE, seed=0):
    """True poses, and the points seen from each."""
    drive = Drive(Scenario(terrain, "lidar", legs, rate=1, points=5200, reach=30, loop=LOOP, seed=seed))
    return [(drive.pose(stamp), LIDAR_MOUNT.apply(drive.cloud(n).points)) for n, stamp in enumerate(drive.stamps)]


def drifted(poses, turn=0.0, climb=0.0, scale=1.0):
    """`turn` is in degrees a metre and `climb` in m a metre."""
    result, driven = [poses[0]], 0.0
    for before, after in itertools.pairwise(poses):
        step = after.translation - before.translation
        driven += (length := np.linalg.norm(step))
        error = Transform.from_euler((0, 0, climb * length), yaw=np.radians(turn * driven))
        result.append(Transform(error.rotation @ after.rotation, result[-1].translation + error.apply(scale * step)))
    return result


def estimate_at(stamp, pose, points=None, fix=None, prior=None, sigmas=(0.025, 0.0008)):
    """What odometry would hand on for a frame that it tracked, with these standard deviations of its step."""
    return OdometryEstimate(
        frame=PosedFrame(Frame("/points", stamp, "", None, 0, 0.0, fix=fix), pose, pose, None),
        given_pose=prior or pose,
        mid_sweep_pose=pose,
        points=np.zeros((0, 3)) if points is None else points,
        place_camera=None,
        is_level_2d_scan=False,
        lost=False,
        restarted=False,
        step_covariance=np.diag(np.repeat(sigmas, 3) ** 2),
        map_distance=0.0,
        update=None,
    )


class Closing:
    def __init__(self, **settings):
        self.atlas, self.warnings, self.rows = Atlas(0.1, 2.0), [], []
        self.settings, self.reference = Settings().updated(settings), ReferenceFrame()
        self.backend = Backend(self.settings, self.atlas, self.warnings.append)

    def add(self, estimate):
        self.backend.begin_frame(estimate.frame, self.reference)
        self.rows.append((self.atlas.keyframe, estimate.mid_sweep_pose))
        self.backend.add_frame(estimate)

    def drive(self, poses, clouds=None, fixes=None, start=0):
        for number, pose in enumerate(poses):
            self.add(estimate_at((start + number) * SECOND, pose, clouds and clouds[number], fixes and fixes[number]))
        self.backend.finish()
        return self

    @property
    def report(self):
        return self.backend.status.report

    @property
    def closed_nothing(self):
        return self.report["loops"] == len(self.backend.status.loop_closures) == 0 and self.is_untouched

    @property
    def positions(self):
        return np.array([(self.atlas.keyframes.corrections[n] @ pose).translation for n, pose in self.rows])

    @property
    def is_untouched(self):
        return all(map(self.atlas.keyframes.is_identity, range(len(self.atlas.keyframes))))
