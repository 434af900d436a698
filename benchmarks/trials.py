"""Maps random drives past random hazards, one for each seed, and judges each map against the truth.

As a command, it runs the seeds from FIRST to LAST and prints a line for each. Its exit status is 1 if any has a fault.
"""

import argparse
import dataclasses
import math
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.bags import START
from benchmarks.figures import Error, Figures, Score
from benchmarks.proving_ground.drive import SiteDrive
from benchmarks.proving_ground.hazards import Hazard
from benchmarks.proving_ground.sensors import SENSORS, Lidar, Weather
from benchmarks.proving_ground.site import LANE_LENGTH, TRAFFIC, Lane, random_site
from benchmarks.scoring import Section
from benchmarks.trajectories import Array, absolute_trajectory_error, stored_trajectory, transform_points
from benchmarks.workspace import Workspace, write_bag
from terrain_recon import TerrainMap, open_map
from terrain_recon.config.settings import Settings
from terrain_recon.pipeline.offline import Job, NothingFusedError, build_map
from terrain_recon.simulation.route import SimulatedRoute
from terrain_recon.simulation.scenario import WHEELS, Leg, NavigationErrors

FAULTS = ("unsafe", "timid", "phantom", "spoiled", "adrift", "untrue", "modest")  # docs/benchmarks.md defines them.

_SCORED_SEEDS = 48
_POSES = {"exact poses": NavigationErrors(), "wheels": WHEELS, "no poses": None}
_SEVERAL = 5  # frames
_HALF_WIDTH = 0.3  # m of the default vehicle, less a margin
_BODY = (0.3, 1.8)  # m over the ground, between which a thing is certainly in that vehicle's way
_SPOILED = 0.05  # m
_ADRIFT = 0.15  # m
_ACCURATE = 0.03  # m
_LEAST_FUSED = 0.98
_UNSEEN_START = 7.0  # m of the lane, which may have lain in the sensor's blind zone all along


@dataclass(frozen=True)
class Outcome:
    """The faults of one trial, each with what was found."""

    seed: int
    description: str
    faults: dict[str, str]

    def __str__(self) -> str:
        found = "; ".join(f"{fault.upper()} ({detail})" for fault, detail in self.faults.items())
        return f"{self.seed}: {found or 'clean'}. {self.description}"


def draw_trial(seed: int) -> tuple[SiteDrive, str]:
    """Return a seed's drive and a description of it. The sensors take turns, and all else is random."""
    random = np.random.default_rng(seed)
    name, sensor = list(SENSORS.items())[seed % len(SENSORS)]
    speed = float(random.choice(sensor.speeds))
    slope = float(random.choice([0, 5, 12]))
    traffic = str(random.choice(TRAFFIC))
    sky = str(random.choice(["dry", "dry", "rain", "dust"])) if isinstance(sensor, Lidar) else "dry"
    poses = str(random.choice(list(_POSES), p=[0.5, 0.25, 0.25]))
    has_imu = bool(random.integers(2))
    sway = float(random.choice([0, 0.01, 0.03]))
    sheds = int(random.choice([4, 10, 20]))

    lane = Lane(SimulatedRoute([Leg(2 * LANE_LENGTH / speed, speed)], random.uniform(0, 1), seed))
    site = random_site(lane, slope, sheds, traffic, random)
    weather = Weather(rain=random.uniform(0.005, 0.03)) if sky == "rain" else Weather()
    mount = sensor.mount(random)
    drive = SiteDrive(site, lane, LANE_LENGTH, sensor, mount, weather, _POSES[poses], has_imu, sway, seed)
    if sky == "dust":
        drive = dataclasses.replace(drive, weather=Weather(dust=partial(_dust_cloud, drive)))
    words = [f"{name} {mount[2, 3]:.1f} m high", f"{speed:g} m/s", poses, "an IMU" if has_imu else "no IMU"]
    words += [f"sway {sway:g}", f"slope {slope:g}°", sky, traffic, f"{sheds} sheds"]
    return drive, f"{', '.join(words)}; {', '.join(hazard.kind for hazard in site.hazards)}"


def run_trial(seed: int, folder: Path) -> Outcome:
    """Write a seed's bag and its map into a folder, with default settings, and judge the map."""
    drive, description = draw_trial(seed)
    bag = write_bag(folder / f"bag{seed}", drive)
    path = folder / f"map{seed}.terrain"
    try:
        report = build_map(Job(bag, Settings()), path, warn=lambda text: None, overwrite=True)
    except NothingFusedError as error:
        return Outcome(seed, description, {"adrift": str(error)})
    stamps, found = stored_trajectory(path)
    true = drive.poses(stamps - START)
    faults = _pose_faults(drive, found, true, report["quality"]["verdict"])
    if "adrift" not in faults or "untrue" in faults:  # A map that is misplaced and says so is not driven by.
        with open_map(path) as terrain:
            faults = _way_faults(drive, _Ways(terrain, drive, found, true)) | faults
    return Outcome(seed, description, faults)


