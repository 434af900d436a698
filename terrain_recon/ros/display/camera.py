"""Publishes the front camera on /terrain/camera as a plain image, whatever its topic and its compression."""

import dataclasses
import math

import numpy as np
from sensor_msgs.msg import Image

from terrain_recon.errors import BadMessageError
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Picture, RawMessage
from terrain_recon.ros.display.publisher import PacedPublisher
from terrain_recon.ros.display.view import DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode

_PERIOD = 0.19  # s
_REPEAT = 2.0  # s; RViz forgets the image at a reset
_WIDEST = 800  # pixels


class CameraLayer(DisplayLayer):
    """Decodes the image in `latest`, which the node keeps up to date, and publishes it at a reduced size."""

    def __init__(self, node: BaseNode) -> None:
        self.publisher = PacedPublisher(node, Image, "terrain/camera", 2)
        self.latest: RawMessage | None = None

    def update(self, view: DisplayView) -> None:
        raw = self.latest
        if raw is None or not self.publisher.is_due(view.now, raw.received, _PERIOD, repeat=_REPEAT):
            return
        try:
            picture = decode(raw)
        except BadMessageError:
            return
        if isinstance(picture, Picture):
            stride = math.ceil(picture.pixels.shape[1] / _WIDEST)
            pixels = np.ascontiguousarray(picture.pixels[::stride, ::stride])
            self.publisher.publish(encode("", dataclasses.replace(picture, pixels=pixels)).data)
