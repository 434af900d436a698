from types import SimpleNamespace

import pytest

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND
from terrain_recon.pipeline.shot_spacing import ShotSpacing
from terrain_recon.sensors.frames import Shot


@pytest.mark.parametrize(
    ("metres", "radians", "used"),
    [(0, 0, [0, 1, 6]), (0.4, 0, [0, 1, 3, 5]), (0, 0.07, [0, 1, 4]), (1, 0, list(range(7)))],
)
def test_each_camera_is_used_once_the_vehicle_has_moved_or_turned_or_waited(metres, radians, used):
    spacing = ShotSpacing()
    found = []
    for index in range(7):
        shots = tuple(Shot(index * SECOND // 10, SimpleNamespace(topic=topic), object(), None) for topic in "ab")
        pose = Transform.from_euler((index * metres, 0.0, 0.0), yaw=index * radians)
        posed = SimpleNamespace(frame=SimpleNamespace(shots=shots), sensor=pose)
        spacing.thin(posed)
        found += [index] if posed.frame.shots == shots else []
    assert found == used
