"""The node that fuses frames into the map, shows it, and saves it."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from terrain_recon.config.node import NodeSettings
from terrain_recon.config.settings import Settings
from terrain_recon.driving.routes import parse_points
from terrain_recon.errors import MapError, SettingsError
from terrain_recon.files.outputs import version_of
from terrain_recon.files.paths import free_name_beside, user_path
from terrain_recon.geometry.polygon import make_polygon
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.lock import MapLock
from terrain_recon.map.map_file import Ending
from terrain_recon.map.terrain_map import open_map
from terrain_recon.map.trajectory import TiedPose
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import RawMessage, StampedPose
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.pipeline.report import summarize
from terrain_recon.pipeline.storage import is_same_file
from terrain_recon.ros.display.display import Display
from terrain_recon.ros.nodes.consumer import ConsumerNode

_SUFFIX = ".terrain"
_EARLIER_POSES = 2000
_NOT_KEPT = "No map {} kept; to keep one, launch with output:=FILE.terrain, or set node.output."


class _Copy(NamedTuple):
    """What the save service wrote to a file."""

    version: str  # of the file, just after the save
    fused: int | None  # the frames of the map in use that it holds; None if it is a copy of an earlier map


class TerrainMapper(ConsumerNode):
    def __init__(self) -> None:
        super().__init__("terrain_mapper")
        node = self.settings.node
        if node.overwrite and node.resume:
            raise SettingsError("node.overwrite replaces a map and node.resume adds to it; set only one.")
        output = user_path(node.output) if node.output else None
        self._folder = user_path(node.folder or (output.parent if output else ".")).resolve()
        self._copies: dict[Path, _Copy] = {}  # the files that the save service wrote
        self._display = Display(self, self.settings, self.delay)
        self._pipeline = self._open(output, node.overwrite, node.resume)
        try:
            self._show()
            self._pipeline.warm_up()
            self._display.start()
        except BaseException:
            self._pipeline.close(Ending.FAILED)
            raise
        if not output:
            self.info(_NOT_KEPT.format("will be"))
        self.serve("save", self._save)
        self.serve("load", lambda node: self.call(lambda: self._load(node.file)))
        self.serve("reset", lambda _: self.call(self._reset))
        self.serve("clear", lambda node: self.call(lambda: self._clear(node.polygon, structure_only=False)))
        self.serve("clear_structure", lambda node: self.call(lambda: self._clear(node.polygon, structure_only=True)))
        self.serve("republish", lambda _: self.call(self._republish))

    @property
    def _output(self) -> Path | None:
        return self._pipeline.output

    def use_inputs(self, inputs: Inputs) -> None:
        self._pipeline.use_inputs(inputs)

    def feed(self, raw: RawMessage) -> None:
        self._pipeline.feed(raw)

    def skip(self, topic: str, reason: str, count: int) -> None:
        self._pipeline.skip(topic, reason, count)

    def keep_pace(self) -> None:
        self._display.terrain.wait_until_caught_up()

    def finish(self) -> None:
        self._pipeline.finish()

    def conclude(self) -> None:
        self._pipeline.finish(self._playback.whole)
        if self.status()[0]:
            if self._output:
                self._pipeline.save()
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
        if fused and not self._output and not self._copies:
            self.info(_NOT_KEPT.format("was"))

    def reconfigure(self, settings: Settings) -> None:
        if settings.node.file != self.settings.node.file:
            self._named_file(settings.node.file)
        self._configure_display(settings)
        self.settings = settings

    def wants_camera(self) -> bool:
        return self._display.camera.outlet.is_watched

    def show_camera(self, raw: RawMessage) -> None:
        self._display.camera.latest = raw

    def _open(self, path: Path | MapLock | None, overwrite: bool = False, resume: bool = False) -> Pipeline:
        return Pipeline(self.settings, None, path, overwrite=overwrite, resume=resume, warn=self.warn)

    def _configure_display(self, settings: Settings) -> None:
        """The vehicle is that of the map in use, which may remember its own."""
        self._display.configure(dataclasses.replace(settings, vehicle=self._pipeline.settings.vehicle))

    def _show(self) -> None:
        self._configure_display(self.settings)
        earlier = []
        if self._output and len(self._pipeline.graph):
            with open_map(self._output) as stored:
                keyframes = stored.atlas.keyframes
                rows = [row for row in stored.reader.trajectory() if row[8] not in keyframes.hidden]
            for row in rows[:: -(len(rows) // _EARLIER_POSES + 1)][::-1]:
                local = StampedPose(row[0], Transform.from_quaternion(row[1:4], row[4:8]))
                earlier.append(TiedPose(local, min(row[8], len(keyframes) - 1)))
        self._display.show(self._pipeline, earlier)

    def _named_file(self, name: str) -> Path:
        """The file that the services use. Anyone on the network may name it, so it cannot leave the folder."""
        if not name:
            return self._output or self._folder / f"map{_SUFFIX}"
        try:
            path = (self._folder / (name if name.endswith(_SUFFIX) else name + _SUFFIX)).resolve()
        except (ValueError, OSError, RuntimeError) as error:
            raise SettingsError(f"node.file is no usable file name: {error}.") from error
        if not path.is_relative_to(self._folder):
            raise SettingsError(f"node.file must lie inside {self._folder}; node.folder sets that at start-up.")
        return path

    def _save(self, node: NodeSettings) -> str:
        """Save to `node.file`. Mapping goes on meanwhile."""
        path = self._named_file(node.file)
        earlier = self._copies.get(path)
        is_ours = earlier is not None and earlier.version == version_of(path)
        if path.exists() and not (is_same_file(path, self._output) or is_ours or node.overwrite):
            raise MapError(f"{path} already exists; set node.file to another name.")
        # A copy of the map from before a reset or a load holds drives that this map does not.
        holds_another_map = earlier is not None and earlier.fused is None
        return self._save_to(path, keep_earlier=holds_another_map)

    def _save_to(self, path: Path, keep_earlier: bool = False) -> str:
        fused = self._pipeline.report()["frames"]["fused"]
        self._pipeline.save(path, overwrite=True, keep_earlier=keep_earlier)
        self._copies[path] = _Copy(version_of(path), fused)
        return f"Saved {len(self._pipeline.graph)} tiles to {path}. {self._pipeline.save_unplaced(path)}".strip()

    def _load(self, name: str) -> str:
        path = self._named_file(name)
        if is_same_file(path, self._output) and len(self._pipeline.graph):
            return f"{path} is the map in use. {self._republish()}"
        if not path.is_file():
            raise MapError(f"There is no map file at {path}; set node.file to one in {self._folder}.")
        kept = self._turn_to(self._open(path, resume=True))
        return f"Loaded {len(self._pipeline.graph)} tiles; mapping goes on in {path}.{kept}"

    def _reset(self) -> str:
        output = self._output
        kept = self._turn_to(self._open(None))
        if output:
            lock = MapLock(output)
            if output.exists():
                kept = f" The last map is kept as {lock.set_aside()}."
            self._turn_to(self._open(lock))
        return f"The map is empty again.{kept}"

    def _clear(self, corners: str, structure_only: bool) -> str:
        """Clear a polygon. Anyone on the network may set it, so it is never taken as a file's name."""
        if not corners:
            raise SettingsError('Set node.polygon first, to corners such as "0,0 5,0 5,5".')
        backup = free_name_beside(self._named_file(""))
        return self._pipeline.clear(make_polygon(parse_points(corners)), structure_only, backup)

    def _republish(self) -> str:
        self._display.terrain.resend()
        return "The whole mesh is being sent again."

    def _turn_to(self, pipeline: Pipeline) -> str:
        """Close the map in use and go on with another. Return a sentence if that made a new file.

        The map in use stays in use if it cannot be saved.
        """
        try:
            self.finish()
            kept = self._save_before_leaving()
        except BaseException:
            pipeline.close(Ending.FAILED)
            raise
        self._display.show(None)
        self._copies = {path: copy._replace(fused=None) for path, copy in self._copies.items()}
        old = self._pipeline
        self._pipeline = pipeline
        try:
            old.close()
        finally:
            self._show()
            self.start_over(self.inputs, self.static_messages())
        return kept

    def _save_before_leaving(self) -> str:
        fused = self.status()[0]
        if not fused or not len(self._pipeline.graph):
            return ""
        if self._output:
            self._pipeline.save()
            return ""
        if any(copy == (version_of(path), fused) for path, copy in self._copies.items()):
            return ""
        path = free_name_beside(self._named_file(""))
        self._save_to(path)
        return f" The last map is kept as {path}."
