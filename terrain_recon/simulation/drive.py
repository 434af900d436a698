"""A simulated drive, whose messages are made as they are read, with the truth behind them."""

import dataclasses
import heapq
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from terrain_recon.errors import InputError
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import CameraTopics, Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Cloud, FrameLinks, Picture, PoseReading, RawMessage, StampedPose
from terrain_recon.simulation import aiding, instruments, odometry
from terrain_recon.simulation.faults import COLOR_TOPIC, HEIGHT_TOPIC, frame_messages, plan_faults
from terrain_recon.simulation.instruments import CAMERA_FRAME, LIDAR_FRAME, SWEEP
from terrain_recon.simulation.landscapes import make_world
from terrain_recon.simulation.odometry import BODY_FRAME, START, stamp_of
from terrain_recon.simulation.route import SimulatedRoute
from terrain_recon.simulation.scenario import Scenario
from terrain_recon.simulation.world import touching

POSE_TOPIC = "/odom"
STATIC_TOPIC = "/tf_static"
POINTS_TOPIC = "/points"
IMU_TOPIC = "/imu"
FIX_TOPIC = "/fix"
CAMERA = CameraTopics("/camera/image_raw", "/camera/camera_info")
_ROOM = 10.0  # m for the mounts and for the way made during a sweep


class Drive:
    """One scenario's drive. Iterating gives its messages in the order of recording, with the same bytes each time."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        world = make_world(scenario.terrain, scenario.seed, scenario.traffic, scenario.loop)
        self.world = world
        winding = min(scenario.winding, world.max_winding)
        self.route = SimulatedRoute(scenario.legs, winding, scenario.seed, world.start, world.heading, world.radius)
        if world.circuit:
            self.route.follow(world.circuit, scenario.loop_start, winding)
        world.wear_track(self.route.x, self.route.y)
        self.frame_times = np.arange(round(scenario.duration * scenario.rate)) / scenario.rate
        self._pose_times = odometry.pose_times(scenario.duration, scenario.errors)
        self._stance = self._rows(self._pose_times)[:, 2:5]
        if np.isnan(self._stance).any():
            lost = self._pose_times[np.isnan(self._stance[:, 0])][0]
            raise InputError(
                f"The route meets a place with no height in {scenario.terrain} after {lost:.0f} s; "
                "fill the model's holes, shorten the drive or try another seed."
            )
        x, y = self._rows(self.frame_times)[:, :2].T
        self.faults: dict[int, str] = plan_faults(scenario, x + 1j * y) if scenario.sensor == "height_map" else {}
        self._height_camera = instruments.HeightCamera(scenario)
        self._lidar = instruments.Lidar(scenario)
        self._front_camera = instruments.FrontCamera(scenario.camera_width)

    @property
    def inputs(self) -> Inputs:
        """The topics that a pipeline should take from this drive."""
        inputs = Inputs(PoseInput("pose", POSE_TOPIC, IMU_TOPIC if self.scenario.imu else None), (STATIC_TOPIC,))
        if self.scenario.sensor == "lidar":
            return dataclasses.replace(inputs, clouds=(POINTS_TOPIC,), camera=CAMERA if self.scenario.camera else None)
        if self.scenario.sensor == "height_map":
            return dataclasses.replace(inputs, height_map=HEIGHT_TOPIC, color_map=COLOR_TOPIC)
        return inputs

    @property
    def stamps(self) -> list[int]:
        """The stamp of each frame. `faults` is keyed by the index into this list."""
        return [stamp_of(time) for time in self.frame_times]

    def pose(self, stamp: int) -> Transform:
        """Return the true map_from_body at a stamp."""
        return self._poses([(stamp - START) / SECOND])[0]

    def true_poses(self) -> list[StampedPose]:
        """Return the true pose at the time of each recorded one."""
        return list(map(StampedPose, map(stamp_of, self._pose_times), self._poses(self._pose_times)))

    def readings(self) -> Iterator[PoseReading]:
        """Yield the recorded poses, which have the scenario's errors."""
        return odometry.readings(self.route, self._pose_times, self._stance, self.scenario.errors, self.scenario.seed)

    def __iter__(self) -> Iterator[RawMessage]:
        mounts = ((LIDAR_FRAME, instruments.LIDAR_MOUNT), (CAMERA_FRAME, instruments.CAMERA_MOUNT))
        links = (PoseReading(START, BODY_FRAME, name, pose.translation, pose.quaternion) for name, pose in mounts)
        yield encode(STATIC_TOPIC, FrameLinks(tuple(links), static=True))
        poses = (encode(POSE_TOPIC, reading) for reading in self.readings())
        yield from heapq.merge(
            poses, self._imu(), self._fixes(), self._images(), self._frames(), key=lambda raw: raw.received
        )

    def height_pair(self, index: int) -> tuple[Picture, Picture]:
        """Return a frame's height map and colour map, without its fault."""
        time = self.frame_times[index]
        (pose,) = self._poses([time])
        heights, colors = self._height_camera.capture(
            self.world.ground, self._boxes(time, pose), pose, self._random(index)
        )
        stamp = stamp_of(time)
        return Picture(stamp, BODY_FRAME, heights, "16SC1"), Picture(stamp, BODY_FRAME, colors, "rgb8")

    def cloud(self, index: int) -> Cloud:
        """Return a frame's lidar sweep, which is stamped at its start."""
        time = self.frame_times[index]
        bodies = self._poses(time + np.linspace(0, SWEEP, 5))
        boxes = self._boxes(time + SWEEP / 2, bodies[2])
        points, times, intensity = self._lidar.sweep(self.world.ground, boxes, bodies, self._random(index))
        return Cloud(stamp_of(time), LIDAR_FRAME, points, times, intensity=intensity)

    def image(self, index: int) -> Picture:
        """Return the front camera's image of a frame."""
        time = self.frame_times[index]
        (pose,) = self._poses([time])
        pixels = self._front_camera.capture(self.world, self._boxes(time, pose), pose)
        return Picture(stamp_of(time), CAMERA_FRAME, pixels, "rgb8")

    def _imu(self) -> Iterator[RawMessage]:
        if self.scenario.imu:
            for reading in aiding.imu_readings(self._pose_times, self._poses(self._pose_times), self.scenario.seed):
                yield encode(IMU_TOPIC, reading)

    def _fixes(self) -> Iterator[RawMessage]:
        if gnss := self.scenario.gnss:
            times = np.arange(0, self.scenario.duration, 1 / gnss.rate)
            for fix in aiding.fixes(times, self._rows(times)[:, :3], gnss, self.scenario.seed):
                yield encode(FIX_TOPIC, fix)

    def _frames(self) -> Iterator[RawMessage]:
        scenario = self.scenario
        for index in range(len(self.frame_times)):
            if scenario.sensor == "height_map":
                yield from frame_messages(index, self.faults.get(index), self.height_pair, scenario.rate, scenario.seed)
            elif scenario.sensor == "lidar":
                raw = encode(POINTS_TOPIC, self.cloud(index))
                yield dataclasses.replace(raw, received=raw.received + round(SWEEP * SECOND))

    def _images(self) -> Iterator[RawMessage]:
        # Beside height maps the camera is only there to be watched, and half the frames will do.
        # So they will for pictures that are larger than usual, which take long to render.
        takes_all = self.scenario.sensor == "lidar" and self.scenario.camera_width <= Scenario.camera_width
        step = 1 if takes_all else math.ceil(self.scenario.rate / 5)
        for index in range(0, len(self.frame_times), step) if self.scenario.camera else ():
            picture = self.image(index)
            yield encode(str(CAMERA.info), self._front_camera.calibration(picture.stamp))
            yield encode(CAMERA.image, picture)

    def _rows(self, times: ArrayLike) -> NDArray[np.float64]:
        """Return a row of the true x, y, z, roll, pitch and yaw for each time."""
        route = self.route
        x, y, heading = (route.sample(values, times) for values in (route.x, route.y, route.heading))
        return np.column_stack((x, y, self.world.stance(x, y, heading), heading))

    def _poses(self, times: ArrayLike) -> list[Transform]:
        return [Transform.from_euler(row[:3], *row[3:]) for row in self._rows(times)]

    def _boxes(self, time: float, pose: Transform) -> NDArray[np.float64]:
        """Return the table of the boxes that a sensor at this time and pose might see."""
        boxes = self.world.boxes_at(time, pose.translation[0])
        place = pose.translation[:2]
        camera_reach = instruments.CAMERA_REACH if self.scenario.camera else 0.0
        reach = _ROOM + max(self.scenario.reach, self.scenario.sight, camera_reach)
        return boxes[touching(boxes, place - reach, place + reach)]

    def _random(self, index: int) -> np.random.Generator:
        """Return a frame's own generator, so that frames can be made in any order."""
        return np.random.default_rng([self.scenario.seed, 6, index])
