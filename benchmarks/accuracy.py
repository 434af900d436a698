"""Every accuracy figure of the docs: simulated drives against their truth, and real data where it is at hand."""

import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree
from simulated_accuracy import elevation_model, hills_with_faults, map_messages, street

from benchmarks import kitti_accuracy
from benchmarks.common import data_option, kitti_drive, show
from terrain_recon import TerrainMap, open_map
from terrain_recon.config.settings import Settings
from terrain_recon.map.region import Region, read_region
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs
from terrain_recon.pipeline.height_mapper import HeightMapper
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.recordings.playback import play
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs

RANGES = (5, 10, 15, 20)  # m


def through_height_maps(drive: Path, topics: dict[str, str]) -> tuple[Pipeline, Region]:
    settings = Settings().updated(topics)
    with open_recording(drive, print) as recording:
        inputs = select_inputs(recording.topics, settings)
        robot, link = HeightMapper(settings, inputs, lambda text: None), []
        for raw in play(recording, inputs):
            link += [raw] if raw.topic in inputs.navigation_topics else []
            link += [encode(*half) for pair in robot.feed(raw) for half in zip(("/h", "/c"), pair, strict=True)]
        link += [encode(*half) for pair in robot.finish() for half in zip(("/h", "/c"), pair, strict=True)]
    return map_messages(link, Inputs(inputs.pose, inputs.transforms, height_map="/h", color_map="/c"))


def against_laser(pipeline: Pipeline, region: Region, laser: TerrainMap) -> dict[str, float]:
    """The two maps' ground, less their common offset, by each cell's distance from the vehicle's track."""
    region = read_region(pipeline.graph, region.ix, region.iy, *region.height.shape[::-1], layer="ground")
    xy = np.stack([axis[region.measured] for axis in np.meshgrid(*region.centers())], axis=-1)
    gaps = region.height[region.measured] - laser.heights_at(xy, "ground")
    distance, _ = cKDTree([at.pose.translation[:2] for at in pipeline.trajectory]).query(xy)
    frames, offset = pipeline.report()["frames"], np.nanmedian(gaps)
    gaps = np.abs(gaps - offset)
    figures = {
        "frames fused": frames["fused"],
        "frames received": frames["received"],
        "common offset, cm": 100 * offset,
    }
    for near, far in (*pairwise((0, *RANGES)), (0, 10)):
        band = gaps[(distance >= near) & (distance < far)]
        figures[f"{near} to {far} m: median, cm"] = 100 * np.nanmedian(band)
        figures[f"{near} to {far} m: p90, cm"] = 100 * np.nanpercentile(band, 90)
    return figures


def kitti(drive: Path, folder: Path) -> None:
    build_map(Job(drive, Settings()), folder / "kitti.terrain", print)
    with open_recording(drive, print) as recording:
        left, right = sorted(topic.name for topic in recording.topics if topic.encoding)
        stereo = {"topics.left": left, "topics.right": right}
        inputs = select_inputs(recording.topics, Settings().updated(stereo))
        stereo_map = map_messages(play(recording, inputs), inputs, stereo)
    with open_map(folder / "kitti.terrain") as laser:
        show("KITTI, laser", kitti_accuracy.measure(laser, kitti_accuracy.world_scans(drive, laser)))
        show("KITTI, stereo against the laser's map", against_laser(*stereo_map, laser))
        show("KITTI, stereo through height maps", against_laser(*through_height_maps(drive, stereo), laser))
        show("KITTI, laser through height maps", against_laser(*through_height_maps(drive, {}), laser))


def main(data: Path | None = None) -> None:
    show("Hills: height maps with a bias and faults", hills_with_faults())
    show("The same with data in the images' corners too", hills_with_faults(sight=99))
    show("Street: lidar", street())
    for model in sorted(data.glob("dem/*/*.tif")) if data else ():
        for sensor in ("lidar", "height_map"):
            show(f"{model.parent.name}: {sensor}", elevation_model(model, sensor))
    with tempfile.TemporaryDirectory() as folder, kitti_drive(data) as drive:
        if drive:
            kitti(drive, Path(folder))


if __name__ == "__main__":
    main(data_option(__doc__))
