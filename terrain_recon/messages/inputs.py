"""Describes which topics feed the map, and in what role."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

TRAJECTORY_TOPIC = "/trajectory/rows"  # of a `pose.trajectory` that takes its stamps from the scans


@dataclass(frozen=True)
class TopicInfo:
    """Holds what is known of a topic in a recording or on the network."""

    name: str
    type: str
    count: int | None = None  # unknown on a live topic
    encoding: str | None = None  # an image topic's usual `Picture.encoding`, once one was seen
    size: tuple[int, int] | None = None  # width and height of its images, or those of a CameraInfo
    frame: str | None = None  # of its images, its clouds or its CameraInfo
    has_baseline: bool = False  # a CameraInfo of the right camera of a pair
    moves: bool | None = None  # Whether its poses or fixes ever move, or None where that is unclear.
    is_periodic: bool | None = None  # Whether its poses come at a steady rate, or None where that is unknown.


@dataclass(frozen=True)
class CameraTopics:
    """Names a camera's image topic and its CameraInfo topic."""

    image: str
    info: str | None  # None where the intrinsics come from the `depth.intrinsics` setting


@dataclass(frozen=True)
class PoseInput:
    """Says where the vehicle's poses come from."""

    kind: Literal["pose", "tf", "gnss", "fixed", "trajectory", "none"]
    topic: str | None = None  # the pose or NavSatFix topic
    imu: str | None = None  # attitude for "gnss"; a gyro and gravity for the others


@dataclass(frozen=True)
class LayerInput:
    """Says where one of the user's layers comes from. It has no source while its live topic has yet to appear."""

    name: str
    field: str | None = None  # of the point clouds
    topic: str | None = None  # of images or of single numbers
    info: str | None = None  # the images' CameraInfo topic


@dataclass(frozen=True)
class Inputs:
    """Names the topics that were chosen for each role."""

    pose: PoseInput
    transforms: tuple[str, ...] = ()  # TFMessage topics
    clouds: tuple[str, ...] = ()
    scans: tuple[str, ...] = ()
    depths: tuple[CameraTopics, ...] = ()
    stereo: tuple[CameraTopics, CameraTopics] | None = None  # left, right
    height_map: str | None = None
    color_map: str | None = None
    camera: CameraTopics | None = None  # colours clouds, scans and depth images
    other_cameras: tuple[CameraTopics, ...] = ()  # These colour them too, where they look another way.
    gnss: str | None = None  # fixes beside the poses, which tie them to the earth
    # Stereo pairs beside a lidar, as left and right. Each left one is a colour camera, and they count as no frames.
    laser_pairs: tuple[tuple[CameraTopics, CameraTopics], ...] = ()
    layers: tuple[LayerInput, ...] = ()

    @property
    def navigation_topics(self) -> tuple[str, ...]:
        """The topics of poses, IMU measurements, GNSS fixes and TF."""
        return _present(self.pose.topic, self.pose.imu, self.gnss, *self.transforms)

    @cached_property
    def frame_topics(self) -> tuple[str, ...]:
        """The topics on which each message counts as one frame."""
        left = self.stereo[0].image if self.stereo else None
        return _present(*self.clouds, *self.scans, *(d.image for d in self.depths), left, self.height_map)

    @property
    def can_track_itself(self) -> bool:
        """Whether the sensors show how they move, as a lidar, a stereo pair or a depth camera with pictures does."""
        return bool(self.clouds or self.scans or self.stereo or (self.depths and self.camera))

    @property
    def color_cameras(self) -> tuple[CameraTopics, ...]:
        """The cameras that colour the map."""
        return (self.camera, *self.other_cameras) if self.camera else ()

    @property
    def calibration_topics(self) -> tuple[str, ...]:
        """The CameraInfo topics of all cameras."""
        return _present(*(camera.info for camera in self._cameras), *(layer.info for layer in self.layers))

    @cached_property
    def topics(self) -> tuple[str, ...]:
        """All the topics that the pipeline wants, each once."""
        images = (*(camera.image for camera in self._cameras), *(layer.topic for layer in self.layers))
        return _present(*self.navigation_topics, *self.calibration_topics, *self.frame_topics, *images, self.color_map)

    @property
    def _cameras(self) -> tuple[CameraTopics, ...]:
        return (*self.depths, *(self.stereo or ()), *self.color_cameras, *(right for _, right in self.laser_pairs))


def _present(*topics: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(topic for topic in topics if topic))
