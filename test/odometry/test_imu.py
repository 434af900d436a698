"""An IMU that is tightly coupled, and one whose units, axes or clock are wrong."""

import dataclasses

import numpy as np
import pytest
from scenes import box
from tracking import CORRIDOR, Tracked, imu_on, weave

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.imu_window import ImuWindow
from terrain_recon.messages.inputs import PoseInput
from terrain_recon.messages.types import SECOND
from terrain_recon.odometry.imu_check import ImuCheck, MeasuredTurn

IMU_ALONE = PoseInput("none", None, "/imu")


def swaying(time):
    return weave(time, 2) @ Transform.from_euler((0, 0, 0), 0.04 * np.sin(5 * time), 0.03 * np.sin(4 * time + 1), 0)


def altered(read, **changes):
    def reading(time):
        true = read(time)
        return dataclasses.replace(true, **{name: change(getattr(true, name)) for name, change in changes.items()})

    return reading


def drive(imu, frames=32, **more):
    return Tracked(IMU_ALONE).drive(range(frames), swaying, imu=imu, rolling=True, **more).finish()


def test_the_gyro_s_bias_is_learnt():
    bias = np.array([0.01, -0.008, 0.012])
    run = drive(altered(imu_on(swaying, oriented=False), angular_velocity=lambda rate: rate + bias), 40)
    assert run.tracker.state()["track"]["state"]["biases"][:3] == pytest.approx(bias, abs=0.003)
    assert run.errors(swaying, from_first=True)[0] < 0.03
    assert (run.quality["verdict"], run.tracker.problems) == ("good", {})


def test_a_gyro_is_not_blamed_for_a_turn_that_began_before_its_first_reading():
    times = np.linspace(-0.05, 0.5, 12)
    window = ImuWindow(stamp=SECOND, times=times, rates=np.zeros((12, 3)), forces=None, position=np.zeros(3), up=None)
    turn = MeasuredTurn(SECOND - SECOND // 10, SECOND, np.zeros(3), 1e-6)
    check = ImuCheck().updated(window, turn)
    assert (check.steps, check.waiting, check.fault) == (0, (), "")


def test_a_jolt_at_the_start_is_not_taken_for_a_wrong_mount():
    read = imu_on(swaying, oriented=False)
    jolted = altered(read, acceleration=lambda force: np.array([0.0, 0.0, -12.0]))
    run = drive(lambda time: jolted(time) if time < 0.06 else read(time))
    assert run.tracker.problems == {}


def test_a_gyro_in_degrees_is_repaired_with_a_warning():
    run = drive(altered(imu_on(swaying, oriented=False), angular_velocity=np.degrees))
    assert run.errors(swaying, from_first=True)[0] < 0.03
    assert run.tracker.problems == {}
    assert any("degrees a second" in warning for warning in run.warnings)


@pytest.mark.parametrize("late", [0.06, -0.08])
def test_an_imu_on_another_clock_is_repaired_with_a_warning(late):
    run = drive(imu_on(lambda time: swaying(time - late), oriented=False))
    assert run.tracker.imu_clock_offset == pytest.approx(late, abs=0.015)
    assert run.errors(swaying, from_first=True)[0] < 0.05
    assert any("stamps are" in warning for warning in run.warnings)


@pytest.mark.parametrize("mount", [{"roll": np.pi}, {"yaw": np.pi / 2}], ids=["upside down", "turned"])
def test_an_imu_with_other_axes_is_named_and_not_used(mount):
    run = drive(imu_on(lambda time: swaying(time) @ Transform.from_euler((0, 0, 0), **mount), oriented=False))
    assert list(run.tracker.problems) == ["imu"]
    assert run.errors(swaying, from_first=True)[0] < 0.1
    assert run.poses[20].rotation[2, 2] > 0.99


def test_the_accelerometers_carry_a_change_of_speed_that_the_walls_do_not_show():
    def path(time):
        return Transform.from_euler((2 * time - 0.3 * max(time - 3, 0) ** 2, 0, 0))

    def world(time):
        marks = [box((x, x + 1), (y, y + 1), (0, 2.5)) for x, y in ((-5, -3), (-2, 2), (9, -3), (12, 2))]
        return CORRIDOR + marks * int(time < 3)

    run = Tracked(IMU_ALONE).drive(range(45), path, world=world, imu=imu_on(path, oriented=False)).finish()
    assert run.errors(path, from_first=True)[0] < 0.15, "at a steady speed it would be 0.6 m off"


def test_a_turn_that_reveals_the_accelerometers_bias_tilts_only_the_way_out():
    def path(time):
        """Drive 12 m, turn about while braking, and drive back."""
        turned = np.clip((time - 2.5) / 3, 0, 1)
        yaw = np.pi * turned**2 * (3 - 2 * turned)
        return Transform.from_euler((6 * (1 - np.cos(np.pi * time / 4)), 0, 0), 0, 0, yaw)

    biased = altered(imu_on(path, oriented=False), acceleration=lambda force: np.add(force, (0.2, 0.0, 0.0)))
    run = Tracked(IMU_ALONE).drive(range(81), path, imu=biased).finish()
    gap = run.poses[70].translation[2] - run.poses[10].translation[2]
    assert abs(gap) < 0.12, "if the tilt went on along the way back, that would end 0.23 m above the way out"
