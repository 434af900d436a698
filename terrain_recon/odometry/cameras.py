"""Turns the motion that each camera's images show into a measurement for the filter."""

import numpy as np

from terrain_recon.geometry.rotations import skew
from terrain_recon.odometry.kalman import StepMeasurement
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.track import Track
from terrain_recon.odometry.visual.feature_tracker import FeatureTracker, VisualMotion
from terrain_recon.sensors.frames import PointFrame, PosedFrame


class Cameras:
    """A feature tracker for each camera. They are not stored with the map, so a resumed run loses one step."""

    def __init__(self) -> None:
        self._trackers: dict[str, FeatureTracker] = {}

    def track(self, frame: PosedFrame) -> VisualMotion | None:
        """Measure the camera's motion since its last frame, if this frame has an image."""
        content = frame.frame.content
        if not isinstance(content, PointFrame) or content.image is None:
            return None
        return (self._trackers.get(frame.frame.topic) or FeatureTracker()).track(content.image)

    def commit(self, topic: str, motion: VisualMotion | None) -> None:
        if motion:
            self._trackers.setdefault(topic, FeatureTracker()).commit(motion)
        else:
            self._trackers.pop(topic, None)  # Its next motion would not be from the topic's last frame.


def body_step(motion: VisualMotion | None, frame: PosedFrame, track: Track) -> StepMeasurement | None:
    """Return a camera's motion as the body's step since the last frame of any sensor."""
    history = track.sensors.get(frame.frame.topic)
    if motion is None or motion.pose is None or history is None:
        return None
    mount = frame.body.inverse() @ frame.sensor
    camera = history.pose @ mount @ motion.pose
    body = camera @ mount.inverse()
    to_body = np.zeros((6, 6))
    to_body[:3, :3] = to_body[3:, 3:] = camera.rotation
    to_body[:3, 3:] = skew(camera.translation - body.translation) @ camera.rotation
    covariance = to_body @ motion.covariance @ to_body.T
    if motion.image.from_other_camera:
        # Its errors of calibration repeat from step to step, so the depth's own registration must outweigh it.
        covariance *= PARAMETERS.other_camera_doubt**2
    return StepMeasurement(track.state.pose.inverse() @ body, covariance)
