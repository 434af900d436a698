"""Whole runs in which good poses must be kept, and in which the report must own up to what is not known."""

import numpy as np
import pytest
from scenes import MAST, beams, box, scan
from tracking import YARD

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Cloud

ALONE = Inputs(PoseInput("none"), clouds=("/points",))
STREET = [box((x, x + 3), (y, y + 2), (0, 3)) for x in range(-10, 70, 7) for y in (-9 + x % 3, 6 - x % 2)]


@pytest.mark.parametrize(("crab", "bias"), [(0.2, 0.0), (0.0, 0.2)], ids=["carried at an angle", "biased compass"])
def test_a_heading_bias_counts_only_if_the_scans_confirm_it(rig, crab, bias):
    vehicle = rig(settings={"heading.correction": "auto", "resolution": 0.4})
    vehicle.directions = beams(240, 20, elevations=(-0.5, 0.2))
    for step in range(70):
        vehicle.look(0.6 * step, yaw=crab, boxes=STREET, error=Transform.from_euler((0, 0, 0), yaw=bias))
    vehicle.finish()
    report = vehicle.pipeline.report()
    assert report["heading_bias_deg"] == pytest.approx(np.degrees(bias), abs=0.3)
    assert vehicle.pipeline.trajectory[-1].pose.yaw == pytest.approx(crab, abs=0.005)
    assert report["quality"]["verdict"] == "good"


def test_a_lift_that_hides_the_climb_is_reported_and_the_poses_are_followed(rig):
    cabin = [box((-1.1, -1), (-1, 1), (0, 2.4)), box((1, 1.1), (-1, 1), (0, 2.4)), box((-1, 1), (-1, 1), (2.3, 2.4))]
    cabin += [box((-1, 1), (y, y + 0.1), (0, 2.4)) for y in (-1.1, 1)]
    vehicle = rig()
    vehicle.directions = beams(180, 40, elevations=(-1.2, 1.2))
    for step in range(30):
        vehicle.look(boxes=cabin, error=Transform.from_euler((0, 0, 0.08 * max(step - 5, 0))))
    vehicle.finish()
    report = vehicle.pipeline.report()
    assert vehicle.pipeline.trajectory[-1].pose.translation[2] == pytest.approx(24 * 0.08, abs=0.05)
    assert (report["causes"], report["quality"]["verdict"]) == (["poses_conflict"], "poor")


def test_a_drive_with_no_poses_is_resumed_a_day_later_from_elsewhere(rig, tmp_path):
    for day, (start, end) in enumerate([((0, 0), (24, 0)), ((20, 1), (-4, 1))]):
        vehicle = rig(ALONE, {"resolution": 0.25}, output=tmp_path / "site.terrain", resume=bool(day))
        vehicle.directions = beams(300, 24, elevations=(-0.5, 0.2))
        for step, place in enumerate(np.linspace(start, end, 50)):
            sensor = Transform.from_euler((*place, MAST), yaw=np.pi * day)
            stamp = vehicle.stamp + day * 86_400 * SECOND + step * SECOND // 10
            vehicle.feed(
                "/points", Cloud(stamp, "lidar", scan(sensor, vehicle.directions, YARD, random=vehicle.random))
            )
        assert vehicle.finish()["fused"] == 50
        last = vehicle.pipeline.trajectory[-1].pose
        vehicle.pipeline.close()
        assert last.translation[:2] == pytest.approx(end, abs=0.15)
