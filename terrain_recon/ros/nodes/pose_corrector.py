"""The node that offers heading correction alone."""

from typing import Any

from nav_msgs.msg import Odometry

from terrain_recon.errors import SettingsError
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import PoseReading, RawMessage, StampedPose
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.ros.nodes.consumer import ConsumerNode


class PoseCorrector(ConsumerNode):
    """Passes each pose on at once, so a bias is taken out gradually as it is learnt."""

    need_sensor = False

    def __init__(self) -> None:
        super().__init__("pose_corrector")
        if self.settings.pose.fixed or self.settings.pose.trajectory:
            raise SettingsError("pose_corrector corrects a pose topic; leave pose.fixed and pose.trajectory unset.")
        self._front = Synchronizer(self.settings, self.warn, retroactive=False, on_pose=self._publish)
        self._output = self.create_publisher(Odometry, "odometry/corrected", 200)
        self._published = 0

    def use_inputs(self, inputs: Inputs) -> None:
        self._front.use_inputs(Inputs(inputs.pose, inputs.transforms))

    def feed(self, raw: RawMessage) -> None:
        list(self._front.feed(raw))

    def finish(self) -> None:
        list(self._front.finish())

    def status(self) -> tuple[int, dict[str, Any], str]:
        report = self._front.navigator.report()
        return self._published, report, "" if self._published else "No usable pose has come yet."

    def _publish(self, at: StampedPose) -> None:
        frames = self._front.navigator.frame_id, self._front.navigator.body_frame
        self._output.publish(encode("", PoseReading(at.stamp, *frames, at.pose.translation, at.pose.quaternion)).data)
        self._published += 1
