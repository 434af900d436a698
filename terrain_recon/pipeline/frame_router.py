"""Sends each posed frame to the map, or to a scratch map while it must not show there, and counts it in the report."""

import time

from terrain_recon.backend.backend import PausedBackend, ReferenceFrame
from terrain_recon.config.settings import Settings
from terrain_recon.mapping.mapper import Mapper
from terrain_recon.mapping.stages import process_frame
from terrain_recon.pipeline.provisional import ProvisionalFusion
from terrain_recon.pipeline.scratch_map import ScratchMap
from terrain_recon.pipeline.shot_spacing import ShotSpacing
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.sensors.frames import Drop, PosedFrame

_PAUSED = Drop("paused", "Mapping was paused; the service ~/unpause starts it again.")


class FrameRouter:
    """Decides where a frame goes. Its usual way is `ProvisionalFusion.fuse`, `Mapper.integrate` and `process_frame`."""

    def __init__(
        self, settings: Settings, mapper: Mapper, synchronizer: Synchronizer, began_empty: bool, is_shown: bool
    ) -> None:
        """`began_empty` is false for a resumed map. If the map `is_shown`, a lost vehicle gets a scratch map."""
        self.provisional = ProvisionalFusion(settings, mapper, synchronizer, self._fuse)
        self.scratch: ScratchMap | None = None  # It holds what is seen while that does not show in the map.
        self._settings = settings
        self._mapper = mapper
        self._synchronizer = synchronizer
        self._began_empty = began_empty
        self._is_shown = is_shown
        self._is_paused = False
        self._shot_spacing = ShotSpacing()

    @property
    def is_found(self) -> bool:
        """Whether the vehicle's place in the map is known. In a stored map, that takes at least one frame."""
        if self._mapper.odometry.last_frame is None:
            return self._began_empty
        atlas = self._mapper.atlas
        return atlas.keyframe not in atlas.keyframes.hidden

    def route(self, frame: PosedFrame) -> None:
        """Map a frame, or only track it while mapping is paused."""
        if self._is_paused:
            self._track(frame)
        else:
            self.provisional.fuse(frame)  # This calls `_fuse`, at once and for every frame.
        odometry = self._mapper.odometry
        self._synchronizer.navigator.learn_from_odometry(odometry.heading_bias, odometry.imu_clock_offset)

    def pause(self, is_paused: bool) -> None:
        """Stop adding frames to the map, or start again."""
        self.provisional.settle()  # Otherwise earlier frames could be fused anew.
        self._mapper.worker.wait()
        self._is_paused = is_paused
        if not is_paused and self.is_found:
            self.scratch = None

    def use_settings(self, settings: Settings) -> None:
        """Go on with settings that differ only in the vehicle."""
        self._settings = settings
        self._mapper.use_settings(settings)
        if self.scratch:
            self.scratch.use_settings(settings)

    @property
    def _frame_of_poses(self) -> ReferenceFrame:
        navigator = self._synchronizer.navigator
        return ReferenceFrame(navigator.frame_id, navigator.crs)

    def _fuse(self, frame: PosedFrame) -> Drop | None:
        """Pass a frame with its camera images through the stages, and enter it and its time in the report."""
        worker = self._mapper.worker
        worker.caller_seconds = 0.0
        began = time.perf_counter()
        self._shot_spacing.thin(frame)
        views = self._synchronizer.views_for(frame.frame)
        decoded = time.perf_counter()
        drop = self._mapper.integrate(frame, views, self._frame_of_poses)
        self._synchronizer.tally.count(drop)
        if drop is None:
            own_seconds = frame.frame.seconds + time.perf_counter() - decoded - worker.caller_seconds
            worker.run(self._time_frame, own_seconds, decoded - began if views else None)
        if drop is None and self._is_shown:
            self._show_while_lost()
        return drop

    def _track(self, frame: PosedFrame) -> None:
        """Pass a frame through the stages with the scratch map in the place of the real one."""
        self.scratch = self.scratch or ScratchMap(self._settings)
        backend = PausedBackend(self._mapper.backend)
        with self._mapper.atlas.lock:
            drop = process_frame(frame, (), self._frame_of_poses, self._mapper.odometry, self.scratch, backend)
        self._synchronizer.tally.count(drop or _PAUSED, quietly=drop is None)

    def _show_while_lost(self) -> None:
        """Add the last frame to the scratch map too while the vehicle is lost, since its submaps are then hidden."""
        frame = self._mapper.odometry.last_frame
        if self.is_found or frame is None:
            self.scratch = None
            return
        if self.scratch is None or frame.frame.stamp < self.scratch.stamp:  # Provisional frames come again.
            self.scratch = ScratchMap(self._settings)
        self.scratch.add(frame)

    def _time_frame(self, own_seconds: float, decoding_seconds: float | None) -> None:
        """Add the worker's time for a frame to the feeding thread's. The worker runs this right after that frame."""
        tally = self._synchronizer.tally
        painter = self._mapper.painter
        worker = self._mapper.worker
        tally.time("frame_ms", own_seconds + worker.job_seconds - painter.seconds)
        if decoding_seconds is not None:
            tally.time("camera_ms", decoding_seconds + painter.seconds)
        painter.seconds = 0.0
        worker.job_seconds = 0.0
