"""Holds the three stages and the map that they make. `stages.process_frame` is what they do with each frame."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.backend.backend import Backend, BackendState, ReferenceFrame
from terrain_recon.config.settings import Settings
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.checkpoint import AtlasCheckpoint
from terrain_recon.mapping.fusion import Fusion, FusionState
from terrain_recon.mapping.painter import Painter
from terrain_recon.mapping.stages import process_frame
from terrain_recon.mapping.worker import QueuedBackend, QueuedMapping, Worker
from terrain_recon.odometry.odometry import Odometry
from terrain_recon.runtime.state_codec import decode, encode
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import Drop, PosedFrame

_PLAIN_MAP_FRAME = ReferenceFrame()


class Checkpoint(NamedTuple):
    atlas: AtlasCheckpoint
    state: dict[str, Any]


class Mapper:
    def __init__(
        self, settings: Settings, warn: Callable[[str], None] = lambda text: None, threaded: bool = False
    ) -> None:
        """If `threaded`, wait for the `worker` before reading the atlas or the state."""
        self.atlas = Atlas(settings.resolution, settings.fusion.clearance, settings.store.memory_mb)
        self.atlas.reuses_submaps = not settings.closes_loops
        self.painter = Painter(self.atlas.photos if settings.photos.keep else None)
        self.odometry = Odometry(settings, warn)
        self.fusion = Fusion(settings, self.atlas, self.painter)
        self.backend = Backend(settings, self.atlas, warn)
        self.worker = Worker(threaded, self.atlas.lock)
        self._settings = settings
        self._warn = warn
        if settings.topics.gnss and settings.origin == "first_pose":
            warn("topics.gnss puts the map in UTM, in spite of origin=first_pose; unset it to start at the first pose.")

    def integrate(
        self, frame: PosedFrame, views: Sequence[View] = (), reference: ReferenceFrame = _PLAIN_MAP_FRAME
    ) -> Drop | None:
        """Pass a frame through the stages, and return why it was not used if it was not."""
        mapping = QueuedMapping(self.fusion, self.worker)
        backend = QueuedBackend(self.backend, self.worker)
        return process_frame(frame, views, reference, self.odometry, mapping, backend)

    def finish(self, drive_has_ended: bool) -> None:
        """Bring the map up to date with all frames so far. Unless the `drive_has_ended`, more may follow."""
        self.worker.run(self.backend.finish)
        if drive_has_ended:
            self.worker.run(self.fusion.end_drive)
        self.worker.wait()

    def use_settings(self, settings: Settings) -> None:
        """Go on fusing with settings that differ only in the vehicle."""
        self.worker.wait()
        self._settings = settings
        self.fusion = Fusion(settings, self.atlas, self.painter, self.fusion.state, self._warn)

    def current_obstacles(self) -> Callable[[], NDArray[np.float64]]:
        """Return a function for any thread, which finds the points of the latest scans in the vehicle's way."""
        find = self.fusion.current_obstacles()
        map_from_local = self.atlas.keyframes.corrections[-1]
        return lambda: map_from_local.apply(find())

    # Storing and resuming

    def state(self) -> dict[str, Any]:
        """Return all that the next frame's result depends on besides the atlas, with a section for each stage."""
        return {
            "odometry": self.odometry.state(),
            "mapping": encode(self.fusion.state),
            "backend": encode(self.backend.state),
        }

    def resume(self, state: dict[str, Any], map_frame: ReferenceFrame) -> None:
        """Go on with the stored map that the atlas has loaded. A stage that has no section in `state` begins anew."""
        backend = decode(BackendState, state.get("backend", {}))
        backend.processor.map_frame, backend.processor.gnss.crs = map_frame
        self._restore(state, backend)

    def _restore(self, state: dict[str, Any], backend: BackendState) -> None:
        self.odometry.restore(state.get("odometry"))
        waits = self.backend.waits
        fusion = decode(FusionState, state.get("mapping", {}))
        self.fusion = Fusion(self._settings, self.atlas, self.painter, fusion, self._warn)
        self.backend = Backend(self._settings, self.atlas, self._warn, backend)
        self.backend.waits = waits

    # Provisional frames

    def checkpoint(self) -> Checkpoint:
        """Remember the present moment, until either `roll_back` or `release` is called."""
        self.worker.wait()
        return Checkpoint(AtlasCheckpoint(self.atlas), self.state())

    def roll_back(self, checkpoint: Checkpoint) -> None:
        """Undo all frames since the checkpoint."""
        self.worker.wait()
        self.backend.wait_until_idle()
        checkpoint.atlas.roll_back()
        self._restore(checkpoint.state, decode(BackendState, checkpoint.state["backend"]))

    def release(self, checkpoint: Checkpoint) -> None:
        """Keep the frames since the checkpoint."""
        self.worker.wait()
        checkpoint.atlas.release()
