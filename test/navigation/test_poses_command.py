"""`terrain-recon poses`"""

import numpy as np
import pytest
from made_poses import apart

from terrain_recon.messages.encode import encode
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.recordings.tum import read_tum
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import NavigationErrors, Scenario, manoeuvres

DRIVE = Scenario(sensor="none", legs=manoeuvres(30, 5), errors=NavigationErrors(bias=9, wander=3, rate=10))


def headings(poses):
    return np.degrees([stamped.pose.yaw for stamped in poses])


def record(path, kind):
    with BagWriter(path) as bag:
        for reading in Drive(DRIVE).readings():
            bag.write(encode("/pose", reading, kind))
    return path


@pytest.mark.parametrize(
    "kind", ["nav_msgs/msg/Odometry", "geometry_msgs/msg/PoseStamped", "geometry_msgs/msg/PoseWithCovarianceStamped"]
)
def test_each_pose_is_written_with_its_heading_corrected(cli, tmp_path, kind):
    result = cli("poses", record(tmp_path / "bag", kind), "-o", tmp_path / "out.tum")
    poses, truth = read_tum(tmp_path / "out.tum"), Drive(DRIVE).true_poses()
    assert [pose.stamp for pose in poses] == [pose.stamp for pose in truth]
    assert np.percentile(apart(headings(poses), headings(truth)), 95) < 0.5
    assert "taken out" in result.stdout and not result.stderr


def test_a_part_is_plotted_and_only_a_trajectory_is_replaced(cli, tmp_path):
    bag, notes = record(tmp_path / "bag", None), tmp_path / "notes.txt"
    cli("poses", bag, "-o", tmp_path / "out.tum")
    cli("poses", bag, "-o", tmp_path / "out.tum", "--start", 5, "--end", 15, "--plot", tmp_path / "plot.png")
    assert len(read_tum(tmp_path / "out.tum")) == 100
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    notes.write_text("keep me")
    assert "--overwrite" in cli("poses", bag, "-o", notes, ok=False).stderr
    assert notes.read_text() == "keep me"


def test_the_husky_gives_its_wheel_poses_and_says_what_its_imu_lacks(cli, shared_data, tmp_path):
    bag = shared_data / "nav" / "husky" / "test1.bag"
    assert "mounts.imu_link" in cli("poses", bag, "-o", tmp_path / "a.tum", "--set", "topics.pose=/fix").stderr
    assert not cli("poses", bag, "-o", tmp_path / "b.tum").stderr
    assert (len(read_tum(tmp_path / "a.tum")), len(read_tum(tmp_path / "b.tum"))) == (989, 3952)
