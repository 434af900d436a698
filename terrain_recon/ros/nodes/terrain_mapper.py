"""The node that fuses frames into the map, shows it, and saves it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from std_srvs.srv import Trigger

from terrain_recon.config.settings import Settings
from terrain_recon.driving.routes import parse_points
from terrain_recon.errors import MapError, SettingsError, TerrainError
from terrain_recon.files.paths import user_path
from terrain_recon.geometry.polygon import make_polygon
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.terrain_map import open_map
from terrain_recon.map.trajectory import TiedPose
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import RawMessage, StampedPose
from terrain_recon.pipeline.editing import free_name_beside
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.pipeline.report import summarize
from terrain_recon.ros.display.display import Display
from terrain_recon.ros.nodes.consumer import ConsumerNode

_SUFFIX = ".terrain"
_EARLIER_POSES = 2000
_NOT_KEPT = "No map {} kept; to keep one, launch with output:=FILE.terrain, or set node.output."


class TerrainMapper(ConsumerNode):
    def __init__(self) -> None:
        super().__init__("terrain_mapper")
        node = self.settings.node
        if node.overwrite and node.resume:
            raise SettingsError("node.overwrite replaces a map and node.resume adds to it; set only one.")
        self._output = user_path(node.output) if node.output else None
        self._folder = user_path(node.folder or (self._output.parent if self._output else ".")).resolve()
        self._saved: set[Path] = set()
        self._display = Display(self, self.settings, self.delay)
        self._pipeline = self._open(self._output, node.overwrite, node.resume)
        try:
            self._show()
            self._pipeline.warm_up()
            self._display.start()
        except BaseException:
            self._pipeline.close()
            raise
        if not self._output:
            self.info(_NOT_KEPT.format("will be"))
        services = {"save": self._save, "load": self._load, "reset": self._reset, "republish": self._republish}
        services |= {"clear": lambda: self._clear(False), "clear_structure": lambda: self._clear(True)}
        for name, action in services.items():
            self.create_service(Trigger, f"~/{name}", self._service(action))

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

    def close(self) -> None:
        self._display.close()
        self._pipeline.close()
        fused, report, _ = self.status()
        if fused:
            self.info(summarize(report) + (f"\nMap: {self._output}" if self._output else ""))
        if fused and not self._output and not self._saved:
            self.info(_NOT_KEPT.format("was"))

    def reconfigure(self, settings: Settings) -> None:
        if settings.node.file != self.settings.node.file:
            self._named_file(settings.node.file)
        self._display.configure(settings)
        self.settings = settings

    def wants_camera(self) -> bool:
        return self._display.camera.outlet.is_watched

    def show_camera(self, raw: RawMessage) -> None:
        self._display.camera.latest = raw

    def _open(self, path: Path | None, overwrite: bool = False, resume: bool = False) -> Pipeline:
        return Pipeline(self.settings, None, path, overwrite=overwrite, resume=resume, warn=self.warn)

    def _show(self) -> None:
        earlier = []
        if self._output and len(self._pipeline.graph):
            with open_map(self._output) as stored:
                keyframes = stored.atlas.keyframes
                rows = [row for row in stored.reader.trajectory() if row[8] not in keyframes.hidden]
            for row in rows[:: -(len(rows) // _EARLIER_POSES + 1)][::-1]:
                local = StampedPose(row[0], Transform.from_quaternion(row[1:4], row[4:8]))
                earlier.append(TiedPose(local, min(row[8], len(keyframes) - 1)))
        self._display.show(self._pipeline, earlier)

    def _service(self, action: Callable[[], str]) -> Callable[[Any, Any], Any]:
        def serve(_request: Any, response: Any) -> Any:
            try:
                response.message, response.success = self.call(action), True
            except (TerrainError, OSError) as error:
                response.message = error.for_a_node() if isinstance(error, TerrainError) else str(error)
            return response

        return serve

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

    def _save(self) -> str:
        path = self._named_file(self.settings.node.file)
        is_output = self._output is not None and path.resolve() == self._output.resolve()
        may_replace = self.settings.node.overwrite or path in self._saved
        if path.exists() and not (is_output or may_replace):
            raise MapError(f"{path} already exists; set node.file to another name.")
        self._pipeline.save(path, overwrite=may_replace)
        self._saved.add(path)
        self._output = self._pipeline.output
        return f"Saved {len(self._pipeline.graph)} tiles to {path}."

    def _load(self) -> str:
        path = self._named_file(self.settings.node.file)
        if self._output and path.resolve() == self._output.resolve() and len(self._pipeline.graph):
            return f"{path} is the map in use. {self._republish()}"
        if not path.is_file():
            raise MapError(f"There is no map file at {path}; set node.file to one in {self._folder}.")
        self._turn_to(self._open(path, resume=True), path)
        return f"Loaded {len(self._pipeline.graph)} tiles; mapping goes on in {path}."

    def _reset(self) -> str:
        kept = self._output
        self._turn_to(self._open(None), None)
        if kept is None:
            return "The map is empty again."
        aside = None
        if kept.exists():
            aside = kept.rename(free_name_beside(kept))
        self._turn_to(self._open(kept), kept)
        return "The map is empty again" + (f"; the last one is kept as {aside}." if aside else ".")

    def _clear(self, structure_only: bool) -> str:
        """Anyone on the network may set the polygon, so it is never a file's name."""
        if not (corners := self.settings.node.polygon):
            raise SettingsError('Set node.polygon first, to corners such as "0,0 5,0 5,5".')
        return self._pipeline.clear(make_polygon(parse_points(corners)), structure_only)

    def _republish(self) -> str:
        self._display.terrain.resend()
        return "The whole mesh is being sent again."

    def _turn_to(self, pipeline: Pipeline, path: Path | None) -> None:
        """The map in use stays in use if it cannot be saved."""
        try:
            self.finish()
            if self._output and self.status()[0]:
                self._pipeline.save()
        except TerrainError:
            pipeline.close()
            raise
        self._display.show(None)
        old, self._pipeline, self._output = self._pipeline, pipeline, path
        old.close()
        self._show()
        self.start_over(self.inputs, self.static_messages())
