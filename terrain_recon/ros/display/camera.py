"""/terrain/camera: the front camera as a plain image, whatever its topic and however it was compressed."""

import dataclasses
import math

import numpy as np
from sensor_msgs.msg import Image

from terrain_recon.errors import BadMessageError
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Picture, RawMessage
from terrain_recon.ros.display.stage import Layer, Outlet, Stage
from terrain_recon.ros.node import BaseNode

_PERIOD = 0.19  # s
_REPEAT = 2.0  # s; RViz forgets the image at a reset
_WIDEST = 800  # pixels


class CameraLayer(Layer):
    def __init__(self, node: BaseNode) -> None:
        self.outlet = Outlet(node, Image, "terrain/camera", 2)
        self.latest: RawMessage | None = None

    def update(self, stage: Stage) -> None:
        raw = self.latest
        if raw is None or not self.outlet.is_due(stage.now, raw.received, _PERIOD, repeat=_REPEAT):
            return
        try:
            picture = decode(raw)
        except BadMessageError:
            return
        if isinstance(picture, Picture):
            stride = math.ceil(picture.pixels.shape[1] / _WIDEST)
            pixels = np.ascontiguousarray(picture.pixels[::stride, ::stride])
            self.outlet.publish(encode("", dataclasses.replace(picture, pixels=pixels)).data)
