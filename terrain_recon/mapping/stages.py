"""The whole algorithm for one frame: odometry, then mapping, then the back end."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from terrain_recon.backend.backend import ReferenceFrame
from terrain_recon.mapping.measurement import Measurement
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.odometry.odometry import Odometry
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import Drop, PosedFrame


class MappingStage(Protocol):
    """Fuses frames into submaps, in the local frame. `fusion.Fusion` does the work."""

    def measure(self, frame: PosedFrame) -> Measurement | Drop:
        """Check a frame and make it ready for fusion."""

    def fuse(self, measurement: Measurement, views: Sequence[View]) -> None:
        """Clear the voxels that the frame sees through, add what it hits, and colour that from the cameras' views."""


class BackendStage(Protocol):
    """Places the submaps in the map, by moving their keyframes. `backend.backend.Backend` does the work."""

    def begin_frame(self, frame: PosedFrame, reference: ReferenceFrame) -> None:
        """Choose the frame's session and keyframe, and apply any loop closure that is due."""

    def add_frame(self, estimate: OdometryEstimate) -> None:
        """Record the frame's pose. If that ends a keyframe, begin to search for a loop with it."""


def process_frame(
    frame: PosedFrame,
    views: Sequence[View],
    reference: ReferenceFrame,
    odometry: Odometry,
    mapping: MappingStage,
    backend: BackendStage,
) -> Drop | None:
    """Map a frame, or return why it cannot be used. The frame and the views carry the given poses, in `reference`."""
    estimate = odometry.estimate(frame)
    if isinstance(estimate, Drop):
        odometry.count_drop(estimate)
        return estimate

    backend.begin_frame(estimate.frame, reference)
    measurement = mapping.measure(estimate.frame)
    if isinstance(measurement, Drop):
        return measurement
    if not len(estimate.points):  # Odometry registered nothing, so only mapping knows how well the frame fits.
        estimate = replace(estimate, map_distance=measurement.map_distance)
    views = [replace(view, pose=estimate.place_camera(view.pose, view.stamp)) for view in views]

    odometry.commit(estimate)
    mapping.fuse(measurement, views)
    backend.add_frame(estimate)
    return None
