"""Measures how much of a simulated street's wire fences and thin posts its map keeps."""

import sys
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from benchmarks.figures import Figures, Score
from benchmarks.kitti import MATCH, mesh_samples, voxel_keys
from benchmarks.proving_ground.drive import SiteDrive
from benchmarks.proving_ground.hazards import Hazard, make_hazard
from benchmarks.proving_ground.sensors import Lidar, Weather, spinning
from benchmarks.proving_ground.site import Lane, Site, scenery, sloping_ground
from benchmarks.scoring import Section, run_sections
from benchmarks.trajectories import Array
from benchmarks.workspace import Workspace, write_bag
from terrain_recon import open_map
from terrain_recon.map.cells import cell_span
from terrain_recon.map.region import read_structure
from terrain_recon.simulation.route import SimulatedRoute
from terrain_recon.simulation.scenario import Leg, NavigationErrors

_SPEED = 6.0  # m/s
_PANEL = 3.0  # m of fence between two posts
_HEIGHTS = (0.3, 2.0)  # m over the ground
_SOLID = 5  # returns in a voxel of 0.1 m
_LIDAR = Lidar(partial(spinning, 64, -25, 2, 1800))  # It is like KITTI's.


def fenced_street(workspace: Workspace) -> Figures:
    """Drive 36 m between two wire fences, past a post on each side every 3 m, and find their returns in the map."""
    length = workspace.size(36.0, 6.0)
    random = np.random.default_rng(0)
    lane = Lane(SimulatedRoute([Leg(10.0, _SPEED)], winding=0.3, seed=0))
    world = sloping_ground(2.0, random)
    site = Site(world, [], *scenery(world, lane, 20, random))
    site.hazards = [thing for along in np.arange(3, length - 2, _PANEL) for thing in _row(site, lane, along, random)]
    mount = np.eye(4)
    mount[2, 3] = 1.73
    errors = NavigationErrors(position_noise=0.005, heading_noise=0.03)
    drive = SiteDrive(site, lane, length, _LIDAR, mount, Weather(), errors, has_imu=False, sway=0.005, seed=0)
    built = workspace.build(write_bag(workspace.folder / "bag", drive))

    def is_judged(points: Array) -> np.ndarray:
        heights = points[:, 2] - world.height(points[:, 0], points[:, 1])
        return (heights > _HEIGHTS[0]) & (heights < _HEIGHTS[1])

    returns = np.concatenate([points for points, _ in drive.returns])
    _, first, counts = np.unique(voxel_keys(returns), return_index=True, return_counts=True)
    solid = returns[first[counts >= _SOLID]]
    solid = solid[is_judged(solid)]
    with open_map(built.path) as terrain:
        structure = read_structure(terrain.graph, *cell_span(terrain.bounds, terrain.resolution))
    voxels = structure.points + np.append(structure.origin, 0)
    middle = lane.at(np.arange(length))[0]
    near_lane = KDTree(np.column_stack([middle.real, middle.imag]))
    mesh = mesh_samples(built.path, lambda points: near_lane.query(points[:, :2])[0] < 8)[0]
    return {
        f"{name}: recall at 15 cm": Score(float(np.mean(KDTree(found).query(solid)[0] < MATCH)), 0.01)
        for name, found in (("voxels", voxels), ("mesh", mesh))
    }


def _row(site: Site, lane: Lane, along: float, random: Generator) -> list[Hazard]:
    """Return a post and a panel of fence on each side of the lane."""
    place, ahead = lane.spot(along)
    return [
        make_hazard(kind, site.world, place + outwards * aside, outwards, random)
        for outwards in (1j * ahead, -1j * ahead)
        for kind, aside in (("post", 3.5), ("fence", 5.5))
    ]


SECTIONS: dict[str, Section] = {"scenes/fences": fenced_street}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
