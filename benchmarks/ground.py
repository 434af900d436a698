"""The layer `ground` against the labels of SemanticKITTI and RELLIS-3D, with Patchwork++ beside it."""

import importlib.util
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import data_option, show
from terrain_recon import MapBuilder, open_map
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.region import heights_at
from terrain_recon.pipeline.offline import Job, build_map

BAND, RANGES = 0.15, (3, 25)  # m from the layer within which a point is ground, and m from the sensor
# The data sets' labels for ground, and those that are left out: unlabelled, and vegetation that takes in grass.
SEMANTIC_KITTI = (9, 10, 11, 12, 17), (0, 15)
RELLIS = (1, 3, 10, 23, 31, 33), (0,)


def by_patchwork(scan: np.ndarray, height: float) -> np.ndarray:
    import pypatchworkpp

    parameters = pypatchworkpp.Parameters()
    parameters.sensor_height = height
    segmenter, found = pypatchworkpp.patchworkpp(parameters), np.zeros(len(scan), bool)
    segmenter.estimateGround(scan.astype(float))
    found[segmenter.getGroundIndices()] = True
    return found


def scores(path: Path, files: list[tuple[Path, Path]], kinds: tuple[tuple[int, ...], ...], height: float) -> dict:
    """`files` are each scan's and its labels'. `height` is the sensor's, which Patchwork++ needs."""
    truth, found = [], {"terrain_recon": [], "Patchwork++": []}
    with open_map(path) as terrain:
        for row, (scan_file, label_file) in zip(terrain.trajectory(), files, strict=True):
            scan, labels = np.fromfile(scan_file, "f4").reshape(-1, 4), np.fromfile(label_file, "u4") & 0xFFFF
            distance = np.hypot(scan[:, 0], scan[:, 1])
            kept = ~np.isin(labels, kinds[1]) & (distance > RANGES[0]) & (distance < RANGES[1])
            points = Transform.from_quaternion(row[1:4], row[4:]).apply(scan[kept, :3])
            truth.append(np.isin(labels[kept], kinds[0]))
            found["terrain_recon"].append(np.abs(points[:, 2] - heights_at(terrain.graph, points, "ground")) < BAND)
            if importlib.util.find_spec("pypatchworkpp"):
                found["Patchwork++"].append(by_patchwork(scan, height)[kept])
    figures, is_ground = {}, np.concatenate(truth)
    for name, taken in ((name, np.concatenate(parts)) for name, parts in found.items() if parts):
        precision, recall = 100 * is_ground[taken].mean(), 100 * taken[is_ground].mean()
        figures |= {f"{name}: precision, %": precision, f"{name}: recall, %": recall}
        figures[f"{name}: F1, %"] = 2 / (1 / precision + 1 / recall)
    return figures


def main(data: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as name:
        output = Path(name) / "map.terrain"
        for packed in data.glob("sequences/semantickitti_*.tar.xz") if data else ():
            with tarfile.open(packed) as archive:
                archive.extractall(name, filter="data")
            folder = Path(name) / packed.name.removesuffix(".tar.xz")
            settings = Settings().updated({"pose.trajectory": str(next(folder.glob("poses*.txt")))})
            build_map(Job(folder, settings), output, print, overwrite=True)
            files = list(zip(sorted(folder.glob("velodyne/*.bin")), sorted(folder.glob("labels/*.label")), strict=True))
            show("Ground on SemanticKITTI", scores(output, files, SEMANTIC_KITTI, 1.73))
        for scan in data.glob("scans/rellis3d/*.bin") if data else ():
            with MapBuilder(output, overwrite=True) as builder:
                builder.add_pose(1.0, (0, 0, 0))
                builder.add_points(1.0, np.fromfile(scan, "f4").reshape(-1, 4))
            show("Ground on RELLIS-3D", scores(output, [(scan, scan.with_suffix(".label"))], RELLIS, 1.2))


if __name__ == "__main__":
    main(data_option(__doc__))
