"""The node that fuses frames into the map, shows it, and saves it. With `node.map`, it localises in a stored map."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped

from terrain_recon.config.node import MOST_WINDOW_CELLS
from terrain_recon.config.settings import Settings
from terrain_recon.config.stored_vehicle import with_stored_vehicle
from terrain_recon.errors import MapError, SettingsError
from terrain_recon.files.paths import user_path
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.map_file import Ending
from terrain_recon.map.terrain_map import StoredMap, open_map
from terrain_recon.map.trajectory import TiedPose
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import RawMessage, StampedPose
from terrain_recon.pipeline.live_map import LiveMap
from terrain_recon.pipeline.localization import Localization
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.pipeline.report import summarize, summarize_localization
from terrain_recon.ros.display.display import Display
from terrain_recon.ros.display.view import MAP_FRAME
from terrain_recon.ros.nodes.consumer import ConsumerNode

_EARLIER_POSES = 2000
_NOT_KEPT = "No map {} kept; to keep one, launch with output:=FILE.terrain, or set node.output."


class TerrainMapper(ConsumerNode):
    def __init__(self) -> None:
        super().__init__("terrain_mapper")
        self._work_in = self._open_map()
        self._vehicle = self._pipeline.settings.vehicle  # That of the map in use, which may remember its own.
        try:
            self._check_window(self._shown_settings(self.settings))
            self._display = Display(self, self._shown_settings(self.settings), self.delay)
            self._show()
            self._pipeline.warm_up()
            self._display.start()
        except BaseException:
            self._close_map(Ending.FAILED)
            raise
        if isinstance(self._work_in, LiveMap) and not self._output:
            self.info(_NOT_KEPT.format("will be"))
        self.create_subscription(PoseWithCovarianceStamped, "initialpose", self._take_hint, 1)
        self.serve("save", lambda node: self._map.save(node.file))
        self.serve("load", lambda node: self.call(lambda: self._map.load(node.file)))
        self.serve("reset", lambda _: self.call(self._map.reset))
        self.serve("clear", lambda node: self.call(lambda: self._map.clear(node.polygon, structure_only=False)))
        self.serve(
            "clear_structure", lambda node: self.call(lambda: self._map.clear(node.polygon, structure_only=True))
        )
        self.serve("republish", lambda _: self.call(self._republish))
        self.serve("pause", lambda _: self.call(lambda: self._pause(True)))
        self.serve("unpause", lambda _: self.call(lambda: self._pause(False)))

    @property
    def _pipeline(self) -> Pipeline | Localization:
        return self._work_in.pipeline if isinstance(self._work_in, LiveMap) else self._work_in

    @property
    def _map(self) -> LiveMap:
        """The map that the services change. Raises MapError while localising."""
        if not isinstance(self._work_in, LiveMap):
            raise MapError("The node localises in node.map, which it only reads; restart it without that to map.")
        return self._work_in

    @property
    def _output(self) -> Path | None:
        return self._work_in.pipeline.output if isinstance(self._work_in, LiveMap) else None

    def use_inputs(self, inputs: Inputs) -> None:
        self._pipeline.use_inputs(inputs)
        self._pipeline.keep_pace_with_robot(is_live=not self._playback.inputs)

    def preview(self, raw: RawMessage, inputs: Inputs) -> None:
        if view := self._display.view():
            self._display.poses.receive(raw, inputs, view)

    def feed(self, raw: RawMessage) -> None:
        self._pipeline.feed(raw)

    def skip(self, topic: str, reason: str, count: int) -> None:
        self._pipeline.skip(topic, reason, count)

    def publish_state(self) -> None:
        self._display.update(self._work_in.snapshot())

    def keep_pace(self) -> None:
        self._display.terrain.wait_until_caught_up()

    def finish(self) -> None:
        self._pipeline.finish()

    def conclude(self) -> None:
        self._pipeline.finish(self._playback.whole)
        if self.status()[0]:
            if self._output:
                self._map.pipeline.save()
            self.publish_state()
            self._display.flush()

    def status(self) -> tuple[int, dict[str, Any], str]:
        report = self._pipeline.report()
        return report["frames"]["fused"], report, self._pipeline.explanation()

    def check(self) -> None:
        if isinstance(self._work_in, LiveMap):
            self._work_in.pipeline.check_saving()

    def close(self) -> None:
        self._display.close()
        self._close_map(Ending.STOPPED if self._playback.is_cut_short else Ending.FINISHED)
        fused, report, _ = self.status()
        if fused and isinstance(self._work_in, Localization):
            self.info(summarize_localization(report))
        elif fused:
            self.info(summarize(report) + (f"\nMap: {self._output}" if self._output else ""))
            if not self._map.was_saved:
                self.info(_NOT_KEPT.format("was"))

    def reconfigure(self, settings: Settings, keys: set[str]) -> None:
        if settings.node.file != self.settings.node.file:
            self._map.file_named(settings.node.file)
        vehicle = self._vehicle
        if any(key.startswith("vehicle.") for key in keys):
            vehicle = with_stored_vehicle(settings, vehicle).vehicle
        shown = dataclasses.replace(self._shown_settings(settings), vehicle=vehicle)
        if "node.window" in keys:
            self._check_window(shown)
        if "vehicle.keep_out" in keys:
            self._display.keep_out.read_again(vehicle)
        self._display.configure(shown)
        self.settings = settings
        if any(key.startswith("vehicle.") for key in keys):
            self._vehicle = vehicle
            self.call_later(lambda: self._use_vehicle(settings))

    def wants_camera(self) -> bool:
        return self._display.camera.publisher.is_watched

    def show_camera(self, raw: RawMessage) -> None:
        self._display.camera.latest = raw

    def _open_map(self) -> LiveMap | Localization:
        node = self.settings.node
        if not node.map:
            self._check_window(self.settings, quietly=True)  # before any file is touched
            return LiveMap(self.settings, self.warn, self._on_other_map)
        if node.output or node.resume or node.overwrite:
            raise SettingsError(
                "node.map localises and writes no map; unset node.output, node.resume and node.overwrite."
            )
        return Localization(self.settings, user_path(node.map), self.warn, is_shown=True)

    def _close_map(self, ending: Ending) -> None:
        if isinstance(self._work_in, LiveMap):
            self._work_in.pipeline.close(ending)
        else:
            self._work_in.close()

    def _use_vehicle(self, settings: Settings) -> None:
        if isinstance(self._work_in, LiveMap):
            self._work_in.use_vehicle(settings, self._vehicle)
        else:
            self._work_in.use_vehicle(self._vehicle)

    def _pause(self, is_paused: bool) -> str:
        self._map.pipeline.pause(is_paused)
        return "Nothing is added to the map until ~/unpause." if is_paused else "Frames are added to the map."

    def _take_hint(self, message: PoseWithCovarianceStamped) -> None:
        """Pass on where the user says that the vehicle is. RViz sends that in its fixed frame."""
        localization = self._work_in
        view = self._display.view()
        if not isinstance(localization, Localization) or view is None:
            self.warn("initialpose is only for localising in node.map, so it is ignored.")
            return
        origins = dict.fromkeys((MAP_FRAME, view.map_frame), np.zeros(3)) | {view.frame: view.offset}
        frame = message.header.frame_id.lstrip("/") or MAP_FRAME
        p = message.pose.pose.position
        q = message.pose.pose.orientation
        if frame not in origins:
            self.warn(f"initialpose is in the frame {frame}, so it is ignored; send it in {' or '.join(origins)}.")
        elif not math.isfinite(p.x + p.y + q.x + q.y + q.z + q.w):
            self.warn("initialpose holds a value that is not a number, so it is ignored.")
        else:
            pose = Transform.from_quaternion(origins[frame] + (p.x, p.y, 0), (q.x, q.y, q.z, q.w))
            self.call_later(lambda: localization.suggest(pose))

    def _check_window(self, settings: Settings, quietly: bool = False) -> None:
        widest = MOST_WINDOW_CELLS * settings.resolution
        if round(settings.node.window / settings.resolution) > MOST_WINDOW_CELLS:
            limit = f"node.window may be at most {widest:g} m at a resolution of {settings.resolution:g} m"
            if "node.window" in settings.given:
                raise SettingsError(f"{limit}; lower it, or coarsen the resolution.")
            if not quietly:
                self.warn(f"{limit}, so it is that in place of its default.")

    def _on_other_map(self, pipeline: Pipeline | None) -> None:
        if pipeline is None:
            self._display.show(None)
        else:
            self._vehicle = pipeline.settings.vehicle
            self._show()
            self.start_over(self.inputs, self.static_messages())

    def _republish(self) -> str:
        self._display.terrain.resend()
        return "The whole mesh is being sent again."

    def _shown_settings(self, settings: Settings) -> Settings:
        """Return the settings with what the map in use decides."""
        of_map = self._pipeline.settings
        return dataclasses.replace(
            settings, vehicle=self._vehicle, resolution=of_map.resolution, position=of_map.position
        )

    def _show(self) -> None:
        """Show the map in use, with the path that its file holds."""
        self._display.configure(self._shown_settings(self.settings))
        snapshot = self._work_in.snapshot()
        earlier = []
        if isinstance(self._work_in, Localization):
            earlier = _path_of(self._work_in.stored)
        elif self._output and len(snapshot.tiles):
            with open_map(self._output) as stored:
                earlier = _path_of(stored)
        self._display.show(snapshot, earlier)


def _path_of(stored: StoredMap) -> list[TiedPose]:
    """Return the drive that a map holds, thinned for display. It ends with that drive's last pose."""
    keyframes = stored.atlas.keyframes
    rows = [row for row in stored.reader.trajectory() if row[8] not in keyframes.hidden]
    return [
        TiedPose(StampedPose(row[0], Transform.from_quaternion(row[1:4], row[4:8])), min(row[8], len(keyframes) - 1))
        for row in rows[:: -(len(rows) // _EARLIER_POSES + 1)][::-1]
    ]
