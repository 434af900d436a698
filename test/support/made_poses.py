"""Navigation messages for tests, and a navigator that has been fed them."""

import math
from dataclasses import dataclass, field

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.inputs import PoseInput
from terrain_recon.messages.types import Fix, FrameLinks, ImuReading, PoseReading
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.simulation import odometry
from terrain_recon.simulation.odometry import stamp_of
from terrain_recon.simulation.route import SimulatedRoute
from terrain_recon.simulation.scenario import NavigationErrors

ODOMETRY = PoseInput("pose", "/odom")
GNSS = PoseInput("gnss", "/fix", "/imu")
FIXES = PoseInput("gnss", "/fix")
TF = PoseInput("tf")
_TOPICS = {PoseReading: "/odom", Fix: "/fix", ImuReading: "/imu", FrameLinks: "/tf"}


def reading(time, position=(0, 0, 0), yaw=0.0, frame="odom", child="base_link", roll=0.0):
    pose = Transform.from_euler(position, roll=math.radians(roll), yaw=math.radians(yaw))
    return PoseReading(stamp_of(time), frame, child, pose.translation, pose.quaternion)


def straight(seconds, speed=2.0, rate=10, **more):
    return [reading(step / rate, (speed * step / rate, 0, 0), **more) for step in range(round(seconds * rate) + 1)]


def mount(child, position=(0, 0, 0), parent="base_link", **angles):
    return FrameLinks((reading(0, position, frame=parent, child=child, **angles),), static=True)


def as_gnss(readings, latitude=49.0, longitude=9.0, every=1, imu=True):
    """Fixes and IMU readings for poses given in metres east and north of a place."""
    import pyproj

    local = pyproj.Proj(proj="tmerc", lat_0=latitude, lon_0=longitude, ellps="WGS84")
    for index, pose in enumerate(readings):
        if imu:
            yield ImuReading(pose.stamp, "imu", pose.quaternion, pose.angular_velocity, None)
        if index % every == 0:
            lon, lat = local(*pose.position[:2], inverse=True)
            yield Fix(pose.stamp, "gps", lat, lon, pose.position[2], 0)


@dataclass
class Fed:
    navigator: Navigator
    warnings: list[str]
    poses: list = field(default_factory=list)

    def add(self, messages):
        for message in messages:
            self.poses += self.navigator.add(_TOPICS[type(message)], message)
        return self

    def finish(self):
        self.poses += self.navigator.finish()
        return self

    def at(self, time, frame="base_link", force=True):
        return self.navigator.locate(frame, stamp_of(time), force)

    @property
    def headings(self):
        return np.degrees([stamped.pose.yaw for stamped in self.poses])

    @property
    def counts(self):
        return self.navigator.report()["poses"]


def feed(messages=(), source=ODOMETRY, settings=None, **options):
    warnings = []
    navigator = Navigator(Settings().updated(settings or {}), source, warnings.append, **options)
    return Fed(navigator, warnings).add(messages)


def apart(a, b):
    """The difference of two headings in degrees."""
    return np.abs((np.asarray(a) - b + 180) % 360 - 180)


class FlatDrive:
    """Recorded poses on level ground, with the truth about them."""

    def __init__(self, legs, seed=0, winding=1.0, radius=math.inf, **errors):
        errors = NavigationErrors(**{"rate": 10} | errors)
        route = SimulatedRoute(legs, winding, seed, radius=radius)
        self.times = odometry.pose_times(sum(leg.duration for leg in legs), errors)
        self.readings = list(odometry.readings(route, self.times, np.zeros((len(self.times), 3)), errors, seed))
        self.headings = np.degrees(route.sample(route.heading, self.times))
        self.speeds = route.sample(route.speed, self.times)
        self.route = route

    def errors(self, fed):
        return apart(fed.headings, self.headings)
