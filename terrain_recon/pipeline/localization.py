"""The pipeline for localising: the same stages as for mapping, over a stored map that is only read."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from terrain_recon.backend.backend import ReferenceFrame
from terrain_recon.backend.localizer import Localizer
from terrain_recon.config.settings import Settings
from terrain_recon.config.stored_vehicle import with_stored_vehicle
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.errors import MapError, SettingsError
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.snapshot import MapSnapshot
from terrain_recon.map.terrain_map import StoredMap, open_map
from terrain_recon.mapping.stages import process_frame
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import Incoming, StampedPose
from terrain_recon.odometry.odometry import Odometry
from terrain_recon.odometry.quality import with_causes
from terrain_recon.pipeline.limits import check_ranges
from terrain_recon.pipeline.report import Warn, log_warning
from terrain_recon.pipeline.scratch_map import ScratchMap
from terrain_recon.pipeline.snapshots import SNAPSHOT_LAG_S, make_snapshot
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.pipeline.warm_up import warm_up_kernels
from terrain_recon.sensors.frames import PosedFrame

_LOST = "The vehicle no longer fits the map, or has been off it for too long. It is being sought again."


@dataclasses.dataclass
class _Progress:
    """The report's figures on localisation."""

    frames: int = 0  # in which the vehicle was found
    times_lost: int = 0
    found_after_m: float | None = None  # of driving, until it was first found


class Localization:
    """Feed it from one thread, as a `Pipeline`. What it sees goes into a scratch map, for the costmap."""

    def __init__(
        self,
        settings: Settings,
        path: Path,
        warn: Warn = log_warning,
        *,
        is_shown: bool = False,
        on_pose: Callable[[StampedPose], object] = lambda pose: None,
    ) -> None:
        """`on_pose` gets the vehicle's pose in the map at each frame in which it is found.

        Only if it `is_shown` do snapshots hold what is seen now.
        """
        self.stored = open_map(path)
        try:
            self.settings = _settings_for(settings, self.stored)
            self._localizer = Localizer(self.stored.atlas, self.stored.crs)
            if not self._localizer.tracker.has_places:
                raise MapError(f"{path} holds too little terrain to find a vehicle in; map some 10 m of driving.")
        except BaseException:
            self.stored.close()
            raise
        self._warn = warn
        self._on_pose = on_pose
        self._synchronizer = Synchronizer(self.settings, warn, retroactive=False)
        self._odometry = Odometry(self.settings, warn)
        self._scratch = ScratchMap(self.settings, keeps_points=is_shown)
        self._progress = _Progress()
        self._driven = 0.0
        self._was_found = False

    def use_inputs(self, inputs: Inputs) -> None:
        check_ranges(self.settings, inputs)
        self._synchronizer.use_inputs(inputs)

    def use_vehicle(self, vehicle: VehicleSettings) -> None:
        self.settings = dataclasses.replace(self.settings, vehicle=vehicle)
        self._scratch.use_settings(self.settings)

    def keep_pace_with_robot(self, is_live: bool) -> None:
        """Say whether a robot drives by the outputs. Its frames then never wait for a match or a search."""
        self._localizer.waits = not is_live

    def warm_up(self) -> None:
        warm_up_kernels(self.settings.layers)

    def feed(self, raw: Incoming) -> None:
        self._localize(self._synchronizer.feed(raw))
        self._synchronizer.layers.check()

    def skip(self, topic: str, reason: str, count: int = 1) -> None:
        """Count frames that were lost before they got here."""
        self._synchronizer.skip(topic, reason, count)

    def finish(self, whole: bool = False) -> None:
        """The input has ended: use or drop every frame that still waits."""
        self._localize(self._synchronizer.finish())

    def suggest(self, map_from_body: Transform) -> None:
        """Take a user's word for where the vehicle is. The next frames check and refine it."""
        self._localizer.suggest(map_from_body)
        self._was_found = False

    def close(self) -> None:
        self._localizer.close()
        if damage := self.stored.damage_warning():
            self._warn(damage)
        self.stored.close()

    def snapshot(self) -> MapSnapshot:
        """Return the stored map, the vehicle's place in it and what it sees, as an immutable value."""
        placement = self._localizer.placement
        stored = self.stored
        return make_snapshot(
            self.settings,
            self._synchronizer,
            self._odometry,
            tiles=stored.atlas.graph.snapshot(),
            live_tiles=self._scratch.atlas.graph.snapshot(SNAPSHOT_LAG_S),
            frame=ReferenceFrame(stored.frame_id if stored.crs else "map", stored.crs),
            trajectory=stored.atlas.trajectory.recent,
            photos=stored.atlas.photos.album(),
            is_found=placement.is_found,
            map_from_local=placement.map_from_local,
            pose_covariance=placement.covariance,
            current_obstacles=self._scratch.current_obstacles(placement.map_from_local),
        )

    def report(self) -> dict[str, Any]:
        report = self._synchronizer.report() | self._odometry.report() | {"tiles": len(self.stored.graph)}
        report["localization"] = dataclasses.asdict(self._progress)
        if not self._localizer.placement.is_found:
            report["lost_in_map"] = True
        return with_causes(report, list(self._odometry.problems))

    def explanation(self) -> str:
        """Return why frames are dropped or none is used, or nothing if all is well."""
        return " ".join(filter(None, (self._synchronizer.explanation(), self._odometry.explanation())))

    def _localize(self, frames: Iterable[PosedFrame]) -> None:
        synchronizer = self._synchronizer
        odometry = self._odometry
        for frame in frames:
            navigator = synchronizer.navigator
            began = time.perf_counter()
            before = odometry.last_frame
            reference = ReferenceFrame(navigator.frame_id, navigator.crs)
            drop = process_frame(frame, (), reference, odometry, self._scratch, self._localizer)
            synchronizer.tally.count(drop)
            navigator.learn_from_odometry(odometry.heading_bias, odometry.imu_clock_offset)
            if drop is None and (now := odometry.last_frame):
                synchronizer.tally.time("frame_ms", frame.frame.seconds + time.perf_counter() - began)
                self._driven += math.dist(now.body.translation, (before or now).body.translation)
                self._record(now)

    def _record(self, frame: PosedFrame) -> None:
        placement = self._localizer.placement
        progress = self._progress
        if placement.is_found:
            progress.frames += 1
            if progress.found_after_m is None:
                progress.found_after_m = round(self._driven, 2)
            self._on_pose(StampedPose(frame.frame.stamp, placement.map_from_local @ frame.body))
        elif self._was_found:
            progress.times_lost += 1
            self._warn(_LOST)
        self._was_found = placement.is_found


def _settings_for(settings: Settings, stored: StoredMap) -> Settings:
    """Return the settings with the map's resolution and vehicle, and with `map` → `odom` published by default."""
    if "resolution" in settings.given and settings.resolution != stored.resolution:
        raise SettingsError(f"{stored.path} has a resolution of {stored.resolution:g} m; leave resolution unset.")
    publishes_tf = settings.position.publish_tf or "position.publish_tf" not in settings.given
    changes = {"resolution": stored.resolution, "position.publish_tf": publishes_tf}
    return with_stored_vehicle(settings.updated(changes), stored.vehicle)
