"""A frame is one measurement of the terrain: it is either fused, or dropped for a reason."""

from dataclasses import dataclass
from typing import NamedTuple

from terrain_recon.messages import Cloud, Picture

ANGLE_SIGMA = 0.002  # rad; a beam's direction, the error of the vehicle's attitude included


@dataclass(frozen=True)
class Drop:
    reason: str
    hint: str  # what happened and what to check, as a sentence


class RangeModel(NamedTuple):
    """A range sensor's limits and noise."""

    min_range: float
    max_range: float
    range_sigma: float  # m along the beam
    range_sigma_growth: float  # added to that, times the range squared
    angle_sigma: float = ANGLE_SIGMA


@dataclass(frozen=True)
class PointFrame:
    cloud: Cloud
    model: RangeModel
    planar: bool = False  # a LaserScan


@dataclass(frozen=True)
class HeightFrame:
    height: Picture
    color: Picture | None
