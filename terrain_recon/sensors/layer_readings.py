"""A reading is a measurement for one of the user's layers that comes apart from the scans."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.channels import ExtraChannel
from terrain_recon.messages.types import SECOND

if TYPE_CHECKING:
    from terrain_recon.sensors.cameras.lens import Lens

LONGEST_DELAY = 5 * SECOND  # A reading may come this long after the scans of its moment.
SAME_MOMENT = SECOND // 8  # A reading this near to a frame takes its pose, if no frame lies on its other side.


class ImageReading(NamedTuple):
    """An image of class ids or of values, with NaN where it has none."""

    channel: ExtraChannel
    stamp: int  # On the poses' clock.
    body_from_camera: Transform  # Of the optical frame.
    lens: "Lens"
    pixels: NDArray[Any]


class ProbeReading(NamedTuple):
    """A single value that holds around a sensor on the vehicle."""

    channel: ExtraChannel
    stamp: int  # On the poses' clock.
    position: NDArray[np.float64]  # Of the sensor, in the body's frame.
    radius: float  # m
    value: float


Reading = ImageReading | ProbeReading
