"""The pose between two scans, against the truth."""

import dataclasses

import numpy as np
import pytest
from scenes import beams, scan
from tracking import MAST, YARD, imu_on, stamp_at
from visits import SETTINGS

from terrain_recon.config.settings import Settings
from terrain_recon.driving.pose_prediction import PosePredictor
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import Cloud, Decoded, FrameLinks, PoseReading
from terrain_recon.pipeline.pipeline import Pipeline

SPEED, TURN = 2.0, 0.4


def circle(time):
    angle = TURN * time
    return Transform.from_euler(SPEED / TURN * np.array([np.sin(angle), 1 - np.cos(angle), 0]), yaw=angle)


def odometry_at(time):
    return PoseReading(stamp_at(time), "odom", "base_link", circle(time).translation, circle(time).quaternion)


def snapshot_after(source, message_at, predictor):
    """Map 3 s with messages at 100 Hz, which the predictor hears too."""
    pipeline = Pipeline(Settings().updated(SETTINGS), Inputs(source, ("/tf",), clouds=("/points",)), warn=print)
    for step in range(301):
        message = message_at(step / 100)
        predictor.add(message, pipeline.snapshot())
        pipeline.feed(Decoded(source.topic or source.imu or "/tf", message, stamp_at(step / 100)))
        if step % 10 == 0:
            points = scan(circle(step / 100) @ MAST, beams(200, 20, elevations=(-0.5, 0.2)), YARD)
            pipeline.feed(Decoded("/points", Cloud(stamp_at(step / 100), "lidar", points), stamp_at(step / 100)))
    snapshot = pipeline.snapshot()
    pipeline.close()
    return snapshot


@pytest.mark.parametrize(
    ("source", "message_at"),
    [
        (PoseInput("pose", "/odom"), odometry_at),
        (PoseInput("tf"), lambda time: FrameLinks((odometry_at(time),), static=False)),
        (PoseInput("none", imu="/imu"), imu_on(circle)),
    ],
)
def test_each_message_gives_a_pose_and_a_twist_before_the_next_scan(source, message_at):
    predictor = PosePredictor()
    snapshot = snapshot_after(source, message_at, predictor)
    then = (snapshot.vehicle.stamp - stamp_at(0)) / 1e9
    assert snapshot.last_frame.twist == pytest.approx([SPEED, 0, 0, 0, 0, TURN], abs=0.08)
    assert 0 < snapshot.last_frame.twist_covariance[0, 0] < 0.1
    for time in np.arange(301, 321) / 100:
        predicted = predictor.add(message_at(time), snapshot)
        true = circle(then).inverse() @ circle(time)
        assert predicted.motion.translation == pytest.approx(true.translation, abs=0.02)
        assert predicted.motion.yaw == pytest.approx(true.yaw, abs=0.003)
        assert predicted.twist == pytest.approx([SPEED, 0, 0, 0, 0, TURN], abs=0.08)
    if source.imu:
        assert predictor.add(message_at(4.0), snapshot) is None, "the lidar has stopped"
    elif source.topic:
        for wild in (500, np.nan):
            assert predictor.add(dataclasses.replace(odometry_at(3.3), position=np.full(3, wild)), snapshot) is None
