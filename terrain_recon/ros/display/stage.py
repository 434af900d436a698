"""The map as it is shown at one moment, and the base of each thing that is shown."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.graph import TileGraph
from terrain_recon.messages.types import StampedPose
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.ros.node import BaseNode

_IDENTITY_PERIOD = 1.0  # s


@dataclass(frozen=True)
class Stage:
    """RViz holds positions as float32, so what it draws is given in `frame`, whose origin is `offset` in the map."""

    pipeline: Pipeline
    settings: Settings
    map_frame: str
    frame: str  # the display frame, or the map's own if that is near and nothing is corrected
    offset: NDArray[np.float64]
    vehicle: StampedPose  # in the map frame
    now: float  # on time.monotonic
    steering: Transform | None = None  # the vehicle's uncorrected pose, where the robot has one and it is corrected

    @property
    def graph(self) -> TileGraph:
        return self.pipeline.graph

    @property
    def poses_frame(self) -> str:
        """That in which the robot steers."""
        return self.map_frame if self.steering is None else self.pipeline.navigator.frame_id

    @property
    def correction(self) -> Transform:
        """map_from_poses_frame, at the vehicle."""
        return Transform.identity() if self.steering is None else self.vehicle.pose @ self.steering.inverse()

    @property
    def position(self) -> tuple[float, float]:
        x, y, _ = self.vehicle.pose.translation.tolist()
        return x, y


class Outlet:
    """A publisher that knows when it gains a subscriber, and paces itself."""

    def __init__(self, node: BaseNode, message_class: Any, topic: str, qos: Any = 10) -> None:
        self.publisher = node.create_publisher(message_class, topic, qos)
        self._node = node
        self._count = 0
        self._known: set[tuple[int, ...]] = set()
        self._identified = self._published = -math.inf
        self._version: object = None

    @property
    def is_watched(self) -> bool:
        return bool(self.publisher.get_subscription_count())

    def has_new_subscriber(self, now: float) -> bool:
        count, before = self.publisher.get_subscription_count(), self._count
        self._count = count
        if count == before and (not count or now - self._identified < _IDENTITY_PERIOD):
            return False
        # One subscriber may have taken another's place, which the count does not show.
        subscribers = self._node.get_subscriptions_info_by_topic(self.publisher.topic_name)
        known, self._known = self._known, {tuple(subscriber.endpoint_gid) for subscriber in subscribers}
        self._identified = now
        return count > before or (count == before and not self._known <= known)

    def is_due(self, now: float, version: object, period: float, repeat: float = 5.0) -> bool:
        """For a new subscriber, for a new `version` at most every `period` seconds, and else every `repeat`."""
        waited = now - self._published
        is_due = self.has_new_subscriber(now) or waited >= (period if version != self._version else max(period, repeat))
        if is_due and self._count:
            self._published, self._version = now, version
        return bool(is_due and self._count)

    def forget(self) -> None:
        """Be due at once."""
        self._published = -math.inf

    def publish(self, message: Any) -> None:
        self.publisher.publish(message)


class Layer:
    """One thing that is shown. It does no work while nothing subscribes."""

    def update(self, stage: Stage) -> None:
        raise NotImplementedError

    def clear(self, frame: str) -> None:
        """The map was replaced, or is now shown in another frame."""
