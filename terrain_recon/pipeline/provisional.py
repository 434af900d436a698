"""A run's first frames are fused provisionally: terrain shows at once, and is fused again when more is known."""

from collections.abc import Callable

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.mapping.mapper import Mapper
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.pipeline.placing import place
from terrain_recon.pipeline.report import Tally
from terrain_recon.sensors.frames import Drop, HeightFrame, PosedFrame

_SAME_PLACE = 0.1  # m
_SAME_TURN = 0.1  # rad; a compass at rest wanders less
_KEPT_AT_A_PLACE = 20  # frames; enough to confirm what stands there, and to average its noise
_JUDGED, _COMPARED = 2, 8  # the first height maps, and how many it takes to judge them
_PARKED = Drop(
    "parked",
    "The vehicle stood so long before its heading bias was known that only its last frames there were kept; "
    "raise heading.queue_mb to keep all.",
)


class ProvisionalFrames:
    """Bounded in bytes. A long wait in one place gives up its surplus frames rather than fill the queue."""

    def __init__(self, settings: Settings, mapper: Mapper, unchecked: bool) -> None:
        """`unchecked` says that these begin with height maps which have no earlier ones to be checked against."""
        self._settings, self._unchecked = settings, unchecked
        self._undo = mapper.checkpoint()
        self._frames: list[tuple[PosedFrame, Drop | None]] = []
        self._surplus = 0  # fused frames that were let go
        self._room = settings.heading.queue_mb * 2**20

    @property
    def are_enough(self) -> bool:
        return not self._unchecked or len(self._frames) >= _COMPARED

    def add(self, placed: PosedFrame, outcome: Drop | None) -> bool:
        """Returns False once the queue is full."""
        self._frames.append((placed, outcome))
        self._room -= placed.frame.size
        while self._room < 0 and (index := self._find_surplus()) is not None:
            gone, drop = self._frames.pop(index)
            self._room += gone.frame.size
            self._surplus += drop is None
        return self._room >= 0

    def settle(self, navigator: Navigator, tally: Tally, fuse: Callable[[PosedFrame], object]) -> None:
        """Keep the map as it is, or undo it and fuse the frames again where they now belong."""
        before = [placed for placed, _ in self._frames]
        found = (place(placed.frame, navigator, force=True) for placed in before)
        after = [new if isinstance(new, PosedFrame) else old for old, new in zip(before, found, strict=True)]
        faults = self._faults_among_first(after) if self._unchecked else {}
        keep = not faults and all(_is_near(a.sensor, b.sensor, 1e-3, 1e-4) for a, b in zip(before, after, strict=True))
        self._undo(not keep)
        if keep:
            return
        tally.count(None, -self._surplus)
        tally.count(_PARKED, self._surplus)
        for index, (_, outcome) in enumerate(self._frames):
            tally.count(outcome, -1)
            if index in faults:
                tally.count(faults[index])
            else:
                fuse(after[index])

    def _find_surplus(self) -> int | None:
        for index, (placed, _) in enumerate(self._frames[:-_KEPT_AT_A_PLACE]):
            if _is_near(placed.body, self._frames[index + _KEPT_AT_A_PLACE][0].body, _SAME_PLACE, _SAME_TURN):
                return index
        return None

    def _faults_among_first(self, frames: list[PosedFrame]) -> dict[int, Drop]:
        """Fusing them backwards into a scratch map puts the first ones last, where the usual checks apply."""
        fused = (index for index, (_, drop) in enumerate(self._frames) if drop is None)
        first = [index for index in fused if isinstance(frames[index].frame.content, HeightFrame)][:_COMPARED]
        if len(first) < _JUDGED + 3:
            return {}
        mapper = Mapper(self._settings)
        outcomes = {index: mapper.integrate(frames[index]) for index in reversed(first)}
        if any(outcomes[index] for index in first[_JUDGED:]):  # the others do not agree among themselves
            return {}
        return {index: drop for index in first[:_JUDGED] if (drop := outcomes[index])}


def _is_near(a: Transform, b: Transform, metres: float, radians: float) -> bool:
    return bool(
        np.abs(a.translation - b.translation).max() < metres and np.abs(a.rotation - b.rotation).max() < radians
    )
