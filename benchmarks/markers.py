"""Measures how soon and how well a subscriber's markers follow the closure of a 2 km loop."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from ros_rig import Rig, Screen, Shown, wait_for
from scipy.spatial import KDTree

from benchmarks.common import show
from benchmarks.live import processor_seconds
from benchmarks.town import METRES_A_FRAME, ON_THE_WALL, OVERLAP, SPEED, distances_from_walls, town_drive
from benchmarks.trajectories import Array
from terrain_recon import TerrainMap, open_map
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.region import read_structure
from terrain_recon.messages.types import SECOND
from terrain_recon.simulation.drive import Drive

_SPEED_UP = 4.0  # of the drive until it nears the loop's end
_NEAR = 30.0  # m from where the passes meet
_SINGLE = 0.4  # m from a true face, which allows for the coarse mesh
_IN_PLACE = 0.95  # of the vertices

Markers = dict[tuple[str, int], Shown]


class HistoryScreen(Screen):
    """A subscriber that keeps what it showed after each message, with the time."""

    def __init__(self) -> None:
        super().__init__()
        self.history: list[tuple[float, Markers]] = []

    def receive(self, data: bytes) -> None:
        super().receive(data)
        self.history.append((time.monotonic(), self.markers))


def vertices(markers: Markers, namespace: str, every: int = 1) -> Array:
    """Return the vertices of the markers in one namespace, in the map's frame."""
    parts = [shown.position + shown.points[::every] for (name, _), shown in markers.items() if name == namespace]
    return np.concatenate([np.empty((0, 3)), *parts])


def judge(drive: Drive, overlap: float, terrain: TerrainMap, screen: HistoryScreen, closed: float) -> dict[str, float]:
    """Compare the walls where the passes meet with the truth, and all other markers with the saved map."""
    west, south, east, north = (round(side / terrain.resolution) for side in terrain.bounds)
    structure = read_structure(terrain.graph, west, south, east - west, north - south)
    voxels = KDTree(structure.points + np.array([*structure.origin, 0]))
    middle = round(overlap / 2 / METRES_A_FRAME)
    row = terrain.trajectory()[middle]
    meeting = Transform.from_quaternion(row[1:4], row[4:])
    true_from_map = drive.pose(drive.stamps[middle]) @ meeting.inverse()

    def near_meeting(markers: Markers, namespace: str) -> Array:
        points = vertices(markers, namespace)
        return np.unique(points[np.linalg.norm(points - meeting.translation, axis=1) < _NEAR], axis=0)

    def wall_errors(markers: Markers) -> Array:
        return distances_from_walls(drive, true_from_map.apply(near_meeting(markers, "structure")))

    later = [(at, markers) for at, markers in screen.history if at > closed]

    def delay(shares_in_place: list[float]) -> float:
        """Return the time from the closure until the markers are in place for good."""
        times = [*(at for at, _ in later), np.inf]
        settled = max((index + 1 for index, share in enumerate(shares_in_place) if share < _IN_PLACE), default=0)
        return times[settled] - closed

    single = [float(np.mean(wall_errors(markers) < _SINGLE)) for _, markers in later]
    # The far mesh is coarse, so a vertex of it may lie a metre from the nearest voxel.
    on_map = [float(np.mean(voxels.query(vertices(markers, "structure", 31))[0] < 1.5)) for _, markers in later]
    walls = wall_errors(screen.markers)
    ground = near_meeting(screen.markers, "terrain")
    ground_errors = np.abs(ground[:, 2] - terrain.heights_at(ground[:, :2], "ground"))
    return {
        "s until the walls where the passes meet are single": delay(single),
        "s until all markers are in place": delay(on_map),
        "ground from the saved map's, median cm": 100 * float(np.nanmedian(ground_errors)),
        "walls from their true faces, median cm": 100 * float(np.median(walls)),
        "walls from their true faces, p99 cm": 100 * float(np.percentile(walls, 99)),
        "vertices near walls that lie off any face, %": 100 * float(np.mean(walls > ON_THE_WALL)),
    }


def main(loop: float = 2000.0, live_from: float = 150.0, overlap: float = OVERLAP, settling: float = 30.0) -> None:
    """Play the drive fast until `live_from` metres before the loop's end, and from there at its own pace."""
    drive = town_drive(loop, loop + overlap)
    messages = list(drive)
    live_stamp = drive.stamps[0] + (loop - live_from) / SPEED * SECOND
    screen = HistoryScreen()
    vehicle = HistoryScreen()
    with tempfile.TemporaryDirectory() as scratch, Rig() as rig:
        path = Path(scratch) / "town.terrain"
        mapper = rig.start("terrain_mapper", {"node.output": path, "node.max_delay": 600}).wait_for_log("Ready")
        rig.watch(screen=screen)
        rig.advertise(messages, qos=1000)
        rig.wait_for_subscribers()
        rig.play([raw for raw in messages if raw.received < live_stamp], _SPEED_UP)
        wait_for(lambda: rig.figure("delay_s") < 0.1, 600)
        time.sleep(settling)  # The mesh becomes as complete as after a drive at its own pace.

        rig.watch("/terrain/vehicle", vehicle)
        screen.history.clear()
        used_before = processor_seconds(mapper)
        began = time.monotonic()
        rig.play([raw for raw in messages if raw.received >= live_stamp])
        share = (processor_seconds(mapper) - used_before) / (time.monotonic() - began)
        time.sleep(settling)
        wait_for(lambda: len(vehicle.history) > 1 and len(vertices(screen.markers, "structure")))
        figures = {
            "frames lost": len(drive.stamps) - rig.figure("frames.fused"),
            "loops": rig.figure("loops"),
            "% of a core around the closure": 100 * share,
        }
        mapper.stop()

        # The closure is taken to be the vehicle's largest jump.
        places = np.array([markers["vehicle", 0].position for _, markers in vehicle.history])
        closed = vehicle.history[np.linalg.norm(np.diff(places, axis=0), axis=1).argmax() + 1][0]
        with open_map(path) as terrain:
            figures |= judge(drive, overlap, terrain, screen, closed)
    show(f"The markers after a loop of {loop / 1000:g} km", figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loop", type=float, default=2000.0, help="metres around")
    main(parser.parse_args().loop)
