import numpy as np
import pytest
from made_messages import START, cloud_message, ground_points, xyz

from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Cloud
from terrain_recon.sensors.intensity import IntensityScale

POINTS = ground_points(count=1000)
RAMP = np.linspace(0, 1, 1000, dtype=np.float32)


def scaled(scale, values):
    return scale.apply(decode(encode("", Cloud(START, "lidar", POINTS, intensity=values)))).intensity


@pytest.mark.parametrize(
    ("name", "kind", "full"), [("intensity", "f4", 1), ("Intensity", "u1", 255), ("reflectivity", "u2", 4096)]
)
def test_any_drivers_scale_comes_out_from_0_to_1(name, kind, full):
    cloud = decode(cloud_message(xyz(POINTS) | {name: (kind, 12, RAMP * full)}, 16))
    intensity = IntensityScale().apply(cloud).intensity
    assert intensity.dtype == np.float32
    assert intensity == pytest.approx(RAMP, abs=0.005)


def test_the_scale_holds_through_dark_scans_glints_and_bad_values():
    scale = IntensityScale()
    scaled(scale, RAMP * 200)
    assert scaled(scale, RAMP * 0.51) == pytest.approx(RAMP * 0.002, abs=1e-6)
    odd = np.r_[np.nan, np.inf, -3, 9000, np.full(996, 51)].astype(np.float32)
    assert scaled(scale, odd)[:5] == pytest.approx([0, 1, 0, 1, 0.2])


def test_a_constant_field_is_no_intensity():
    assert scaled(IntensityScale(), np.zeros(1000)) is None
    assert scaled(IntensityScale(), np.where(RAMP < 0.3, 0, 47)) is None
