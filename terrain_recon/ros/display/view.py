"""What the display's layers are given at each tick: a snapshot of the map, and the frame in which to draw it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.snapshot import MapSnapshot, TileSnapshot
from terrain_recon.messages.types import StampedPose


@dataclass(frozen=True)
class DisplayView:
    """The map as it is shown at one moment. A layer reads nothing else of the mapper's state."""

    snapshot: MapSnapshot
    settings: Settings
    vehicle: StampedPose  # It is in the map frame. Until this run has a pose, it is where a stored drive ended.
    offset: NDArray[np.float64]  # The display frame's origin in the map, since RViz holds positions as float32.
    now: float  # s, on time.monotonic

    @property
    def tiles(self) -> TileSnapshot:
        """The map's tiles."""
        return self.snapshot.tiles

    @property
    def map_frame(self) -> str:
        """The frame of the map's own coordinates."""
        return self.snapshot.frame_id

    @property
    def frame(self) -> str:
        """The frame of all that RViz draws. It is the map's own only if that is near, and no pose is corrected."""
        return self.settings.node.display_frame if self.offset.any() or self._corrects_poses else self.map_frame

    @property
    def uncorrected_pose(self) -> Transform | None:
        """The vehicle's pose as the robot gave it. It is None if the robot gives none, or if none is corrected."""
        return self.snapshot.uncorrected_pose if self._corrects_poses else None

    @property
    def poses_frame(self) -> str:
        """The frame in which the robot steers, such as `odom`."""
        return self.map_frame if self.uncorrected_pose is None else self.snapshot.frames.poses

    @property
    def correction(self) -> Transform:
        """The transform from `poses_frame` to the map frame, as it is at the vehicle."""
        uncorrected = self.uncorrected_pose
        return Transform.identity() if uncorrected is None else self.vehicle.pose @ uncorrected.inverse()

    @property
    def position(self) -> tuple[float, float]:
        """The vehicle's x and y in the map frame."""
        x, y, _ = self.vehicle.pose.translation.tolist()
        return x, y

    @property
    def _corrects_poses(self) -> bool:
        """Whether the map may drift away from the frame in which the robot steers."""
        settings = self.settings
        if settings.pose.trajectory or settings.pose.fixed:
            return False
        return settings.corrects_position or settings.fusion.drift_correction or settings.heading.correction != "never"


class DisplayLayer:
    """Publishes one aspect of the map. It does no work while nothing subscribes."""

    def update(self, view: DisplayView) -> None:
        """Publish whatever is due. It is called at every tick of the layer's thread."""
        raise NotImplementedError

    def clear(self, frame: str) -> None:
        """Withdraw what was published, because the map was replaced or is now shown in another frame."""
