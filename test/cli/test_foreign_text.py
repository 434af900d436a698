"""Names from a recording stay text, in the terminal and in the files that are written."""

import numpy as np
from made_messages import START, UNTURNED, ground_points, write_ros2

from terrain_recon.config.parameter_file import load_settings
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Cloud, PoseReading


def test_a_frames_newline_and_escapes_are_spelled_out(cli, tmp_path):
    frame = "lidar\n    resolution: 9 # \x1b[2J\u2028\x9b"
    pose = encode("/odom", PoseReading(START, "odom", "base_link", np.zeros(3), UNTURNED))
    write_ros2(tmp_path / "bag\x1b[2J", [pose, encode("/points\x1b[2J", Cloud(START, frame, ground_points()))])
    result = cli("info", tmp_path / "bag\x1b[2J", "--write-config", file := tmp_path / "a.yaml")
    assert (result.stdout + result.stderr + file.read_text()).replace("\n", "").isprintable()
    assert load_settings(file).resolution == 0.1
    file.write_text(file.read_text().replace('# "mounts', '"mounts'))
    (name,) = load_settings(file).mounts
    assert name == r"lidar\n    resolution: 9 # \x1b[2J\u2028\x9b"
    assert name in result.stdout
