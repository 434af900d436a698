"""How true a map of a KITTI drive is. There is no survey, so the references come from the scans themselves."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import cKDTree

from terrain_recon import TerrainMap
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.recordings.playback import play
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs
from terrain_recon.sensors.frames import PosedFrame

INS_HEIGHT = 0.93  # m above the road
LANE = 0.7  # m each side
BESIDE = (2.0, 20.0)  # m from the lane's centre
THING_CELL = 0.4  # m
Array = NDArray[np.float64]


def world_scans(drive: Path, terrain: TerrainMap) -> list[tuple[Array, Array]]:
    """Each scan's points within 30 m, deskewed and placed by the map's trajectory, with the vehicle's position."""
    settings = Settings().updated({"topics.points": "/velodyne_points"})
    with open_recording(drive, print) as recording:
        front = Synchronizer(settings, print)
        front.use_inputs(inputs := select_inputs(recording.topics, settings))

        def placed_frames() -> Iterator[PosedFrame]:
            for raw in play(recording, inputs):
                yield from front.feed(raw)
            yield from front.finish()

        scans = []
        for placed, row in zip(placed_frames(), terrain.trajectory(), strict=True):
            correction = Transform.from_quaternion(row[1:4], row[4:]) @ placed.body.inverse()
            cloud, sweep = placed.frame.content.cloud, placed.sweep
            near = np.hypot(cloud.points[:, 0], cloud.points[:, 1]) < 30
            first, last = min(sweep), max(sweep)
            share = ((cloud.times[near] - first) / (last - first))[:, None]
            start, end = sweep[first].apply(cloud.points[near]), sweep[last].apply(cloud.points[near])
            scans.append((correction.apply(start + share * (end - start)), row[1:4]))
    return scans


def measure(terrain: TerrainMap, scans: list[tuple[Array, Array]]) -> dict[str, float]:
    track = np.array([position for _, position in scans])
    driven = np.r_[0, np.cumsum(np.linalg.norm(np.diff(track[:, :2], axis=0), axis=1))]
    along = np.arange(0, driven[-1], 0.05)
    line = np.column_stack([np.interp(along, driven, track[:, axis]) for axis in range(3)])
    tree = cKDTree(line[:, :2])

    region = terrain.region()
    x, y = np.meshgrid(*region.centers())
    aside, nearest = tree.query(np.stack([x, y], axis=-1), distance_upper_bound=LANE)
    in_lane = np.isfinite(aside)
    over_ins = region.height[in_lane] - (line[nearest[in_lane], 2] - INS_HEIGHT)
    metre = along[nearest[in_lane]].astype(int)
    # The road is the lower quartile of the lane over 5 m, which a trail of ghosts does not lift.
    road = np.array([np.nanpercentile(over_ins[np.abs(metre - m) <= 2], 25) for m in range(metre.max() + 1)])
    return {
        "lane mapped, %": 100 * np.isfinite(over_ins).mean(),
        "lane over 0.25 m, %": 100 * np.mean(over_ins - road[metre] > 0.25),
        **standing_things(terrain, scans, tree),
        "road residual, cm": 100 * np.median([road_residual(terrain, *scan, line, tree) for scan in scans]),
    }


def road_residual(terrain: TerrainMap, points: Array, position: Array, line: Array, tree: cKDTree) -> float:
    points = points[np.linalg.norm(points[:, :2] - position[:2], axis=1) < 15]
    aside, _ = tree.query(points[:, :2], distance_upper_bound=2.0)
    road = points[np.isfinite(aside) & (np.abs(points[:, 2] - position[2] + INS_HEIGHT) < 0.3)]
    gaps = road[:, 2] - terrain.heights_at(road[:, :2])
    return float(np.nanmedian(np.abs(gaps - np.nanmedian(gaps))))


def standing_things(terrain: TerrainMap, scans: list[tuple[Array, Array]], tree: cKDTree) -> dict[str, float]:
    """Of the squares beside the lane with points 0.5 to 1.8 m above the ground in 15 scans, the share in the map.

    That takes in slow walkers.
    """
    region = terrain.region()
    corner, factor = np.array(region.bounds[:2]), round(THING_CELL / terrain.resolution)
    shape = (region.height.shape[0] // factor, region.height.shape[1] // factor)
    seen, ground_sum = np.zeros(shape), np.zeros(shape)
    for points, position in scans:
        points = points[points[:, 2] > position[2] - INS_HEIGHT - 1]
        columns, rows = np.floor((points[:, :2] - corner) / THING_CELL).astype(int).T
        lowest = np.full(shape, np.inf)
        np.minimum.at(lowest, (rows, columns), points[:, 2])
        ground = ndimage.minimum_filter(lowest, 7)
        above = points[:, 2] - ground[rows, columns]
        standing = (above > 0.5) & (above < 1.8) & (ground[rows, columns] < position[2])
        hit = np.zeros(shape, bool)
        hit[rows[standing], columns[standing]] = True
        seen += hit
        ground_sum[hit] += ground[hit]
    rows, columns = np.nonzero(seen >= 15)
    centers = corner + (np.column_stack([columns, rows]) + 0.5) * THING_CELL
    aside, _ = tree.query(centers)
    tops = np.nan_to_num(region.height, nan=-np.inf).reshape(shape[0], factor, shape[1], factor).max(axis=(1, 3))
    beside = (aside > BESIDE[0]) & (aside < BESIDE[1])
    ground = ground_sum / np.maximum(seen, 1)
    return {
        f"standing things kept, {where}, %": 100 * np.mean((heights - ground)[rows, columns][beside] > 0.3)
        for where, heights in (("in that square", tops), ("in it or the next", ndimage.maximum_filter(tops, 3)))
    }
