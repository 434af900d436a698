"""The node that fuses frames into the map, shows it, and saves it."""

import dataclasses
from pathlib import Path
from typing import Any

from terrain_recon.config.node import MOST_WINDOW_CELLS
from terrain_recon.config.settings import Settings
from terrain_recon.errors import SettingsError
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.map_file import Ending
from terrain_recon.map.terrain_map import open_map
from terrain_recon.map.trajectory import TiedPose
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import RawMessage, StampedPose
from terrain_recon.pipeline.live_map import LiveMap
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.pipeline.report import summarize
from terrain_recon.ros.display.display import Display
from terrain_recon.ros.nodes.consumer import ConsumerNode

_EARLIER_POSES = 2000
_NOT_KEPT = "No map {} kept; to keep one, launch with output:=FILE.terrain, or set node.output."


class TerrainMapper(ConsumerNode):
    def __init__(self) -> None:
        super().__init__("terrain_mapper")
        self._check_window(self.settings)
        self._map = LiveMap(self.settings, self.warn, self._on_other_map)
        try:
            self._display = Display(self, self._with_vehicle_of_map(self.settings), self.delay)
            self._show()
            self._pipeline.warm_up()
            self._display.start()
        except BaseException:
            self._pipeline.close(Ending.FAILED)
            raise
        if not self._output:
            self.info(_NOT_KEPT.format("will be"))
        self.serve("save", lambda node: self._map.save(node.file))
        self.serve("load", lambda node: self.call(lambda: self._map.load(node.file)))
        self.serve("reset", lambda _: self.call(self._map.reset))
        self.serve("clear", lambda node: self.call(lambda: self._map.clear(node.polygon, structure_only=False)))
        self.serve(
            "clear_structure", lambda node: self.call(lambda: self._map.clear(node.polygon, structure_only=True))
        )
        self.serve("republish", lambda _: self.call(self._republish))

    @property
    def _pipeline(self) -> Pipeline:
        return self._map.pipeline

    @property
    def _output(self) -> Path | None:
        return self._pipeline.output

    def use_inputs(self, inputs: Inputs) -> None:
        self._pipeline.use_inputs(inputs)

    def feed(self, raw: RawMessage) -> None:
        self._pipeline.feed(raw)

    def skip(self, topic: str, reason: str, count: int) -> None:
        self._pipeline.skip(topic, reason, count)

    def publish_state(self) -> None:
        self._display.update(self._pipeline.snapshot())

    def keep_pace(self) -> None:
        self._display.terrain.wait_until_caught_up()

    def finish(self) -> None:
        self._pipeline.finish()

    def conclude(self) -> None:
        self._pipeline.finish(self._playback.whole)
        if self.status()[0]:
            if self._output:
                self._pipeline.save()
            self.publish_state()
            self._display.flush()

    def status(self) -> tuple[int, dict[str, Any], str]:
        report = self._pipeline.report()
        return report["frames"]["fused"], report, self._pipeline.explanation()

    def check(self) -> None:
        self._pipeline.check_saving()

    def close(self) -> None:
        self._display.close()
        self._pipeline.close(Ending.STOPPED if self._playback.is_cut_short else Ending.FINISHED)
        fused, report, _ = self.status()
        if fused:
            self.info(summarize(report) + (f"\nMap: {self._output}" if self._output else ""))
        if fused and not self._map.was_saved:
            self.info(_NOT_KEPT.format("was"))

    def reconfigure(self, settings: Settings) -> None:
        if settings.node.window != self.settings.node.window:
            self._check_window(settings)
        if settings.node.file != self.settings.node.file:
            self._map.file_named(settings.node.file)
        self._display.configure(self._with_vehicle_of_map(settings))
        self.settings = settings

    def wants_camera(self) -> bool:
        return self._display.camera.publisher.is_watched

    def show_camera(self, raw: RawMessage) -> None:
        self._display.camera.latest = raw

    def _check_window(self, settings: Settings) -> None:
        widest = MOST_WINDOW_CELLS * settings.resolution
        if round(settings.node.window / settings.resolution) > MOST_WINDOW_CELLS:
            limit = f"node.window may be at most {widest:g} m at a resolution of {settings.resolution:g} m"
            if "node.window" in settings.given:
                raise SettingsError(f"{limit}; lower it, or coarsen the resolution.")
            self.warn(f"{limit}, so it is that in place of its default.")

    def _on_other_map(self, pipeline: Pipeline | None) -> None:
        if pipeline is None:
            self._display.show(None)
        else:
            self._show()
            self.start_over(self.inputs, self.static_messages())

    def _republish(self) -> str:
        self._display.terrain.resend()
        return "The whole mesh is being sent again."

    def _with_vehicle_of_map(self, settings: Settings) -> Settings:
        """Return the settings with the vehicle of the map in use, which may remember its own."""
        return dataclasses.replace(settings, vehicle=self._pipeline.settings.vehicle)

    def _show(self) -> None:
        """Show the map in use, with the path that its file holds."""
        self._display.configure(self._with_vehicle_of_map(self.settings))
        earlier = []
        if self._output and len(self._pipeline.graph):
            with open_map(self._output) as stored:
                keyframes = stored.atlas.keyframes
                rows = [row for row in stored.reader.trajectory() if row[8] not in keyframes.hidden]
            for row in rows[:: -(len(rows) // _EARLIER_POSES + 1)][::-1]:
                local = StampedPose(row[0], Transform.from_quaternion(row[1:4], row[4:8]))
                earlier.append(TiedPose(local, min(row[8], len(keyframes) - 1)))
        self._display.show(self._pipeline.snapshot(), earlier)
