"""Publishes the pose for control on /terrain/pose, and on TF where the robot has no odometry of its own."""

import threading
import time
from typing import Any

import numpy as np
from nav_msgs.msg import Odometry

from terrain_recon.driving.pose_prediction import PosePredictor, PredictedPose
from terrain_recon.errors import BadMessageError
from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import SECOND, PoseReading, RawMessage
from terrain_recon.ros.display.tf import tf_message, tf_readings, view_link
from terrain_recon.ros.display.view import DisplayView
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.wire import message_class

_PERIOD = SECOND // 100  # of stamps, at the highest rate
_REPEAT_PERIOD = 1.0  # s
_LEAST_COVARIANCE = 1e-6 * np.eye(6)  # Filters that take this pose in cannot use a covariance of zero.


class PoseStream:
    """Each pose goes out on the thread that receives its odometry or IMU message, so it waits for no scan.

    Poses that only the pipeline can work out, such as those of GNSS, go out from the feeding thread instead.
    """

    def __init__(self, node: BaseNode) -> None:
        self._node = node
        self._publisher = node.create_publisher(Odometry, "terrain/pose", 10)
        self._tf: Any = None
        self._predictor = PosePredictor()
        self._lock = threading.Lock()
        self._sent_at = 0.0
        self._fed_stamp = 0
        self._last_stamp = 0
        self._next_due = 0

    def receive(self, raw: RawMessage, inputs: Inputs, view: DisplayView) -> None:
        """Take a live message as it arrives."""
        source = inputs.pose
        if not self._is_wanted(view):
            return
        if source.kind == "gnss" or not view.snapshot.frames.has_poses:
            is_of_use = raw.topic == source.imu
        elif source.kind == "tf":
            is_of_use = raw.type == ros_types.TF_MESSAGE and not ros_types.is_static_tf(raw.topic)
        else:
            is_of_use = raw.topic == source.topic and source.kind == "pose"
        try:
            predicted = self._predictor.add(decode(raw), view.snapshot) if is_of_use else None
        except BadMessageError:  # The pipeline will say so.
            return
        if predicted:
            self._publish(predicted, view)

    def update(self, view: DisplayView) -> None:
        """Take each new snapshot, on the feeding thread."""
        predicted = self._predictor.at_snapshot(view.snapshot)
        if predicted is None:
            return
        with self._lock:
            if predicted.stamp < self._fed_stamp:  # A recording has begun again.
                self._last_stamp = 0
                self._next_due = 0
            self._fed_stamp = predicted.stamp
            # When the input pauses, its last pose is repeated with its own stamp, and with all corrections since.
            if predicted.stamp == self._last_stamp and view.now - self._sent_at > _REPEAT_PERIOD:
                self._publish_pose(predicted, view)
        if self._is_wanted(view):
            self._publish(predicted, view)

    def _is_wanted(self, view: DisplayView) -> bool:
        return view.is_own_odometry or bool(self._publisher.get_subscription_count())

    def _publish(self, predicted: PredictedPose, view: DisplayView) -> None:
        """Send a pose if it is newer than the last, and the highest rate allows."""
        stamp = predicted.stamp
        with self._lock:
            if stamp <= self._last_stamp or stamp < self._next_due - _PERIOD // 2:
                return
            self._last_stamp = stamp
            self._next_due = max(self._next_due, stamp - _PERIOD // 2) + _PERIOD
            self._publish_pose(predicted, view)
            if view.is_own_odometry:
                self._publish_odometry_link(predicted, view)

    def _publish_pose(self, predicted: PredictedPose, view: DisplayView) -> None:
        snapshot = view.snapshot
        self._sent_at = view.now
        if not snapshot.is_found or snapshot.last_frame is None:
            return
        pose = view.vehicle.pose @ predicted.motion
        linear, angular = np.split(predicted.twist, 2)
        frames = (view.pose_frame, snapshot.frames.body)
        reading = PoseReading(predicted.stamp, *frames, pose.translation, pose.quaternion, linear, angular)
        pose_covariance = snapshot.pose_covariance + _LEAST_COVARIANCE
        twist_covariance = snapshot.last_frame.twist_covariance + _LEAST_COVARIANCE
        self._publisher.publish(encode("", reading, None, pose_covariance, twist_covariance).data)

    def _publish_odometry_link(self, predicted: PredictedPose, view: DisplayView) -> None:
        """Link `odom` to the top of the robot's TF tree. Corrections never move this link (REP 105)."""
        tf_class = message_class(ros_types.TF_MESSAGE)
        if tf_class is None or view.uncorrected_pose is None or view.snapshot.frames.root is None:
            return
        self._tf = self._tf or self._node.create_publisher(tf_class, "/tf", 100)
        root, body_from_root = view.snapshot.frames.root
        link = (view.poses_frame, root, view.uncorrected_pose @ predicted.motion @ body_from_root)
        readings = tf_readings(predicted.stamp, [link]) + tf_readings(time.time_ns(), [view_link(view)])
        self._tf.publish(tf_message(readings))
