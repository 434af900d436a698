"""The map that a live mapper works on, and what its services do to it. None of them loses a map."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from terrain_recon.config.settings import Settings
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.routes import parse_points
from terrain_recon.errors import MapError, SettingsError
from terrain_recon.files.outputs import is_same_file, version_of
from terrain_recon.files.paths import free_name_beside, user_path
from terrain_recon.geometry.polygon import make_polygon
from terrain_recon.map.lock import MapLock
from terrain_recon.map.map_file import Ending
from terrain_recon.map.snapshot import MapSnapshot
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.pipeline.report import Warn

_SUFFIX = ".terrain"


class _Copy(NamedTuple):
    """What `save` wrote to a file."""

    version: str  # of the file, just after the save
    fused: int | None  # the frames of the map in use that it holds; None if it is a copy of an earlier map


class LiveMap:
    """Owns the pipeline, which `load` and `reset` replace. Each service returns its message, or raises TerrainError.

    Call one service at a time. `save` may run beside the thread that feeds the pipeline; the others belong on it.
    """

    def __init__(self, settings: Settings, warn: Warn, on_change: Callable[[Pipeline | None], None]) -> None:
        """`on_change` is called with None before a pipeline is closed, and then with the one that replaces it."""
        node = settings.node
        if node.overwrite and node.resume:
            raise SettingsError("node.overwrite replaces a map and node.resume adds to it; set only one.")
        output = user_path(node.output) if node.output else None
        self._settings = settings
        self._warn = warn
        self._on_change = on_change
        self._folder = user_path(node.folder or (output.parent if output else ".")).resolve()
        self._copies: dict[Path, _Copy] = {}
        self._latest: MapSnapshot | None = None
        self.pipeline = self._open(output, overwrite=node.overwrite, resume=node.resume)

    @property
    def was_saved(self) -> bool:
        return bool(self.pipeline.output or self._copies)

    def snapshot(self) -> MapSnapshot:
        """Take the next snapshot, on the thread that feeds. It is all that `save` reads of the map in use."""
        self._latest = self.pipeline.snapshot()
        return self._latest

    def use_vehicle(self, settings: Settings, vehicle: VehicleSettings) -> None:
        """Give the map in use this vehicle, and later maps these settings."""
        self._settings = settings
        self.pipeline.use_vehicle(vehicle)

    def file_named(self, name: str) -> Path:
        """Return the file that `node.file` names. Anyone on the network may set it, so it cannot leave the folder."""
        if not name:
            return self.pipeline.output or self._folder / f"map{_SUFFIX}"
        try:
            path = (self._folder / (name if name.endswith(_SUFFIX) else name + _SUFFIX)).resolve()
        except (ValueError, OSError, RuntimeError) as error:
            raise SettingsError(f"node.file is no usable file name: {error}.") from error
        if not path.is_relative_to(self._folder):
            raise SettingsError(f"node.file must lie inside {self._folder}; node.folder sets that at start-up.")
        return path

    def save(self, name: str) -> str:
        path = self.file_named(name)
        earlier = self._copies.get(path)
        is_ours = is_same_file(path, self.pipeline.output) or (earlier and earlier.version == version_of(path))
        if path.exists() and not (is_ours or self._settings.node.overwrite):
            raise MapError(f"{path} already exists; set node.file to another name.")
        # A copy from before a reset or a load holds drives that the map in use does not.
        keep_earlier = earlier is not None and earlier.fused is None
        return self._save_to(path, self._latest or self.pipeline.snapshot(), keep_earlier)

    def load(self, name: str) -> str:
        path = self.file_named(name)
        if is_same_file(path, self.pipeline.output) and len(self.pipeline.graph):
            return f"{path} is the map in use."
        if not path.is_file():
            raise MapError(f"There is no map file at {path}; set node.file to one in {self._folder}.")
        kept = self._go_on_with(self._open(path, resume=True))
        return f"Loaded {len(self.pipeline.graph)} tiles; mapping goes on in {path}.{kept}"

    def reset(self) -> str:
        output = self.pipeline.output
        kept = self._go_on_with(self._open(None))
        if output:
            lock = MapLock(output)
            if output.exists():
                kept = f" The last map is kept as {lock.set_aside()}."
            self._go_on_with(self._open(lock))
        return f"The map is empty again.{kept}"

    def clear(self, corners: str, structure_only: bool) -> str:
        """Clear a polygon. Anyone on the network may set it, so it is never taken as a file's name."""
        if not corners:
            raise SettingsError('Set node.polygon first, to corners such as "0,0 5,0 5,5".')
        backup = free_name_beside(self.file_named(""))
        return self.pipeline.clear(make_polygon(parse_points(corners)), structure_only, backup)

    def _open(self, output: Path | MapLock | None, overwrite: bool = False, resume: bool = False) -> Pipeline:
        return Pipeline(
            self._settings, None, output, overwrite=overwrite, resume=resume, warn=self._warn, is_shown=True
        )

    def _save_to(self, path: Path, snapshot: MapSnapshot, keep_earlier: bool = False) -> str:
        """Save the map, which then holds at least what the snapshot does."""
        self.pipeline.save(path, overwrite=True, keep_earlier=keep_earlier)
        self._copies[path] = _Copy(version_of(path), snapshot.frames_used)
        return f"Saved {len(snapshot.tiles)} tiles to {path}. {self.pipeline.save_unplaced(path)}".strip()

    def _go_on_with(self, pipeline: Pipeline) -> str:
        """Close the map in use and go on with another. Return a sentence if that made a new file.

        The map in use stays in use if it cannot be saved.
        """
        try:
            self.pipeline.finish()
            kept = self._save_before_leaving()
        except BaseException:
            pipeline.close(Ending.FAILED)
            raise
        self._on_change(None)
        self._copies = {path: copy._replace(fused=None) for path, copy in self._copies.items()}
        last = self.pipeline
        self.pipeline = pipeline
        self._latest = None
        try:
            last.close()
        finally:
            self._on_change(pipeline)
        return kept

    def _save_before_leaving(self) -> str:
        snapshot = self.pipeline.snapshot()
        fused = snapshot.frames_used
        if not fused or not len(snapshot.tiles):
            return ""
        if self.pipeline.output:
            self.pipeline.save()
            return ""
        if any(copy == (version_of(path), fused) for path, copy in self._copies.items()):
            return ""
        path = free_name_beside(self.file_named(""))
        self._save_to(path, snapshot)
        return f" The last map is kept as {path}."
