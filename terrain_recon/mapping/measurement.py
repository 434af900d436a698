"""The interface behind which point clouds and height maps are fused, each in its own way."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import PosedFrame


class SensedArea(NamedTuple):
    """What a fused frame says about which submaps are to stay active."""

    ground_altitude: float  # Of the ground beneath the vehicle.
    reach: float  # How far from the vehicle the sensor sees, in metres.


@dataclass(frozen=True)
class Measurement:
    """A frame that has passed its checks and can be fused."""

    frame: PosedFrame
    # fuse(views, confirm) adds the frame to the active submaps, coloured by these camera views. Something that appears
    # where there was nothing shows after `confirm` frames.
    fuse: Callable[[Sequence[View], int], SensedArea]
    # prepare() does in advance the work that needs no map. Any thread may call it, and nobody has to.
    prepare: Callable[[], object] = lambda: None
    # note_obstacles() may be called in place of `fuse`. The frame then counts only for `Fusion.current_obstacles`.
    note_obstacles: Callable[[], None] = lambda: None
    map_distance: float = math.nan  # The median distance in metres from the frame to the map, if it was compared.
