"""Checks an IMU's units, axes and clock against the rotations that the other sensors measure.

The gyro's integral over each step between two frames is compared with the measured rotation, by least squares, for
both units and a range of clock offsets. A unit or an offset that explains the measurements is applied. If none does,
the IMU is not used, and the report names it.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from terrain_recon.geometry.rotations import Doubles
from terrain_recon.messages.imu_window import ImuWindow
from terrain_recon.messages.types import SECOND
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.prediction import ImuReadings

_OFFSETS = np.linspace(-PARAMETERS.largest_clock_offset, PARAMETERS.largest_clock_offset, 101)
_UNITS = (1.0, math.pi / 180)
_MEMORY = 30.0  # s
_UNEXPLAINED = 0.25  # of the rotations' power that a working gyro may leave unexplained
_FEWEST_STEPS = 3
_LONGEST_GAP = 0.25  # s that readings are held beyond their ends

WRONG_AXES = (
    "The IMU's turn rates do not match how the other sensors turn, so it is not used. Check its axes on /tf_static or "
    "in mounts, and that its stamps are on the sensors' clock."
)
UPSIDE_DOWN = (
    "By the IMU the ground lies overhead or to the side, so the IMU is not mounted as its frame says, and it is not "
    "used. Publish its true mount on /tf_static, or set it in mounts."
)
WRONG_FORCES = (
    "The IMU's accelerations do not match how the other sensors move, so only its gyro is used. Check their axes and "
    "signs, and that gravity has not been taken out."
)


@dataclass(frozen=True)
class MeasuredTurn:
    """How the body turned between two frames, according to the scans or the given poses."""

    start: int
    end: int
    rotation: Doubles  # a rotation vector in the body's axes
    variance: float  # summed over the axes


@dataclass(frozen=True)
class ImuCheck:
    unit: float = 1.0  # rad/s in one of the gyro's units
    clock_offset: float = 0.0  # s by which the IMU's stamps are late
    fault: str = ""  # what is wrong with it, as sentences
    steps: int = 0  # that have been compared
    waiting: tuple[MeasuredTurn, ...] = ()  # for the readings after them
    # Fading sums of measured · measured and of its noise; and for each offset, of measured · gyro and gyro · gyro.
    measured_power: float = 0.0
    noise_power: float = 0.0
    products: Doubles = field(default_factory=lambda: np.zeros(len(_OFFSETS)))
    gyro_power: Doubles = field(default_factory=lambda: np.zeros(len(_OFFSETS)))

    @property
    def is_verified(self) -> bool:
        return self.steps >= _FEWEST_STEPS and self.is_usable

    @property
    def is_usable(self) -> bool:
        return self.fault not in (WRONG_AXES, UPSIDE_DOWN)

    @property
    def repairs(self) -> dict[str, str]:
        """A sentence for each kind of fault that is being repaired."""
        found = {}
        if self.unit != 1:
            found["unit"] = "The IMU's turn rates are in degrees a second; they are converted to radians."
        if abs(self.clock_offset) > 0.015:
            found["clock"] = f"The IMU's stamps are {self.clock_offset:+.2f} s off the frames'; that is allowed for."
        return found if self.is_usable else {}

    def readings(self, window: ImuWindow | None, stamp: int, seconds: float) -> ImuReadings | None:
        """Return the repaired readings, if they cover so many seconds up to the stamp."""
        if window is None or window.rates is None or not self.is_usable:
            return None
        times = window.times + ((window.stamp - stamp) / SECOND - self.clock_offset)
        if times[0] > _LONGEST_GAP - seconds or times[-1] < -_LONGEST_GAP:
            return None
        return ImuReadings(times, window.rates * self.unit, None if self.fault else window.forces, window.position)

    def updated(self, window: ImuWindow | None, turn: MeasuredTurn | None) -> "ImuCheck":
        """Take in another step, and judge by all the steps that the readings now cover."""
        if window is None or window.rates is None or len(window.times) < 2 or self.fault == UPSIDE_DOWN:
            return self
        check = replace(self, waiting=(*self.waiting, turn)) if turn else self
        reach = window.stamp + round((window.times[-1] - _OFFSETS[-1]) * SECOND)
        ready = [each for each in check.waiting if each.end <= reach]
        if not ready:
            return check
        check = replace(check, waiting=tuple(each for each in check.waiting if each.end > reach))
        increments = (window.rates[1:] + window.rates[:-1]) * (np.diff(window.times)[:, None] / 2)
        angles = np.vstack([np.zeros(3), np.cumsum(increments, axis=0)])
        for each in ready:
            check = check._compared(window, angles, each)
        return check._judged() if check.steps else check

    def _compared(self, window: ImuWindow, angles: Doubles, turn: MeasuredTurn) -> "ImuCheck":
        ends = (np.array([[turn.start], [turn.end]]) - window.stamp) / SECOND
        if ends[0, 0] < window.times[0] or not (seconds := ends[1, 0] - ends[0, 0]) > 0:
            return self
        # Before the first reading, the window is extended at its first rate.
        assert window.rates is not None
        times = ends + _OFFSETS
        integrals = np.stack([np.interp(times, window.times, column) for column in angles.T], axis=-1)
        integrals += np.minimum(times - window.times[0], 0)[..., None] * window.rates[0]
        gyro = integrals[1] - integrals[0]
        noise = turn.variance + 3 * (PARAMETERS.gyro_bias * seconds) ** 2
        weight = seconds / noise
        fade = math.exp(-seconds / _MEMORY)
        return replace(
            self,
            steps=self.steps + 1,
            measured_power=fade * self.measured_power + weight * float(turn.rotation @ turn.rotation),
            noise_power=fade * self.noise_power + weight * noise,
            products=fade * self.products + weight * (gyro @ turn.rotation),
            gyro_power=fade * self.gyro_power + weight * (gyro**2).sum(axis=1),
        )

    def _judged(self) -> "ImuCheck":
        allowed = PARAMETERS.gate**2 * self.noise_power + _UNEXPLAINED * self.measured_power
        for unit in sorted(_UNITS, key=lambda unit: unit != self.unit):
            misfits = self.measured_power - 2 * unit * self.products + unit**2 * self.gyro_power
            offset = self.clock_offset
            best = int(misfits.argmin())
            # Another offset must fit clearly better than noise could make it, and be a true minimum.
            is_better = np.interp(offset, _OFFSETS, misfits) > 1.5 * misfits[best] + self.noise_power / 4
            if is_better and 0 < best < len(_OFFSETS) - 1 and self.steps > 2 * _FEWEST_STEPS:
                offset = float(_OFFSETS[best])
            if np.interp(offset, _OFFSETS, misfits) < allowed:
                is_cleared = self.fault == WRONG_AXES and self.steps >= _FEWEST_STEPS
                fault = "" if is_cleared else self.fault
                return replace(self, unit=unit, clock_offset=offset, fault=fault)
        return replace(self, fault=WRONG_AXES)
