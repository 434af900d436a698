"""The node that offers heading correction alone."""

from typing import Any

from nav_msgs.msg import Odometry

from terrain_recon.errors import BadMessageError, SettingsError
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import NavigationMessage, PoseReading, RawMessage, StampedPose
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.ros.nodes.consumer import ConsumerNode


class PoseCorrector(ConsumerNode):
    """Each pose is passed on at once, so a bias eases in as it is learnt."""

    need_sensor = False

    def __init__(self) -> None:
        super().__init__("pose_corrector")
        if self.settings.pose.fixed or self.settings.pose.trajectory:
            raise SettingsError("pose_corrector corrects a pose topic; leave pose.fixed and pose.trajectory unset.")
        self._source = PoseInput("tf")
        self._navigator = Navigator(self.settings, self._source, self.warn, retroactive=False)
        self._output = self.create_publisher(Odometry, "odometry/corrected", 200)
        self._published = 0

    def use_inputs(self, inputs: Inputs) -> None:
        if inputs.pose != self._source:
            self._source = inputs.pose
            self._navigator = Navigator(self.settings, inputs.pose, self.warn, retroactive=False)

    def feed(self, raw: RawMessage) -> None:
        try:
            message = decode(raw)
        except BadMessageError as error:
            self.warn_rarely(f"{raw.topic}: {error}", raw.topic)
            return
        if isinstance(message, NavigationMessage):
            self._publish(self._navigator.add(raw.topic, message))

    def finish(self) -> None:
        self._publish(self._navigator.finish())

    def status(self) -> tuple[int, dict[str, Any], str]:
        return self._published, self._navigator.report(), "" if self._published else "No usable pose has come yet."

    def _publish(self, poses: list[StampedPose]) -> None:
        frames = self._navigator.frame_id, self._navigator.body_frame
        for at in poses:
            self._output.publish(
                encode("", PoseReading(at.stamp, *frames, at.pose.translation, at.pose.quaternion)).data
            )
        self._published += len(poses)
