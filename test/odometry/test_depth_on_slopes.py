"""A depth camera on wheels that tell no altitude."""

import numpy as np

from benchmarks.proving_ground.drive import SiteDrive
from benchmarks.proving_ground.sensors import Camera, Weather
from benchmarks.proving_ground.site import Lane, Site, sloping_ground
from benchmarks.trajectories import stored_trajectory
from benchmarks.workspace import write_bag
from terrain_recon.config.settings import Settings
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.simulation.route import SimulatedRoute
from terrain_recon.simulation.scenario import Leg, NavigationErrors


def test_the_ground_gives_the_climb_up_a_bare_slope(tmp_path):
    random = np.random.default_rng(0)
    world = sloping_ground(12.0, random)
    steepest = np.angle(
        (world.height(10, 0) - world.height(-10, 0)) + 1j * (world.height(0, 10) - world.height(0, -10))
    )
    lane = Lane(SimulatedRoute([Leg(10.0, 1.5)], winding=0.0, seed=0, heading=steepest))
    camera = Camera(is_stereo=False, width=106, height=60)
    wheels = NavigationErrors(altitude=False)
    drive = SiteDrive(Site(world, []), lane, 9.0, camera, camera.mount(random), Weather(), wheels, False, 0.0, 0)
    build_map(Job(write_bag(tmp_path / "bag", drive), Settings()), tmp_path / "map.terrain", print)
    found = stored_trajectory(tmp_path / "map.terrain")[1][:, 2, 3]
    true = drive.poses(drive.frame_times)[:, 2, 3]
    assert true[-1] - true[0] > 0.7
    assert abs((found[-1] - found[0]) - (true[-1] - true[0])) < 0.1
