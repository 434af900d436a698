import numpy as np
import pytest

from terrain_recon.geometry.transform import Transform
from terrain_recon.render.camera import Camera
from terrain_recon.render.raster import Batch, Canvas, Part
from terrain_recon.render.shadows import SUN, ShadowMap

FAR = np.array([456_000.0, 5_430_000.0, 100.0])
SQUARE = np.array([(-1.0, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)])
FACES = np.array([(0, 1, 2), (0, 2, 3)])


def canvas_over_the_floor():
    """The camera is 2 m up and looks down ahead. The floor reaches behind it, and grows redder towards +x."""
    ramp = np.zeros((1, 256, 3), np.uint8)
    ramp[..., 0] = np.arange(256)
    ramp[..., 1] = 200
    canvas = Canvas(Camera(Transform.from_euler(np.add(FAR, (0, 0, 2)), pitch=0.8), 100.0).pinhole((160, 90)))
    canvas.draw(Batch.of([Part(FAR + 16 * SQUARE, FACES, ramp, SQUARE[:, :2] / 2 + 0.5)]))
    rays = canvas.camera.rays()
    return canvas, rays * (-2 / rays[..., 2:]) + (0, 0, 2)


def test_a_face_that_reaches_behind_the_camera_is_drawn_whole_and_in_perspective():
    canvas, places = canvas_over_the_floor()
    assert (canvas.colors[..., 1] == 200).all()
    assert canvas.colors[..., 0] == pytest.approx((places[..., 0] + 16) * 8 - 0.5, abs=0.6)


@pytest.mark.parametrize(("rise", "shows"), [(0.5, True), (-0.5, False)])
def test_a_later_batch_shows_only_where_it_is_nearer(rise, shows):
    canvas, _ = canvas_over_the_floor()
    canvas.draw(Batch.of([Part(FAR + SQUARE + (2, 0, rise), FACES, tints=np.tile((0, 0, 1.0), (4, 1)))]))
    assert (canvas.colors[45, 80, 2] == 255) == shows


def test_a_roof_casts_its_shadow_away_from_the_sun():
    canvas, places = canvas_over_the_floor()
    middle = np.array([2.0, 0, 0])
    shadows = ShadowMap.of(FAR + middle + SQUARE / 2 + 3 * SUN, FACES, 0.01)
    shadows.darken(canvas)
    apart = np.abs(places - middle)[..., :2].max(axis=-1)
    assert (canvas.colors[apart < 0.47, 1] < 120).all() and (apart < 0.47).any()
    assert (canvas.colors[apart > 0.53, 1] == 200).all()
    assert shadows.covers(FAR + middle + np.outer((0, 2.9, 3.1), SUN)).tolist() == [True, True, False]
