"""What the display's layers are given at each tick: a snapshot of the map, and the frame in which to draw it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.snapshot import MapSnapshot, TileSnapshot
from terrain_recon.messages.types import StampedPose

MAP_FRAME = "map"  # The parent of the poses' frame, by REP 105.


@dataclass(frozen=True)
class DisplayView:
    """The map as it is shown at one moment. A layer reads nothing else of the mapper's state."""

    snapshot: MapSnapshot
    settings: Settings
    vehicle: StampedPose  # It is in the map frame. Until this run has a pose, it is where a stored drive ended.
    focus: StampedPose  # Where the map is looked at from: the vehicle or, while that is lost, a stored drive's end.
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
    def map_from_poses(self) -> Transform:
        """The transform from `poses_frame` to the map frame, as it is at the vehicle."""
        uncorrected = self.uncorrected_pose
        return Transform.identity() if uncorrected is None else self.vehicle.pose @ uncorrected.inverse()

    @property
    def is_lost(self) -> bool:
        """Whether there is a vehicle whose place in the map is unknown. Nothing may then tie the map to it."""
        return self.snapshot.vehicle is not None and not self.snapshot.is_found

    @property
    def may_link_map(self) -> bool:
        """Whether the map may be tied to `poses_frame`. Before any pose has come, only a CRS makes that certain."""
        return self.snapshot.is_found or (self.snapshot.vehicle is None and bool(self.snapshot.crs))

    @property
    def is_own_odometry(self) -> bool:
        """Whether the robot gives no poses, so that `poses_frame` is the local frame of our odometry."""
        return not self.snapshot.frames.has_poses and self.uncorrected_pose is not None

    @property
    def publishes_map_link(self) -> bool:
        """Whether the correction is to go on TF as `map`, the parent of `poses_frame`."""
        is_wanted = self.settings.position.publish_tf or self.is_own_odometry
        return is_wanted and self.poses_frame != MAP_FRAME and not self.snapshot.frames.poses_have_parent

    @property
    def pose_frame(self) -> str:
        """The name under which the map's own coordinates are published."""
        return MAP_FRAME if self.publishes_map_link and not self.snapshot.crs else self.map_frame

    @property
    def global_frame(self) -> tuple[str, NDArray[np.float64]]:
        """A frame on TF in which the map stands still, and that frame's origin in the map."""
        is_map = self.publishes_map_link or (self.settings.position.publish_tf and self.snapshot.vehicle is None)
        return (MAP_FRAME, np.zeros(3)) if is_map else (self.frame, self.offset)

    @property
    def frame_stamp(self) -> int:
        """The stamp of the newest data in the map. It stands still when the sensor does."""
        return (self.snapshot.last_frame or self.vehicle).stamp

    @property
    def position(self) -> tuple[float, float]:
        """The x and y of the focus, in the map frame."""
        x, y, _ = self.focus.pose.translation.tolist()
        return x, y

    @property
    def _corrects_poses(self) -> bool:
        """Whether the map may drift away from the frame in which the robot steers."""
        settings = self.settings
        if settings.node.map:
            return True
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
