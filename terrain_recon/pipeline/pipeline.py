"""The one pipeline behind the nodes and the command line."""

import os
import time
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from terrain_recon.config.settings import Settings
from terrain_recon.errors import MapError
from terrain_recon.fusion.mapper import Mapper
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.saver import Saver, Snapshot
from terrain_recon.map.store import MapReader
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import RawMessage, StampedPose
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.pipeline.first_frames import WITNESSES, faults_among_first
from terrain_recon.pipeline.held_frames import Held, HeldFrames, is_near
from terrain_recon.pipeline.limits import check_ranges
from terrain_recon.pipeline.placing import place
from terrain_recon.pipeline.report import Warn, log_warning
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.pipeline.trajectory import Trajectory
from terrain_recon.pipeline.warm_up import warm_up_kernels
from terrain_recon.sensors.frames import Drop, Placed
from terrain_recon.version import __version__

_PARKED = Drop(
    "parked",
    "The vehicle stood so long before its heading bias was known that only its last frames there were kept; "
    "raise heading.queue_mb to keep all.",
)


class Pipeline:
    """Feed it messages from one thread. It saves on its own thread, and any thread may read `graph`."""

    def __init__(
        self,
        settings: Settings,
        inputs: Inputs | None = None,
        output: Path | None = None,
        *,
        overwrite: bool = False,
        resume: bool = False,
        warn: Warn = log_warning,
    ) -> None:
        self.settings = settings
        self.graph = TileGraph(settings.resolution, settings.store.memory_mb)
        self._front = Synchronizer(settings, warn)
        self._mapper = Mapper(settings, self.graph)
        self._trajectory = Trajectory()
        self._held: HeldFrames | None = None
        self._stored: Mapping[str, Any] = {}
        self._closed = False
        self._saver = Saver(self.graph, output, self._snapshot, settings.store.save_period, overwrite, resume)
        try:
            if self._saver.reader:
                self._resume(self._saver.reader)
            if inputs:
                self.use_inputs(inputs)
        except BaseException:
            self._saver.close(save=False)
            raise

    def use_inputs(self, inputs: Inputs) -> None:
        check_ranges(self.settings, inputs)
        with self._saver.mapping():
            self._front.use_inputs(inputs)

    def warm_up(self) -> None:
        """Compile the kernels, or load them from the cache."""
        warm_up_kernels()

    def feed(self, raw: RawMessage) -> None:
        with self._saver.mapping():
            self._map(self._front.feed(raw))

    def skip(self, topic: str, reason: str, count: int = 1) -> None:
        """Count frames that were lost before they got here."""
        self._front.skip(topic, reason, count)

    def finish(self) -> None:
        """The input has ended: use or drop every frame that still waits."""
        with self._saver.mapping():
            self._map(self._front.finish())
            self._end_trial()

    def save(self, path: Path | None = None, overwrite: bool = False) -> Path:
        """Bring the map file up to date, or write a copy to `path`."""
        own = self._saver.path
        if not len(self.graph):
            raise MapError(f"Nothing has been mapped yet, so there is nothing to save. {self.explanation()}")
        if path and not (own and os.path.realpath(path) == os.path.realpath(own)):
            self._saver.copy_to(path, overwrite)
            return path
        if own is None:
            raise MapError("This run has no map file; name one to save to.")
        self._saver.write()
        return own

    def close(self) -> None:
        """Finish, save, and let go of the file."""
        if not self._closed:
            self._closed = True
            try:
                self.finish()
            finally:
                self._saver.close(save=self._front.tally.fused > 0)

    def report(self) -> dict[str, Any]:
        return self._front.report() | {"tiles": len(self.graph)}

    def explanation(self) -> str:
        """Why frames are dropped or none is fused; empty when all is well."""
        return self._front.explanation()

    @property
    def navigator(self) -> Navigator:
        return self._front.navigator

    @property
    def frame_id(self) -> str:
        return self._stored.get("frame_id") or self.navigator.frame_id

    @property
    def crs(self) -> str | None:
        return self._stored.get("crs") if self._stored else self.navigator.crs

    @property
    def trajectory(self) -> deque[StampedPose]:
        return self._trajectory.recent

    def _map(self, ready: Iterable[Placed]) -> None:
        """The first frames are fused on trial: terrain shows at once, and can be undone when more is known."""
        for placed in ready:
            self._check_frame_of_stored_map()
            self._end_trial_if_due()
            wants_witnesses = self._mapper.lacks_witnesses(placed)
            if self._held is None and (wants_witnesses or not self.navigator.settled):
                least = WITNESSES if wants_witnesses else 0
                state, rows = self._mapper.state(), len(self._trajectory)
                self._held = HeldFrames(self.settings.heading.queue_mb, state, rows, least)
                self.graph.begin_trial()
            outcome = self._fuse(placed)
            if self._held and not self._held.add(Held(placed, outcome)):
                self.navigator.settle()
                self._end_trial()
        self._end_trial_if_due()

    def _fuse(self, placed: Placed) -> Drop | None:
        tally = self._front.tally
        began = time.perf_counter()
        view = self._front.view_for(placed.frame)
        viewed = time.perf_counter()
        outcome = self._mapper.fuse(placed, view)
        tally.count(outcome)
        if outcome is None:
            painting = self._mapper.painting_seconds
            tally.time("frame_ms", placed.frame.seconds + time.perf_counter() - viewed - painting)
            if view:
                tally.time("camera_ms", viewed - began + painting)
            self._trajectory.append(StampedPose(placed.frame.stamp, placed.body))
        return outcome

    def _end_trial_if_due(self) -> None:
        if self._held and self.navigator.settled and len(self._held.frames) >= self._held.least:
            self._end_trial()

    def _end_trial(self) -> None:
        if self._held is None:
            return
        held, self._held = self._held, None
        before = [frame.placed for frame in held.frames]
        found = (place(placed.frame, self.navigator, force=True) for placed in before)
        after = [new if isinstance(new, Placed) else old for old, new in zip(before, found, strict=True)]
        fused = {index: after[index] for index, frame in enumerate(held.frames) if frame.outcome is None}
        faults = faults_among_first(fused, self.settings) if held.least else {}
        keep = not faults and all(is_near(a.sensor, b.sensor, 1e-3, 1e-4) for a, b in zip(before, after, strict=True))
        self.graph.end_trial(keep)
        if keep:
            return
        self._mapper.restore(held.mapper_state)
        self._trajectory.truncate(held.trajectory_length)
        tally = self._front.tally
        tally.count(None, -held.surplus)
        tally.count(_PARKED, held.surplus)
        for index, frame in enumerate(held.frames):
            tally.count(frame.outcome, -1)
            if index in faults:
                tally.count(faults[index])
            else:
                self._fuse(after[index])

    def _snapshot(self) -> Snapshot:
        last = self.graph.last_updated
        meta = {
            "resolution": self.graph.resolution,
            "frame_id": self.frame_id,
            "crs": self.crs,
            "last_updated": last.key if last else None,
            "settings": self.settings.flat(),
            "software": __version__,
            "report": self.report(),
            "state": {"navigation": self._front.navigation_state(), "mapper": self._mapper.state()},
        }
        return Snapshot(meta, *self._trajectory.take_new())

    def _resume(self, reader: MapReader) -> None:
        self._stored = meta = reader.meta
        if meta["resolution"] != self.settings.resolution:
            raise MapError(
                f"{reader.path} has a resolution of {meta['resolution']:g} m, not {self.settings.resolution:g} m; "
                f"set resolution={meta['resolution']:g} to add to it."
            )
        self._trajectory.continue_after(reader.trajectory_length())
        state = meta.get("state", {})
        try:
            if "navigation" in state:
                self._front.restore(state["navigation"])
            if "mapper" in state:
                self._mapper.restore(state["mapper"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise MapError(
                f"The state that {reader.path} needs for resuming is damaged; build a new map and merge the two."
            ) from error

    def _check_frame_of_stored_map(self) -> None:
        stored, navigator = self._stored, self.navigator
        if stored and (stored.get("frame_id"), stored.get("crs")) != (navigator.frame_id, navigator.crs):
            raise MapError(
                f"{self._saver.path} is in the frame {stored.get('crs') or stored.get('frame_id')!r}, but the poses "
                f"are in {navigator.crs or navigator.frame_id!r}; write a new map instead."
            )
