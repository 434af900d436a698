"""Finds a pose for every frame as a run would, without fusing any."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import Cloud, Decoded, Incoming
from terrain_recon.odometry.odometry import Odometry
from terrain_recon.pipeline.report import Tally, Warn
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.sensors.frames import Drop, PosedFrame

# At most so many frames, or stereo pairs, are checked while the vehicle has yet to move.
_CHECKED_FRAMES = 1200
_CHECKED_PAIRS = 60
_TRACKED_FRAMES = 300  # So many go through the odometry, to check an IMU.
_NO_POINTS = np.zeros((0, 3), np.float32)


class DryRun:
    """Counts the frames of each topic that would get a pose, and collects the problems that a run would find.

    An empty scan stands in for each frame, since its stamp and frame id alone decide whether it gets a pose. The first
    frames also go whole through a second synchronizer, which checks their plausibility. If there is an IMU, they go on
    to the odometry, which compares its readings with the motion that the scans and the poses show.
    """

    def __init__(self, settings: Settings, inputs: Inputs, warn: Warn) -> None:
        self.placing = Synchronizer(settings, warn, tally=Tally(lambda _: None))
        self.placing.use_inputs(Inputs(inputs.pose, inputs.transforms, clouds=inputs.frame_topics))
        self._checking = Synchronizer(settings, lambda _: None)
        self._checking.use_inputs(inputs)
        self._odometry = Odometry(settings, lambda _: None)
        self._frames_to_track = _TRACKED_FRAMES if self._checking.navigator.imu else 0
        self.received: Counter[str] = Counter()
        self.placed: Counter[str] = Counter()

    def add(self, raw: Incoming, frame: str | None, stamp: int) -> None:
        """Take the next message of the recording, with the frame id and the stamp of its header."""
        if raw.topic in self._checking.inputs.topics and self._is_checking():
            ready = list(self._checking.feed(raw))
            self._checking.tally.count(None, len(ready))
            self._track(ready)
        if raw.topic in self.placing.inputs.navigation_topics:
            self._count(self.placing.feed(raw))
        elif raw.topic in self.placing.inputs.clouds and frame is not None:
            self.received[raw.topic] += 1
            self._count(self.placing.feed(Decoded(raw.topic, Cloud(stamp, frame, _NO_POINTS), raw.received)))

    def finish(self) -> None:
        """Count the frames that still wait at the end of the recording."""
        self._count(self.placing.finish())
        self._track(list(self._checking.finish()))

    @property
    def problems(self) -> dict[str, str]:
        """The text of each problem that was found, by the code of its cause."""
        of_imu = {cause: text for cause, text in self._odometry.problems.items() if cause == "imu"}
        return self._checking.check.problems | self.placing.navigator.problems | of_imu

    @property
    def layer_errors(self) -> list[str]:
        """Why any of the user's layers cannot be made."""
        return list(self._checking.layers.errors.values())

    def _is_checking(self) -> bool:
        """Tell whether the plausibility checks or the odometry still need frames of any sensor."""
        inputs = self._checking.inputs
        most = _CHECKED_PAIRS if inputs.stereo else _CHECKED_FRAMES
        topics = (topic for topic in inputs.frame_topics if topic != inputs.height_map)
        open_topics = [topic for topic in topics if self.received[topic] < most]
        return any(self._frames_to_track or not self._checking.check.is_done(topic) for topic in open_topics)

    def _track(self, ready: list[PosedFrame]) -> None:
        """Pass frames through the odometry, until it has had enough to judge the IMU."""
        odometry = self._odometry
        for frame in ready[: self._frames_to_track]:
            self._frames_to_track -= 1
            if not isinstance(estimate := odometry.estimate(frame), Drop):
                odometry.commit(estimate)
            self._checking.navigator.learn_from_odometry(odometry.heading_bias, odometry.imu_clock_offset)

    def _count(self, ready: Iterable[PosedFrame]) -> None:
        for placed in ready:
            self.placed[placed.frame.topic] += 1
            self.placing.tally.count(None)
