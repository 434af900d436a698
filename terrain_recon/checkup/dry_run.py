"""Places every frame as a run would, without fusing any."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import Cloud, Decoded, Incoming
from terrain_recon.pipeline.report import Tally, Warn
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.sensors.frames import PosedFrame

_CHECKED_FRAMES, _CHECKED_PAIRS = 1200, 60  # at most, while the vehicle has yet to move
_NO_POINTS = np.zeros((0, 3), np.float32)


class DryRun:
    """An empty scan stands in for each frame, since its stamp and frame id alone decide whether it is placed.

    The first frames also go whole through a second synchronizer, to be checked against common sense.
    """

    def __init__(self, settings: Settings, inputs: Inputs, warn: Warn) -> None:
        self.placing = Synchronizer(settings, warn, tally=Tally(lambda _: None))
        self.placing.use_inputs(Inputs(inputs.pose, inputs.transforms, clouds=inputs.frame_topics))
        self._checking = Synchronizer(settings, lambda _: None)
        self._checking.use_inputs(inputs)
        self.received: Counter[str] = Counter()
        self.placed: Counter[str] = Counter()

    def add(self, raw: Incoming, frame: str | None, stamp: int) -> None:
        if raw.topic in self._checking.inputs.topics and self._is_checking():
            self._checking.tally.count(None, len(list(self._checking.feed(raw))))
        if raw.topic in self.placing.inputs.navigation_topics:
            self._count(self.placing.feed(raw))
        elif raw.topic in self.placing.inputs.clouds and frame is not None:
            self.received[raw.topic] += 1
            self._count(self.placing.feed(Decoded(raw.topic, Cloud(stamp, frame, _NO_POINTS), raw.received)))

    def finish(self) -> None:
        self._count(self.placing.finish())
        list(self._checking.finish())

    @property
    def problems(self) -> dict[str, str]:
        return self._checking.check.problems | self.placing.navigator.problems

    def _is_checking(self) -> bool:
        inputs = self._checking.inputs
        most = _CHECKED_PAIRS if inputs.stereo else _CHECKED_FRAMES
        topics = (topic for topic in inputs.frame_topics if topic != inputs.height_map)
        return any(self.received[topic] < most and not self._checking.check.is_done(topic) for topic in topics)

    def _count(self, ready: Iterable[PosedFrame]) -> None:
        for placed in ready:
            self.placed[placed.frame.topic] += 1
            self.placing.tally.count(None)
