"""Fixtures for tests with real nodes, which skip where ROS is absent."""

import importlib.util

import pytest

from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, NavigationErrors, Scenario

collect_ignore_glob = [] if importlib.util.find_spec("rclpy") else ["test_*.py"]


@pytest.fixture
def rig():
    from ros_rig import Rig

    with Rig() as rig:
        yield rig


@pytest.fixture(scope="session")
def write_bag(tmp_path_factory):
    def write(messages):
        path = tmp_path_factory.mktemp("bag") / "a drive é"
        with BagWriter(path) as writer:
            for raw in messages:
                writer.write(raw)
        return path

    return write


@pytest.fixture(scope="session")
def height_drive():
    """60 frames with a compass bias and some faults."""
    errors = NavigationErrors(bias=6.0)
    return list(Drive(Scenario(legs=(Leg(6, 6),), size=120, sight=6, faults=0.1, errors=errors)))


@pytest.fixture(scope="session")
def lidar_drive():
    """30 scans, with a camera and mounts on /tf_static."""
    return list(Drive(Scenario("street", "lidar", (Leg(3, 5),), points=8000, camera=True)))
