"""Turns any sensor's frames into the paper's vehicle-centred height and colour maps."""

import time
from collections.abc import Iterable
from typing import Any

from terrain_recon.config.settings import Settings
from terrain_recon.mapping.painter import colored
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import SECOND, Incoming, Picture
from terrain_recon.pipeline.limits import check_ranges
from terrain_recon.pipeline.report import Warn, log_warning
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.pipeline.warm_up import warm_up_kernels
from terrain_recon.sensors.frames import Drop, PointFrame, PosedFrame
from terrain_recon.sensors.height_maps.canvas import HeightCanvas
from terrain_recon.sensors.points.scan import ScanPreprocessor

MapPair = tuple[Picture, Picture]

_LONGEST_GATHERING = SECOND // 5  # So long does a pair of images wait for a frame of each sensor.


class HeightMapper:
    """Draws one frame of each sensor into each pair of images. It keeps no map, so its memory is fixed."""

    def __init__(self, settings: Settings, warn: Warn = log_warning) -> None:
        self._settings = settings.updated({"resolution": max(settings.height_map.resolution, 0.005)})
        self._synchronizer = Synchronizer(settings, warn)
        self._scans = ScanPreprocessor(settings.vehicle.footprint, self._settings.resolution)
        self._canvas: HeightCanvas | None = None
        self._drawn: set[str] = set()  # the topics that are on the canvas

    def use_inputs(self, inputs: Inputs) -> None:
        check_ranges(self._settings, inputs)
        self._synchronizer.use_inputs(inputs)

    def warm_up(self) -> None:
        warm_up_kernels()

    def feed(self, raw: Incoming) -> list[MapPair]:
        return self._draw(self._synchronizer.feed(raw))

    def finish(self) -> list[MapPair]:
        return self._draw(self._synchronizer.finish()) + self._take()

    def skip(self, topic: str, reason: str, count: int = 1) -> None:
        self._synchronizer.skip(topic, reason, count)

    def report(self) -> dict[str, Any]:
        return self._synchronizer.report()

    def explanation(self) -> str:
        return self._synchronizer.explanation()

    def _draw(self, ready: Iterable[PosedFrame]) -> list[MapPair]:
        """Draw the frames, and return the pairs of images that this completes."""
        pairs = []
        tally = self._synchronizer.tally
        for posed in ready:
            frame = posed.frame
            if not isinstance(frame.content, PointFrame):
                tally.count(Drop("bad_message", f"{frame.topic} is a height map already; give it to terrain_mapper."))
                continue
            if self._canvas and (
                frame.topic in self._drawn or abs(frame.stamp - self._canvas.stamp) > _LONGEST_GATHERING
            ):
                pairs += self._take()
            began = time.perf_counter()
            if self._canvas is None:
                body_frame = self._synchronizer.navigator.body_frame
                self._canvas = HeightCanvas(self._settings.height_map, frame.stamp, body_frame, posed.body)
            scan = colored(self._scans.begin(frame.content, posed).finish(), self._synchronizer.views_for(frame))
            self._canvas.draw(scan, self._settings.fusion.clearance)
            tally.count(None)
            tally.time("frame_ms", frame.seconds + time.perf_counter() - began)
            self._drawn.add(frame.topic)
            if self._drawn.issuperset(self._synchronizer.inputs.frame_topics):
                pairs += self._take()
        return pairs

    def _take(self) -> list[MapPair]:
        """Return the canvas's images, if anything was drawn, and begin anew."""
        canvas = self._canvas
        self._canvas = None
        self._drawn = set()
        return [canvas.pictures()] if canvas else []
