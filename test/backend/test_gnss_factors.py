import dataclasses

import numpy as np
import pytest
from made_loops import Closing, drifted, estimate_at

from terrain_recon.backend.backend import ReferenceFrame
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND
from terrain_recon.simulation import aiding
from terrain_recon.simulation.circuit import Circuit
from terrain_recon.simulation.odometry import START
from terrain_recon.simulation.scenario import Gnss

TIMES = np.arange(300.0)
PLACES, HEADINGS = Circuit(2000).place(450 + 2 * TIMES)
TRUTH = [Transform.from_euler((p.real, p.imag, 0), yaw=h) for p, h in zip(PLACES, HEADINGS, strict=True)]
POSITIONS = np.array([pose.translation for pose in TRUTH])
ELSEWHERE = Transform.from_euler((7, -3, 1), yaw=2.0) @ TRUTH[0].inverse()


def georeferenced_drive(gnss, count=None, **changes):
    found = {fix.stamp - START: fix for fix in aiding.fixes(TIMES, POSITIONS, gnss, 0)}
    fixes = [
        (fix := found.get(n * SECOND)) and dataclasses.replace(fix, stamp=n * SECOND, **changes) for n in range(300)
    ]
    poses = [ELSEWHERE @ pose for pose in drifted(TRUTH, turn=0.004, climb=0.002)]
    closing = Closing(**{"topics.gnss": "/fix"}).drive(poses[:count], fixes=fixes)
    return closing, closing.positions - POSITIONS[:count] - aiding.UTM_ORIGIN


@pytest.mark.parametrize(
    ("gnss", "outvoted"),
    [
        (Gnss(rate=1), 0),
        (Gnss(rate=1, start=50), 0),
        (Gnss(rate=1, jumps=((120, 170, 40),)), 50),
        (Gnss(rate=1, jumps=((0, 30, 60),)), 30),
    ],
    ids=["good", "late", "a run of bad ones", "bad at first"],
)
def test_fixes_georeference_the_drive_and_bad_ones_are_outvoted(gnss, outvoted):
    closing, errors = georeferenced_drive(gnss)
    assert (closing.backend.status.crs, closing.backend.status.map_frame) == ("EPSG:32632", "utm")
    assert np.linalg.norm(errors, axis=1).max() < 1.5
    assert closing.report["gnss"]["outvoted"] == pytest.approx(outvoted, rel=0.1)  # fixes are thinned to 2 m
    assert len(closing.warnings) == bool(outvoted)


def test_fixes_with_no_altitude_leave_the_heights_alone():
    closing, errors = georeferenced_drive(Gnss(rate=1), 100, altitude=np.nan)
    assert np.abs(errors[:, :2]).max() < 1.5
    assert closing.positions[0, 2] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("fault", [{"status": -1}, {"latitude": np.nan}, {"latitude": 48.0, "longitude": 9.0}])
def test_useless_fixes_are_named(fault):
    closing, _ = georeferenced_drive(Gnss(rate=1), 40, **fault)
    assert closing.is_untouched
    assert closing.backend.status.crs is None
    assert "did not georeference" in closing.warnings[0]


@pytest.mark.parametrize(("count", "most"), [(40, None), (300, 2.5)])
def test_an_ins_holds_a_long_drive_and_leaves_a_short_one_alone(count, most):
    closing = Closing()
    closing.reference = ReferenceFrame("utm", "EPSG:32632")
    for number, (true, local) in enumerate(zip(TRUTH[:count], drifted(TRUTH, turn=0.006), strict=False)):
        closing.add(estimate_at(number * SECOND, local, prior=true))
    closing.backend.finish()
    assert closing.is_untouched == (most is None)
    assert np.linalg.norm(closing.positions - POSITIONS[:count], axis=1).max() < (most or 1)


def test_a_jump_of_the_ins_does_not_turn_a_short_drive():
    closing = Closing()
    closing.reference = ReferenceFrame("utm", "EPSG:32632")
    for number, true in enumerate(TRUTH[:30]):
        jump = Transform.from_euler((0, 3.5 if number > 8 else 0, 0))
        closing.add(estimate_at(number * SECOND, true, prior=jump @ true))
    closing.backend.finish()
    assert np.abs(closing.positions - POSITIONS[:30]).max() < 0.01