class _Ways:
    """Checks true ways in a map. Each place is taken there by the nearest pose, so that drift does not displace it."""

    def __init__(self, terrain: TerrainMap, drive: SiteDrive, found: Array, true: Array) -> None:
        self._terrain = terrain
        self._world = drive.site.world
        self._track = true[:, 0, 3] + 1j * true[:, 1, 3]
        self._map_from_world = found @ np.linalg.inv(true)

    def check(self, places: NDArray[np.complex128]) -> tuple[str, str]:
        """Return the verdict on the way through these places, and words that say where in the map it lies."""
        points = np.column_stack([places.real, places.imag, self._world.height(places.real, places.imag)])
        nearest = np.abs(places[:, None] - self._track).argmin(axis=1)
        pairs = zip(self._map_from_world[nearest], points, strict=True)
        path = np.array([transform_points(pose, point)[:2] for pose, point in pairs])
        result = self._terrain.check(path=path)
        if obstacles := result["obstacles"]:
            return result["verdict"], f"{len(obstacles)} places, as " + "{detail} at {x},{y}".format(**obstacles[0])
        return result["verdict"], "from {:.1f},{:.1f} to {:.1f},{:.1f}".format(*path[0], *path[-1])

    def into(self, hazard: Hazard) -> tuple[str, str]:
        """Check a short way that ends with the vehicle's middle just past a hazard's near side."""
        return self.check(hazard.origin + hazard.ahead * np.array([-0.8, 0.2]))


def _way_faults(drive: SiteDrive, ways: _Ways) -> dict[str, str]:
    unsafe = []
    for index, hazard in enumerate(drive.site.hazards):
        verdict, where = ways.into(hazard)
        frames = frames_that_hit(drive, index)
        if verdict == "free" and hazard.hole:
            unsafe.append(f"{hazard.kind} {where}")
        elif verdict == "free" and frames >= _SEVERAL:
            unsafe.append(f"{hazard.kind} in {frames} frames, {where}")
    lane, where = ways.check(drive.lane.at(np.arange(_UNSEEN_START, drive.length - 1))[0])
    phantoms = [where for verdict, where in map(ways.into, drive.site.open_ways) if verdict == "blocked"]
    details = {
        "unsafe": "; ".join(unsafe),
        "timid": "" if lane == "free" else f"{lane}, {where}",
        "phantom": "; ".join(phantoms),
    }
    return {fault: detail for fault, detail in details.items() if detail}


def frames_that_hit(drive: SiteDrive, index: int) -> int:
    """Count the frames with a return from a part of a hazard that the vehicle would run into."""
    hazard = drive.site.hazards[index]
    count = 0
    for points, hazards in drive.returns:
        own = points[hazards == index]
        aside, ahead = hazard.to_own_frame(own).T
        height = own[:, 2] - drive.site.world.height(own[:, 0], own[:, 1])
        if np.any((np.abs(aside) < _HALF_WIDTH) & (ahead < 0.6) & (height > _BODY[0]) & (height < _BODY[1])):
            count += 1
    return count


def _pose_faults(drive: SiteDrive, found: Array, true: Array, quality: str) -> dict[str, str]:
    """Exact poses are judged by their largest error, and others by their RMS error after a rigid fit."""
    is_exact = drive.errors == NavigationErrors()
    if is_exact:
        error = float(np.linalg.norm(found[:, :3, 3] - true[:, :3, 3], axis=1).max())
    else:
        error = absolute_trajectory_error(found[:, :3, 3], true[:, :3, 3])
    fused = len(found) / len(drive.frame_times)
    holds = {
        "spoiled": is_exact and error > _SPOILED,
        "adrift": (not is_exact and error > _ADRIFT) or fused < _LEAST_FUSED,
        "untrue": error > _ADRIFT and quality == "good",
        "modest": error < _ACCURATE and fused >= _LEAST_FUSED and quality != "good",
    }
    return {fault: f"{error:.2f} m, {fused:.0%} fused, {quality}" for fault, is_found in holds.items() if is_found}


def _dust_cloud(drive: SiteDrive, time: float) -> Array:
    """Return the centre of a cloud that keeps 5 m ahead of the vehicle, and blows from side to side."""
    place, ahead = drive.lane.spot(drive.lane.speed * time + 5.0)
    place += 1j * ahead * 1.5 * math.sin(time)
    return np.array([place.real, place.imag, float(drive.site.world.height(place.real, place.imag)) + 1.0])


def run_trials(seeds: range, keep: Path | None = None) -> Counter[str]:
    """Run and print these seeds' trials. Return how many had each fault, and how many were "clean"."""
    counts: Counter[str] = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            outcome = run_trial(seed, keep or Path(scratch))
        counts.update(outcome.faults.keys() or ["clean"])
        print(outcome, flush=True)
    return counts


def scored_trials(workspace: Workspace) -> Figures:
    """Count the trials with each fault among the first seeds."""
    counts = run_trials(range(workspace.size(_SCORED_SEEDS, 1)))
    faults: Figures = {fault: Error(counts[fault], 0 if fault in ("unsafe", "untrue") else 1) for fault in FAULTS}
    return faults | {"clean": Score(counts["clean"], 1)}


SECTIONS: dict[str, Section] = {"trials": scored_trials}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the bags and the maps here")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    seeds = range(options.first, (options.last or options.first) + 1)
    counts = run_trials(seeds, options.keep)
    print(f"Of {len(seeds)} trials: " + ", ".join(f"{count} {fault}" for fault, count in counts.most_common()))
    return 0 if counts["clean"] == len(seeds) else 1


if __name__ == "__main__":
    sys.exit(main())
