"""A subscriber's markers after the 2 km loop of `benchmarks.loops`: how soon they follow the closure, and how well."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from ros_rig import Rig, Screen, Shown, wait_for
from scipy.spatial import KDTree

from benchmarks.common import show
from benchmarks.live import cpu_seconds
from benchmarks.town import METRES_A_FRAME, ON_THE_WALL, OVERLAP, SPEED, distances_from_walls, town_drive
from terrain_recon import open_map
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.region import heights_at, read_structure
from terrain_recon.map.terrain_map import TerrainMap
from terrain_recon.messages.types import SECOND
from terrain_recon.simulation.drive import Drive

_LIVE_FROM = 150.0  # m before the loop's end; up to there the drive is played faster
_NEAR = 30.0  # m from where the passes meet
_SETTLING = 30.0  # s
_SINGLE = 0.4  # m from a true face, which allows for the coarse squares
_IN_PLACE = 0.95  # of the vertices

Points = NDArray[np.float64]
Markers = dict[tuple[str, int], Shown]


class Film(Screen):
    def __init__(self) -> None:
        super().__init__()
        self.frames: list[tuple[float, Markers]] = []

    def receive(self, data: bytes) -> None:
        super().receive(data)
        self.frames.append((time.monotonic(), self.markers))


def vertices(markers: Markers, namespace: str, every: int = 1) -> Points:
    parts = [shown.position + shown.points[::every] for (name, _), shown in markers.items() if name == namespace]
    return np.concatenate([np.empty((0, 3)), *parts])


def judge(drive: Drive, terrain: TerrainMap, film: Film, closed: float) -> dict[str, float]:
    """Where the passes meet, walls are held against the truth. All else is held against the saved map."""
    rows = terrain.trajectory()
    west, south, east, north = (round(side / terrain.resolution) for side in terrain.bounds)
    structure = read_structure(terrain.graph, west, south, east - west, north - south)
    voxels = KDTree(structure.points + np.array([*structure.origin, 0]))
    middle = round(OVERLAP / 2 / METRES_A_FRAME)
    meeting = Transform.from_quaternion(rows[middle, 1:4], rows[middle, 4:])

    def near(points: Points) -> Points:
        return points[np.linalg.norm(points - meeting.translation, axis=1) < _NEAR]

    truth = drive.pose(drive.stamps[middle]) @ meeting.inverse()

    def off(markers: Markers) -> Points:
        return distances_from_walls(drive, truth.apply(np.unique(near(vertices(markers, "structure")), axis=0)))

    def delay(share_in_place: list[float]) -> float:
        """Until the markers are in place for good."""
        times = [at for at, _ in film.frames if at > closed] + [np.inf]
        return times[max((n + 1 for n, share in enumerate(share_in_place) if share < _IN_PLACE), default=0)] - closed

    later = [markers for at, markers in film.frames if at > closed]
    nearby = [np.mean(off(markers) < _SINGLE) for markers in later]
    # Far squares are coarse, and a vertex of theirs may lie a metre from the nearest voxel.
    whole = [np.mean(voxels.query(vertices(markers, "structure", 31))[0] < 1.5) for markers in later]
    walls, ground = off(film.markers), np.unique(near(vertices(film.markers, "terrain")), axis=0)
    steps = np.abs(ground[:, 2] - heights_at(terrain.graph, ground, "ground"))
    return {
        "s until the walls where the passes meet are single": delay(nearby),
        "s until all markers are in place": delay(whole),
        "ground from the saved map's, median cm": 100 * float(np.nanmedian(steps)),
        "walls from their true faces, median cm": 100 * float(np.median(walls)),
        "walls from their true faces, p99 cm": 100 * float(np.percentile(walls, 99)),
        "vertices near walls that lie off any face, %": 100 * float(np.mean(walls > ON_THE_WALL)),
    }


def main(loop: float = 2000.0, speed_up: float = 4.0) -> None:
    drive = town_drive(loop, loop + OVERLAP)
    messages = list(drive)
    first_live = sum(raw.received < drive.stamps[0] + (loop - _LIVE_FROM) / SPEED * SECOND for raw in messages)
    with tempfile.TemporaryDirectory() as scratch, Rig() as rig:
        path, film, vehicle = Path(scratch) / "town.terrain", Film(), Film()
        mapper = rig.start("terrain_mapper", {"node.output": path, "node.max_delay": 600}).wait_for_log("Ready")
        rig.watch(screen=film)
        rig.advertise(messages, qos=1000)
        rig.wait_for_subscribers()
        rig.play(messages[:first_live], speed_up)
        wait_for(lambda: rig.figure("delay_s") < 0.1, 600)
        time.sleep(_SETTLING)  # so that the mesh is as complete as after a drive at its own pace
        rig.watch("/terrain/vehicle", vehicle)
        del film.frames[:]
        cpu, began = cpu_seconds(mapper), time.monotonic()
        rig.play(messages[first_live:])
        share = (cpu_seconds(mapper) - cpu) / (time.monotonic() - began)
        time.sleep(_SETTLING)
        figures = {"frames lost": len(drive.stamps) - rig.figure("frames.fused"), "loops": rig.figure("loops")}
        mapper.stop()
        # The closure makes the vehicle jump.
        places = np.array([markers["vehicle", 0].position for _, markers in vehicle.frames])
        closed = vehicle.frames[np.linalg.norm(np.diff(places, axis=0), axis=1).argmax() + 1][0]
        with open_map(path) as terrain:
            figures |= {"% of a core around the closure": 100 * share} | judge(drive, terrain, film, closed)
    show(f"The markers after a loop of {loop / 1000:g} km", figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loop", type=float, default=2000.0, help="metres around")
    main(parser.parse_args().loop)
