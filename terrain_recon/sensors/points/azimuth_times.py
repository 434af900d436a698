"""Gives the points of a spinning lidar their times, where the recording has none."""

import dataclasses
import math

import numpy as np

from terrain_recon.messages.types import Cloud
from terrain_recon.runtime.intrinsics import larger, smaller
from terrain_recon.runtime.jit import kernel, plain
from terrain_recon.sensors.points.placement import Floats

f32 = np.float32


def timed_by_azimuth(cloud: Cloud, turn: float) -> Cloud:
    """Give each point a time from its azimuth, for a spinning lidar that faces forward at the stamp.

    One revolution takes `turn` seconds. A negative value means that the lidar spins clockwise.
    """
    azimuths = _azimuths(plain(cloud.points[:, 0], f32), plain(cloud.points[:, 1], f32))
    return dataclasses.replace(cloud, times=azimuths * f32(turn / math.tau))


@kernel
def _azimuths(xs: Floats, ys: Floats) -> Floats:
    """Return atan2(y, x) to within 1e-5 rad, by formula 4.4.47 of Abramowitz and Stegun (1964).

    The compiler vectorises this loop, which makes it ten times as fast as numpy's exact function.
    """
    azimuths = np.empty(len(xs), np.float32)
    for index in range(len(xs)):
        x = abs(xs[index])
        y = abs(ys[index])
        ratio = smaller(x, y) / (larger(x, y) + f32(1e-30))
        square = ratio * ratio
        tail = f32(0.180141) + square * (f32(-0.085133) + square * f32(0.0208351))
        angle = ratio * (f32(0.999866) + square * (f32(-0.3302995) + square * tail))
        angle = f32(math.pi / 2) - angle if y > x else angle
        angle = f32(math.pi) - angle if xs[index] < 0 else angle
        azimuths[index] = math.copysign(angle, ys[index])
    return azimuths
