"""The one pipeline behind the nodes, the commands and the Python API: from messages to a saved map."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.backend.backend import ReferenceFrame
from terrain_recon.config.settings import Settings
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.errors import MapError
from terrain_recon.files.outputs import is_same_file
from terrain_recon.map.editing import plan_clearing
from terrain_recon.map.lock import MapLock
from terrain_recon.map.map_file import Ending, MapFile
from terrain_recon.map.reader import MapReader
from terrain_recon.map.saver import Saver
from terrain_recon.map.snapshot import MapSnapshot
from terrain_recon.map.state_migration import migrate_state
from terrain_recon.map.trajectory import RecentPoses
from terrain_recon.mapping.mapper import Mapper
from terrain_recon.mapping.verdict import with_earlier_runs, with_unverified_placement
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import Incoming
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.odometry.quality import with_causes
from terrain_recon.pipeline.frame_router import FrameRouter
from terrain_recon.pipeline.limits import check_ranges
from terrain_recon.pipeline.report import Warn, log_warning
from terrain_recon.pipeline.snapshots import SNAPSHOT_LAG_S, make_snapshot
from terrain_recon.pipeline.storage import UnplacedDrives, ZoneCopy, settings_for_resuming
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.pipeline.warm_up import warm_up_kernels
from terrain_recon.sensors.frames import PosedFrame
from terrain_recon.version import __version__


class Pipeline:
    """Synchronises messages into posed frames, passes those through the stages, and saves on a thread of its own.

    Feed it from one thread. Other threads read the map through the values that `snapshot` returns.
    """

    def __init__(
        self,
        settings: Settings,
        inputs: Inputs | None = None,
        output: Path | MapLock | None = None,
        *,
        overwrite: bool = False,
        resume: bool = False,
        warn: Warn = log_warning,
        threaded: bool = False,
        is_shown: bool = False,
    ) -> None:
        """If `threaded`, fusion lags behind on a second core, and the map is up to date only after `finish`.

        If it `is_shown`, snapshots also hold what is seen while the vehicle is lost in a stored map.
        A caller that has already read the output passes its lock, which the pipeline releases.
        """
        file = None
        if output:
            file = MapFile(output if isinstance(output, MapLock) else MapLock(Path(output)), overwrite, resume)
        stored = file.reader if file else None
        self.progress: dict[str, Any] | None = None  # how far into which recording; saved for a later resume
        # If this is set, an unusable layer stops the run at once. Otherwise `feed` raises, but mapping goes on.
        self.needs_layers = False
        self.has_unknown_datum = False  # The source does not say what its GNSS altitudes count from.
        self._warn = warn
        self._stored: Mapping[str, Any] = stored.meta if stored else {}
        self._began_empty = stored is None
        self._is_provisional = False
        self._was_cleared = False
        self._has_finished = False  # No message has come since `finish`.
        self._closed = False
        try:
            self.settings = settings_for_resuming(settings, stored) if stored else settings
            for layer in self.settings.layers:
                layer.check()
            self._make_stages(stored, threaded)
            self._router = FrameRouter(self.settings, self._mapper, self._synchronizer, self._began_empty, is_shown)
            if inputs:
                check_ranges(self.settings, inputs)
                self._synchronizer.use_inputs(inputs)
        except BaseException:
            if file:
                file.close(Ending.FAILED)
            raise
        self._first_keyframe = self.atlas.keyframe  # of this run
        self._zone_copy = ZoneCopy(self.settings.vehicle)
        self._unplaced = UnplacedDrives(self.atlas, self._describe_unplaced)
        period = settings.store.save_period
        self._saver = Saver(self.atlas, file, self._describe, period, self._describe_run, self._mapper.worker.settle)
        self._saver.start()

    def use_inputs(self, inputs: Inputs) -> None:
        check_ranges(self.settings, inputs)
        with self._saver.mapping():
            self._synchronizer.use_inputs(inputs)

    def use_vehicle(self, vehicle: VehicleSettings) -> None:
        """Go on with other limits or keep-out zones. The map remembers them."""
        with self._saver.mapping():
            self.settings = dataclasses.replace(self.settings, vehicle=vehicle)
            self._zone_copy = ZoneCopy(vehicle)
            self._router.use_settings(self.settings)

    def keep_pace_with_robot(self, is_live: bool) -> None:
        """Say whether a robot drives by the outputs. Its frames then never wait for a loop closure."""
        self._mapper.backend.waits = not is_live

    def pause(self, is_paused: bool = True) -> None:
        """Stop adding frames to the map, or start again. They are tracked all the same."""
        with self._saver.mapping():
            self._router.pause(is_paused)

    def warm_up(self) -> None:
        """Compile the kernels, or load them from the cache."""
        warm_up_kernels(self.settings.layers)

    def feed(self, raw: Incoming) -> None:
        """Take in a message. While saves fail this raises MapError, but maps on as far as memory allows."""
        if self._saver.is_full and raw.topic in self._synchronizer.inputs.frame_topics:
            self.skip(raw.topic, "unsaved")
            self._saver.check()
        with self._saver.mapping():
            self._map(self._synchronizer.feed(raw))
            self._has_finished = False
            self._is_provisional = not self.navigator.settled
            if self.progress and raw.topic in self.progress["topics"]:
                self.progress = self.progress | {"end": max(raw.received + 1, self.progress["end"])}
        self._saver.check()
        self._synchronizer.layers.check()

    def skip(self, topic: str, reason: str, count: int = 1) -> None:
        """Count frames that were lost before they got here."""
        self._synchronizer.skip(topic, reason, count)

    def finish(self, whole: bool = False) -> None:
        """The input has ended: use or drop every frame that still waits. `whole` says that it was not cut short."""
        with self._saver.mapping():
            self._map(self._synchronizer.finish())
            self._router.provisional.settle()
            self._mapper.worker.run(self._mapper.fusion.layers.fuse, self._synchronizer.layers.finish(self.navigator))
            self._mapper.finish(whole)
            self._has_finished = True
        if self.needs_layers:
            self._synchronizer.layers.check()

    def check_saving(self) -> None:
        """Raise MapError if the last save failed."""
        self._saver.check()

    def save(self, path: Path | None = None, overwrite: bool = False, keep_earlier: bool = False) -> Path:
        """Bring the map file up to date, or write a copy to `path`. Any thread may call this.

        With `keep_earlier`, a map that the copy replaces is kept under another name.
        """
        own = self._saver.path
        if not len(self.graph):
            raise MapError(f"Nothing has been mapped yet, so there is nothing to save. {self.explanation()}")
        if path and not is_same_file(path, own):
            if kept := self._saver.copy_to(path, overwrite, keep_earlier):
                self._warn(f"The earlier {path} is kept as {kept}.")
            if own != self._saver.path:
                self._warn(f"{own or 'The temporary map file'} cannot be written, so mapping goes on in {path}.")
            return path
        if own is None:
            raise MapError("This run has no map file; name one to save to.")
        self._saver.write()
        return own

    def save_unplaced(self, beside: Path) -> str:
        """After a save, write each drive that was not found in the map to a file of its own. Return what to say."""
        with self._saver.mapping():
            self._mapper.worker.settle()
            sessions = self._mapper.backend.lost_sessions(self._first_keyframe)
            reader = self._saver.file.reader
            return self._unplaced.save(sessions, reader, beside) if sessions and reader else ""

    def clear(self, area: Any, structure_only: bool, backup: Path) -> str:
        """Save a copy as `backup`, remove what lies within a shapely shape, and return what to say."""
        with self._saver.mapping(), self.atlas.lock:
            self._router.provisional.settle()  # Otherwise those frames could be fused anew.
            clearing = plan_clearing(self.atlas, area, structure_only)
        self._saver.write()
        self._saver.copy_to(backup, overwrite=False)
        with self._saver.mapping(), self.atlas.lock:
            clearing.apply()
            self._was_cleared = True
            self._is_provisional = False
        self._saver.write()
        return f"{clearing.summary} The map as it was is kept as {backup}."

    def close(self, ending: Ending = Ending.FINISHED) -> None:
        """Finish, save, and let go of the file. A resumed map that gained nothing is left as it was."""
        if self._closed:
            return
        self._closed = True
        undo = False
        try:
            try:
                self.finish()
            finally:
                self._saver.stop()
                if self.output and self._synchronizer.tally.fused:
                    self._saver.write()
            # A stopped run may yet be found in the map when it is resumed.
            if self.output and ending is not Ending.STOPPED and (rescued := self.save_unplaced(self.output)):
                self._warn(rescued)
            undo = not self._has_changed_map() and (ending is not Ending.STOPPED or not self._synchronizer.tally.fused)
        except BaseException:
            ending = Ending.STOPPED if ending is Ending.FINISHED else ending
            raise
        finally:
            self._saver.close(ending, self._warn, undo)
        if (reader := self._saver.file.reader) and (damage := reader.damage_warning(len(self.graph))):
            self._warn(damage)

    def snapshot(self) -> MapSnapshot:
        """Return the map as it is now, as an immutable value for other threads.

        Call it on the thread that feeds, after each message and while waiting for one. Until `finish`, the last
        changes to distant tiles come with later snapshots, up to a second late.
        """
        self._mapper.worker.wait()
        map_from_local = self.atlas.keyframes.corrections[-1]
        scratch = self._router.scratch
        obstacles = scratch.current_obstacles(map_from_local) if scratch else self._mapper.current_obstacles()
        lag = 0.0 if self._has_finished else SNAPSHOT_LAG_S
        return make_snapshot(
            self.settings,
            self._synchronizer,
            self._mapper.odometry,
            tiles=self.graph.snapshot(lag),
            live_tiles=scratch.atlas.graph.snapshot(lag) if scratch else None,
            frame=ReferenceFrame(self.frame_id, self.crs),
            trajectory=self.trajectory,
            loop_closures=self._mapper.backend.status.loop_closures,
            is_found=self._router.is_found,
            map_from_local=map_from_local,
            pose_covariance=self._pose_covariance(),
            photos=self.atlas.photos.album(),
            current_obstacles=obstacles,
        )

    def report(self) -> dict[str, Any]:
        corrections = self._mapper.odometry.report() | self._mapper.backend.status.report
        report = self._synchronizer.report() | corrections | {"tiles": len(self.graph)}
        if report.get("placement_unverified"):
            report = with_unverified_placement(report)
        problems = self._mapper.odometry.problems | self._mapper.fusion.state.height_map_checks.problems
        return with_earlier_runs(with_causes(report, list(problems)), self._stored.get("report"))

    def explanation(self) -> str:
        """Return why frames are dropped or none is fused, or nothing if all is well."""
        return " ".join(filter(None, (self._synchronizer.explanation(), self._mapper.odometry.explanation())))

    @property
    def output(self) -> Path | None:
        return self._saver.path

    @property
    def navigator(self) -> Navigator:
        return self._synchronizer.navigator

    @property
    def frame_id(self) -> str:
        return self._mapper.backend.status.map_frame or self.navigator.frame_id

    @property
    def crs(self) -> str | None:
        return self._mapper.backend.status.crs if self._mapper.backend.status.map_frame else self.navigator.crs

    @property
    def trajectory(self) -> RecentPoses:
        return self.atlas.trajectory.recent

    def _map(self, frames: Iterable[PosedFrame]) -> None:
        """Pass each frame to the router, unless a fault of the set-up stops the run."""
        for frame in frames:
            self._check_frame_of_stored_map()
            if self.needs_layers:
                self._synchronizer.layers.check()
            self._router.route(frame)
        self._router.provisional.settle_if_due()

    def _pose_covariance(self) -> NDArray[np.float64]:
        """Return the odometry's covariance of the vehicle's pose, rotated from the local frame's axes to the map's."""
        map_from_local = np.zeros((6, 6))
        map_from_local[:3, :3] = self.atlas.keyframes.corrections[-1].rotation
        map_from_local[3:, 3:] = map_from_local[:3, :3]
        return map_from_local @ self._mapper.odometry.covariance @ map_from_local.T

    def _has_changed_map(self) -> bool:
        """Tell whether this run has cleared something, or added something that shows."""
        if self._was_cleared:
            return True
        reader = self._saver.file.reader
        if reader is None or not self._synchronizer.tally.fused:
            return False
        return not reader.keyframes_of_last_poses(self._synchronizer.tally.fused) <= self.atlas.keyframes.hidden

    def _describe(self) -> dict[str, Any]:
        """Return the keys of the file's `meta` table that say what the map is."""
        last = self.graph.last_updated
        was_ellipsoidal = bool(self._began_empty or self._stored.get("ellipsoidal"))
        return {
            "resolution": self.graph.resolution,
            "frame_id": self.frame_id,
            "crs": self.crs,
            "ellipsoidal": was_ellipsoidal and not self.has_unknown_datum,
            "last_updated": last.key if last else None,
            "settings": self.settings.flat(),
            "keep_out": self._zone_copy.to_json(self.crs),
            "software": __version__,
        }

    def _describe_unplaced(self) -> dict[str, Any]:
        """Describe a drive that was not placed. It is in the frame of its poses, where the map's zones mean nothing."""
        settings = self.settings.flat() | {"vehicle.keep_out": ""}
        frame = {"frame_id": self.navigator.frame_id, "crs": self.navigator.crs}
        return self._describe() | frame | {"last_updated": None, "settings": settings, "keep_out": None}

    def _describe_run(self) -> dict[str, Any]:
        """Return the keys of the file's `meta` table that a resumed run needs."""
        return {
            "progress": self.progress,
            "provisional": self._began_empty and self._is_provisional,
            "report": self.report(),
            "state": {"navigation": self._synchronizer.navigation_state(), **self._mapper.state()},
        }

    def _make_stages(self, stored: MapReader | None, threaded: bool, with_state: bool = True) -> None:
        """Make the stages, with the stored map if there is one. If its state is damaged, they begin a new session."""
        self._synchronizer = Synchronizer(self.settings, self._warn, keeps_pose_gaps=True)
        self._mapper = Mapper(self.settings, self._warn, threaded)
        self.atlas = self._mapper.atlas
        self.graph = self.atlas.graph
        if stored is None:
            return
        self.atlas.load(stored, resume=True)
        try:
            self._restore(stored, migrate_state(stored.state()) if with_state else {})
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            if not with_state:
                raise MapError(f"{stored.path} is too damaged to add to; build a new map and merge the two.") from error
            stored.lost_while_reading.add("meta")
            self._make_stages(stored, threaded, with_state=False)

    def _restore(self, stored: MapReader, state: dict[str, Any]) -> None:
        if "navigation" in state:
            self._synchronizer.restore(state["navigation"])
        self._mapper.resume(state, ReferenceFrame(stored.meta.get("frame_id") or "map", stored.meta.get("crs")))

    def _check_frame_of_stored_map(self) -> None:
        """Refuse poses in another frame than a resumed map's, unless the back end can find the vehicle in it."""
        stored = self._stored
        navigator = self.navigator
        if self.settings.closes_loops or self.settings.topics.gnss:
            return
        if stored and (stored.get("frame_id"), stored.get("crs")) != (navigator.frame_id, navigator.crs):
            raise MapError(
                f"{self._saver.path} is in the frame {stored.get('crs') or stored.get('frame_id')!r}, but the poses "
                f"are in {navigator.crs or navigator.frame_id!r}; write a new map instead."
            )
