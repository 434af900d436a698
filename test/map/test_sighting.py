"""Which of two drives is the later, and whether users are told where the stamps cannot say."""

import pytest
from scenes import MAST, beams, box, scan

from terrain_recon import MapBuilder, open_map
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.sighting import UNORDERED_DRIVES, has_unordered_drives, last_sightings
from terrain_recon.mapping.merge import merge_maps
from terrain_recon.messages.types import SECOND

MONDAY = 1_700_000_000
FRIDAY = MONDAY + 4 * 86_400
SHEDS = [box((x, x + 2), (y, y + 1.5), (0, 2.5)) for x, y in ((-4, 6), (2, -7), (9, 7), (13, -6))]
ROCK = box((3, 4), (2, 3), (0, 0.6))


@pytest.mark.parametrize(
    ("starts", "is_unordered"),
    [
        ((MONDAY, FRIDAY), False),
        ((FRIDAY, MONDAY), False),
        ((0, 100), False),
        ((100, 0), True),
        ((0, 0), True),
        ((MONDAY, MONDAY + 5), True),
    ],
)
def test_drives_are_unordered_if_they_overlap_or_their_clock_was_set_back(starts, is_unordered):
    poses = [((start + second) * SECOND, keyframe) for keyframe, start in enumerate(starts) for second in range(20)]
    assert has_unordered_drives(last_sightings(poses).values()) == is_unordered


def record(path, start, boxes, **options):
    settings = {"mounts.lidar": [0, 0, MAST, 0, 0, 0], "laser.max_range": 15}
    with MapBuilder(path, settings, **options) as builder:
        for step in range(36):
            position = (0.4 * step - 4, 0, 0)
            sensor = Transform.from_euler(position) @ Transform.from_euler((0, 0, MAST))
            builder.add_pose(start + step / 10, position)
            builder.add_points(start + step / 10, scan(sensor, beams(360, 32), SHEDS + boxes), frame="lidar")
    return path


@pytest.mark.parametrize("how", ["merge", "resume"])
@pytest.mark.parametrize(
    ("rock_seen", "verdict"), [(FRIDAY, "blocked"), (MONDAY - 86_400, "free"), (MONDAY, "blocked")]
)
def test_the_latest_stamp_wins_whichever_drive_is_given_last(tmp_path, caplog, how, rock_seen, verdict):
    warnings = []
    result = record(tmp_path / "rock.terrain", rock_seen, [ROCK])
    if how == "resume":
        record(result, MONDAY, [], resume=True)
    else:
        maps = [result, record(tmp_path / "bare.terrain", MONDAY, [])]
        merge_maps(maps, result := tmp_path / "both.terrain", warnings.append)
    with open_map(result) as terrain:
        assert len(terrain.trajectory()) == 72
        assert terrain.check(path=[(1, 2.5), (6, 2.5)])["verdict"] == verdict
    assert (warnings + caplog.messages).count(UNORDERED_DRIVES) == (rock_seen == MONDAY)
