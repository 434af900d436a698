"""The IMU readings that travel with a frame to the odometry."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

GRAVITY = 9.81  # m/s²


@dataclass(frozen=True)
class ImuWindow:
    """An unbroken run of readings, up to the end of a frame's sweep. All vectors are in the body's axes."""

    stamp: int
    times: NDArray[np.float64]  # (n,) seconds after the stamp
    rates: NDArray[np.float64] | None  # (n, 3) as the gyro gave them, which should be rad/s; None if it gives none
    forces: NDArray[np.float64] | None  # (n, 3) specific force in m/s²; None if gravity does not show in it
    up: NDArray[np.float64] | None  # against gravity at the stamp, by the IMU's own attitude
    position: NDArray[np.float64]  # of the IMU on the body

    @property
    def rough_up(self) -> NDArray[np.float64] | None:
        """The attitude's vertical, or else the direction of the recent force, which holds any acceleration too."""
        if self.up is not None or self.forces is None:
            return self.up
        force = self._recent_mean(self.forces)
        return force / np.linalg.norm(force)

    def is_jolted(self, tolerance: float) -> bool:
        """Tell whether `rough_up` rests on a force whose size differs from gravity's by more than so many m/s²."""
        if self.up is not None or self.forces is None:
            return False
        return bool(abs(np.linalg.norm(self._recent_mean(self.forces)) - GRAVITY) > tolerance)

    def _recent_mean(self, readings: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(readings[self.times >= min(-0.2, self.times[-1])].mean(axis=0))
