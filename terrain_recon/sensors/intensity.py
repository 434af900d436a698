"""Brings a laser's intensities to 0..1, by a scale that holds from scan to scan."""

import dataclasses
import math

import numpy as np

from terrain_recon.messages.types import Cloud

_USUAL_SCALES = (1.0, 255.0)  # drivers that count photons have no full scale
_SAMPLES = 512
_OVERFLOW = 0.25  # share of a scan's returns past the scale that proves it wrong


class IntensityScale:
    """The full scale of one sensor's intensities. The first scan sets it, and only one that exceeds it changes it."""

    def __init__(self) -> None:
        self._full = 0.0

    def apply(self, cloud: Cloud) -> Cloud:
        if (values := cloud.intensity) is None:
            return cloud
        sample = values[:: len(values) // _SAMPLES | 1]
        sample = sample[(sample > 0) & (sample < np.inf)]  # beams with no return carry a zero
        if not self._full and (not len(sample) or sample.min() == sample.max()):
            return dataclasses.replace(cloud, intensity=None)
        if np.count_nonzero(sample > self._full) > _OVERFLOW * len(sample):
            bright = float(np.quantile(sample, 0.98))
            self._full = next((full for full in _USUAL_SCALES if bright <= full), 2.0 ** math.ceil(math.log2(bright)))
        with np.errstate(all="ignore"):
            scaled = values * np.float32(1 / self._full)
        scaled[np.isnan(scaled)] = 0
        return dataclasses.replace(cloud, intensity=scaled.clip(0, 1, out=scaled))
