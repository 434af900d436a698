"""Places every frame as a run would, without fusing any."""

from collections import Counter, deque
from pathlib import Path

from terrain_recon.config.settings import Settings
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import SECOND, Message, NavigationMessage, RawMessage
from terrain_recon.navigation.navigator import Navigator, Unplaced
from terrain_recon.recordings.source import Warn
from terrain_recon.recordings.tum import read_tum

_LONGEST_WAIT = 2 * SECOND  # of record time, for a frame's pose


class Rehearsal:
    def __init__(self, settings: Settings, inputs: Inputs, warn: Warn) -> None:
        trajectory = read_tum(Path(settings.pose.trajectory)) if inputs.pose.kind == "trajectory" else ()
        self.navigator = Navigator(settings, inputs.pose, warn, trajectory, retroactive=False)
        self.placed: Counter[str] = Counter()
        self.unplaced: Counter[str] = Counter()
        self.hints: dict[str, str] = {}  # why the first such frame of each topic was not placed
        self._navigation, self._frames = set(inputs.navigation_topics), set(inputs.frame_topics)
        self._time_offset = round(settings.pose.time_offset * SECOND)
        self._waiting: deque[tuple[int, str, str, int]] = deque()  # record time, topic, frame, stamp

    def add(self, raw: RawMessage, message: Message | None, frame: str | None, stamp: int) -> None:
        if raw.topic in self._navigation and isinstance(message, NavigationMessage):
            self.navigator.add(raw.topic, message, raw.received)
        elif raw.topic in self._frames and frame is not None:
            aligned = self.navigator.align(frame, stamp + self._time_offset, raw.received)
            if isinstance(aligned, Unplaced):
                self._refuse(raw.topic, aligned)
            else:
                self._waiting.append((raw.received, raw.topic, frame, aligned))
        while self._waiting and self._waiting[0][0] < raw.received - _LONGEST_WAIT:
            self._place_next()

    def finish(self) -> None:
        self.navigator.finish()
        while self._waiting:
            self._place_next()

    def _place_next(self) -> None:
        _, topic, frame, stamp = self._waiting.popleft()
        if isinstance(found := self.navigator.locate(frame, stamp, force=True), Unplaced):
            self._refuse(topic, found)
        else:
            self.placed[topic] += 1

    def _refuse(self, topic: str, why: Unplaced) -> None:
        self.unplaced[topic] += 1
        self.hints.setdefault(topic, why.hint)
