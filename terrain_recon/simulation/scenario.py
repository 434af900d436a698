"""Describes a simulated drive. The defaults give a faultless drive over hills."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

FAULT_KINDS = (
    "early",
    "late",
    "missing_height",
    "missing_color",
    "wrong_size",
    "wrong_encoding",
    "short_buffer",
    "noise",
    "repeated",
    "wrong_color",
)


class Leg(NamedTuple):
    """A stretch of the drive at one speed."""

    duration: float  # s, including the change to this speed
    speed: float  # m/s; negative in reverse
    spin: float = 0.0  # degrees a second, on top of the route's own bends
    crab: float = 0.0  # degrees between the direction of travel and the nose


@dataclass(frozen=True)
class NavigationErrors:
    """How the recorded poses differ from the true ones. Angles are in degrees."""

    bias: float = 0.0  # sensed less true heading
    later_bias: tuple[float, float, float] | None = None  # it ramps to [2] between the times [0] and [1]
    wander: float = 0.0  # of the compass at rest, at up to 2 degrees a second
    heading_noise: float = 0.0
    position_noise: float = 0.0  # m, horizontal
    altitude_drift: float = 0.0  # m; the height of a slow swell
    antenna: tuple[float, float] = (0.0, 0.0)  # m ahead and left: where the position is measured, unannounced
    twist: bool = True  # whether the odometry's velocities are filled in
    rate: float = 20.0  # Hz

    # Dead reckoning, whose errors add up.
    scale: float = 1.0  # measured over true distance
    turn_drift: float = 0.0  # degrees a metre
    turn_walk: float = 0.0  # degrees after one metre, growing with the root of the distance
    slip: float = 0.0  # m in x and y after one metre, likewise
    altitude: bool = True  # else z stays 0
    tilt: bool = True  # else roll and pitch stay 0
    from_origin: bool = False  # the poses start at the origin of `odom`, facing +x


WHEELS = NavigationErrors(scale=1.02, turn_drift=0.03, turn_walk=0.2, slip=0.01, altitude=False, from_origin=True)
LEVEL_WHEELS = replace(WHEELS, tilt=False)


@dataclass(frozen=True)
class Gnss:
    """The rate and the errors of a simulated GNSS receiver."""

    wander: float = 0.5  # m along each axis; it changes over half a minute
    start: float = 0.0  # s; there are no fixes before
    jumps: tuple[tuple[float, float, float], ...] = ()  # from and until (s), and how far east the fixes then lie (m)
    rate: float = 5.0  # Hz


@dataclass(frozen=True)
class Scenario:
    """Everything that decides a simulated drive: the world, the sensors, the motion and the errors."""

    terrain: str | Path = "hills"  # "hills", "street", "town", "corridor", "plain" or a GeoTIFF
    sensor: str = "height_map"  # "height_map", "lidar" or "none"
    legs: tuple[Leg, ...] = (Leg(20.0, 5.0),)
    winding: float = 1.0  # 0 drives straight, as a street always does
    rate: float = 10.0  # frames a second
    seed: int = 0
    errors: NavigationErrors = NavigationErrors()
    camera: bool = False  # a front camera with its CameraInfo
    camera_width: int = 320  # pixels
    noise: float = 1.0  # times the sensor's usual noise
    imu: bool = False
    gnss: Gnss | None = None
    loop: float = 400.0  # m around the town; a longer drive makes laps
    loop_start: float = 0.0  # m along that road

    size: int = 300  # of a height map, in pixels of 0.1 m
    sight: float = 15.0  # m; a height map has no data farther out
    faults: float = 0.0  # the share of height-map frames that are faulty
    fault_kinds: tuple[str, ...] = FAULT_KINDS

    points: int = 32_000  # rays in a lidar sweep
    dust: float = 0.0  # the share of rays that end in the air, or are mirrored below the ground
    own_body: bool = False  # the lidar sees the vehicle's bonnet
    traffic: bool = True  # on the street and in the town
    reach: float = 80.0  # m, of the lidar
    beam_error: float = 0.0  # degrees by which each ring is miscalibrated, and each ray jitters
    intensity: bool = False
    puddles: float = 0.0  # the share of the ground that mirrors rays, so that things appear beneath it

    @property
    def duration(self) -> float:
        return sum(leg.duration for leg in self.legs)


def manoeuvres(duration: float, speed: float, stops: bool = True, reversing: bool = True) -> tuple[Leg, ...]:
    """Return the legs of a drive that may start parked, stop once on the way, and back up once."""
    # Each leg is a share of the duration and a speed.
    shares = [(0.3, speed)]
    if stops:
        shares = [(0.06, 0.0), *shares, (0.15, 0.0), (0.05, min(speed, 0.5))]
    shares.append((0.16, speed))
    if reversing:
        shares.append((0.14, -min(speed, 2.5)))
    shares.append((0.22, speed))
    total = sum(share for share, _ in shares)
    return tuple(Leg(duration * share / total, leg_speed) for share, leg_speed in shares)


DEMO = Scenario(
    legs=manoeuvres(36.0, 5.0),
    errors=NavigationErrors(bias=4.0, wander=3.0, heading_noise=0.03, position_noise=0.005),
    camera=True,
    faults=0.05,
)
