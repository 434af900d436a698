"""A run's first frames are fused provisionally: terrain shows at once, and is fused again when more is known.

Until the heading bias is known, later poses may still revise theirs. The odometry learns the initial velocity and the
vertical only from its first seconds. And the first height maps have no earlier ones to be checked against. Such frames
go into the real map, and not a scratch one, because they must be saved like any others: a slow robot may take minutes
to learn its bias. If they turn out to be wrong, the map is rolled back.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.mapping.mapper import Checkpoint, Mapper
from terrain_recon.pipeline.placing import place
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.sensors.frames import Drop, HeightFrame, PosedFrame


class _PoseTolerance(NamedTuple):
    """By how much two poses may differ and still count as the same."""

    metres: float
    radians: float


_UNCHANGED = _PoseTolerance(1e-3, 1e-4)  # If no pose was revised by more, the frames are not fused again.
_SAME_PLACE = _PoseTolerance(0.1, 0.1)  # A compass at rest wanders less than this.
_FRAMES_KEPT_AT_A_PLACE = 20  # They are enough to confirm what stands there, and to average its noise.
_HEIGHT_MAPS_JUDGED = 2  # So many of the first are checked afterwards...
_HEIGHT_MAPS_COMPARED = 8  # ...once there are so many in all,
_FEWEST_COMPARED = 5  # or at least so many when the input ends.
_PARKED = Drop(
    "parked",
    "The vehicle stood so long before its heading bias was known that only its last frames there were kept; "
    "raise heading.queue_mb to keep all.",
)


class _Fused(NamedTuple):
    """A provisional frame, and what became of it."""

    frame: PosedFrame
    drop: Drop | None  # why it was not used


@dataclass
class _Trial:
    """The frames that have been fused provisionally, and the map as it was before them."""

    checkpoint: Checkpoint
    has_unchecked_height_maps: bool
    awaits_hindsight: bool  # The odometry has yet to say whether it began well.
    free_bytes: float
    frames: list[_Fused] = field(default_factory=list)
    forgotten: int = 0  # Fused frames that were let go to make room, because the vehicle stood still.


class ProvisionalFusion:
    """Passes every frame on to `fuse`, and keeps those that may have to be fused again, within `heading.queue_mb`."""

    def __init__(
        self, settings: Settings, mapper: Mapper, synchronizer: Synchronizer, fuse: Callable[[PosedFrame], Drop | None]
    ) -> None:
        self._settings = settings
        self._mapper = mapper
        self._synchronizer = synchronizer
        self._fuse = fuse
        self._trial: _Trial | None = None

    def fuse(self, frame: PosedFrame) -> None:
        """Fuse a frame at once. Every frame of a run comes through here, but only the provisional ones are kept."""
        self.settle_if_due()
        self._fuse_and_keep(frame, self._mapper.fusion.cannot_check(frame), self._mapper.odometry.begins_drive(frame))

    def settle_if_due(self) -> None:
        """Settle if the poses are final, and enough frames have come to judge the first ones."""
        if (trial := self._trial) and trial.awaits_hindsight and self._mapper.odometry.is_initialized:
            self._apply_hindsight(trial)
        trial = self._trial
        if trial is None or trial.awaits_hindsight or not self._synchronizer.navigator.settled:
            return
        if not trial.has_unchecked_height_maps or len(trial.frames) >= _HEIGHT_MAPS_COMPARED:
            self._settle_poses(trial)

    def settle(self) -> None:
        """Make the provisional frames final now."""
        if self._trial and not self._synchronizer.navigator.settled:
            self._synchronizer.navigator.settle()
        while trial := self._trial:
            if trial.awaits_hindsight:
                self._apply_hindsight(trial)
            else:
                self._settle_poses(trial)

    def _fuse_and_keep(self, frame: PosedFrame, is_unchecked: bool, awaits_hindsight: bool) -> None:
        if self._trial is None and (is_unchecked or awaits_hindsight or not self._synchronizer.navigator.settled):
            room = self._settings.heading.queue_mb * 2**20
            self._trial = _Trial(self._mapper.checkpoint(), is_unchecked, awaits_hindsight, room)
        drop = self._fuse(frame)
        if trial := self._trial:
            trial.frames.append(_Fused(frame, drop))
            trial.free_bytes -= frame.frame.size
            _forget_frames_at_rest(trial)
            if trial.free_bytes < 0:
                self.settle()

    def _apply_hindsight(self, trial: _Trial) -> None:
        """Fuse the first frames again, if the odometry now knows that it began badly. They stay provisional."""
        trial.awaits_hindsight = False
        if (hindsight := self._mapper.odometry.hindsight) is None or trial.forgotten:
            return
        self._roll_back(trial)
        self._mapper.odometry.begin_with(hindsight)
        for fused in trial.frames:
            self._fuse_and_keep(fused.frame, trial.has_unchecked_height_maps, awaits_hindsight=not hindsight.is_final)

    def _settle_poses(self, trial: _Trial) -> None:
        """Keep the map as it is, or roll it back and fuse the frames again at their final poses."""
        navigator = self._synchronizer.navigator
        revised = []
        for fused in trial.frames:
            placed = place(fused.frame.frame, navigator, force=True)
            revised.append(fused._replace(frame=placed) if isinstance(placed, PosedFrame) else fused)
        faults = self._check_first_height_maps(revised) if trial.has_unchecked_height_maps else {}
        pairs = zip(trial.frames, revised, strict=True)
        is_unchanged = all(_is_near(old.frame.sensor, new.frame.sensor, _UNCHANGED) for old, new in pairs)
        # Without a bias, only a wandering compass was mended. The scans did that too, so it is not worth losing frames.
        is_not_worth_it = trial.forgotten and self._settings.corrects_position and not navigator.heading_bias
        if not faults and (is_unchanged or is_not_worth_it):
            self._trial = None
            self._mapper.release(trial.checkpoint)
            return

        self._roll_back(trial)
        for fault in faults.values():
            self._synchronizer.tally.count(fault)
        for index, fused in enumerate(revised):
            if index not in faults:
                self._fuse_and_keep(fused.frame, False, self._mapper.odometry.begins_drive(fused.frame))
                self.settle_if_due()

    def _roll_back(self, trial: _Trial) -> None:
        """Undo the trial's frames, in the map and in the tally."""
        self._trial = None
        self._mapper.roll_back(trial.checkpoint)
        tally = self._synchronizer.tally
        tally.count(None, -trial.forgotten)
        tally.count(_PARKED, trial.forgotten)
        for fused in trial.frames:
            tally.count(fused.drop, -1)

    def _check_first_height_maps(self, frames: list[_Fused]) -> dict[int, Drop]:
        """Return the faults of the first height maps, by index.

        Fusing them backwards into a scratch map puts the first ones last, where the usual checks apply to them.
        """
        first = [
            index
            for index, fused in enumerate(frames)
            if fused.drop is None and isinstance(fused.frame.frame.content, HeightFrame)
        ][:_HEIGHT_MAPS_COMPARED]
        if len(first) < _FEWEST_COMPARED:
            return {}
        scratch = Mapper(self._settings)
        drops = {index: scratch.integrate(frames[index].frame) for index in reversed(first)}
        if any(drops[index] for index in first[_HEIGHT_MAPS_JUDGED:]):  # The others do not agree among themselves.
            return {}
        return {index: drop for index in first[:_HEIGHT_MAPS_JUDGED] if (drop := drops[index])}


def _forget_frames_at_rest(trial: _Trial) -> None:
    """While there is no room, let go of the oldest frames at a place where the vehicle stood for long."""
    frames = trial.frames
    index = 0
    while trial.free_bytes < 0 and index + _FRAMES_KEPT_AT_A_PLACE < len(frames):
        if _is_near(frames[index].frame.body, frames[index + _FRAMES_KEPT_AT_A_PLACE].frame.body, _SAME_PLACE):
            forgotten = frames.pop(index)
            trial.free_bytes += forgotten.frame.frame.size
            if forgotten.drop is None:
                trial.forgotten += 1
            index = 0
        else:
            index += 1


def _is_near(a: Transform, b: Transform, tolerance: _PoseTolerance) -> bool:
    is_same_position = np.abs(a.translation - b.translation).max() < tolerance.metres
    return bool(is_same_position and np.abs(a.rotation - b.rotation).max() < tolerance.radians)
