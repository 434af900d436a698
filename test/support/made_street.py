"""A short street with known colours, mapped by a lidar that sees little above the horizon and by a stereo pair."""

import dataclasses

import numpy as np
import trimesh
from scenes import LIDAR, Rig, beams, box, ranges
from scipy.ndimage import map_coordinates

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.inputs import CameraTopics
from terrain_recon.messages.types import Calibration, Picture

LEFT, RIGHT = (CameraTopics(f"/{side}/image_rect", f"/{side}/camera_info") for side in ("left", "right"))
INPUTS = dataclasses.replace(LIDAR, camera=LEFT, laser_pairs=((LEFT, RIGHT),))
WIDTH, HEIGHT, FOCAL, BASELINE = 400, 300, 300.0, 0.5
K = np.array([[FOCAL, 0, (WIDTH - 1) / 2], [0, FOCAL, (HEIGHT - 1) / 2], [0, 0, 1]])
MOUNT = (0, 0, 1.6, -np.pi / 2, 0, -np.pi / 2)
HOUSE = box((18, 20), (-5, 5), (0, 5.5))
CRATE = box((12, 13), (2, 3), (0, 1.2))
GREEN, RED, SKY = (20, 200, 20), (230, 10, 10), (120, 170, 250)
_RAYS = np.c_[np.indices((HEIGHT, WIDTH))[::-1].reshape(2, -1).T, np.ones(WIDTH * HEIGHT)] @ np.linalg.inv(K).T
_GRAIN = np.random.default_rng(4).normal(size=(40, 40, 40))


def gray_at(places):
    """The brightness of the ground and the house, whose finest grain is half of a cell."""
    grains = (map_coordinates(_GRAIN, places.T / size, order=1, mode="grid-wrap") for size in (0.08, 0.3))
    return 110 + 22 * sum(grains)


def picture(camera, van, gain):
    directions = _RAYS @ camera.rotation.T
    depths = ranges(camera.translation, directions, [HOUSE, CRATE, *van])
    solid = depths < 200
    places = camera.translation + directions[solid] * depths[solid, None]
    colors = gray_at(places)[:, None].repeat(3, axis=1)
    for (low, high), color in zip([CRATE, *van], (GREEN, RED), strict=False):
        colors[((places > low - 1e-3) & (places < high + 1e-3)).all(axis=1)] = color
    pixels = np.tile(np.array(SKY, float), (len(depths), 1))
    pixels[solid] = gain * colors
    return pixels.clip(0, 255).astype(np.uint8).reshape(HEIGHT, WIDTH, 3)


def map_street(path, settings=None, xs=None, has_van=True, gain=lambda x: 1.0, **options):
    """Drives towards the house behind a red van, and returns the warnings."""
    settings = {"mounts.camera": list(MOUNT), "position.correction": "never"} | (settings or {})
    rig = Rig(INPUTS, settings, output=path, **options)
    rig.directions = beams(rings=40, elevations=(-0.45, 0.03))
    for x in np.arange(0, 9.7, 0.8) if xs is None else xs:
        van = [box((x + 5, x + 6), (-2.4, -1.2), (0.2, 1.4))] if has_van else []
        rig.look(x, boxes=[HOUSE, CRATE, *van])
        for topics, offset in ((LEFT, 0.0), (RIGHT, BASELINE)):
            camera = Transform.from_euler((x, -offset, MOUNT[2]), *MOUNT[3:])
            projection = np.c_[K, (-FOCAL * offset, 0, 0)]
            rig.feed(topics.info, Calibration.ideal(rig.stamp, "camera", (WIDTH, HEIGHT), projection))
            rig.feed(topics.image, Picture(rig.stamp, "camera", picture(camera, van, gain(x)), "rgb8"))
    rig.pipeline.close()
    return rig.warnings


def surface_samples(path, density=300):
    """Returns random points on a GLB file in the map's axes, their colours, and whether those come from a photo."""
    points, colors, from_photo = [], [], []
    for mesh in trimesh.load(path, force="scene", process=False).geometry.values():
        random = np.random.default_rng(0)
        faces = mesh.faces[np.arange(len(mesh.faces)).repeat(random.poisson(mesh.area_faces * density))]
        weights = random.dirichlet((1, 1, 1), len(faces))[..., None]
        points.append((mesh.vertices[faces] * weights).sum(axis=1)[:, [0, 2, 1]] * (1, -1, 1))
        if getattr(mesh.visual, "uv", None) is None:
            colors.append(255 * (mesh.visual.vertex_attributes["color"][faces] * weights).sum(axis=1) ** (1 / 2.2))
        else:
            texture = np.asarray(mesh.visual.material.baseColorTexture.convert("RGB"))[::-1]
            column, row = ((mesh.visual.uv[faces] * weights).sum(axis=1) * texture.shape[1::-1]).astype(int).T
            colors.append(texture[row, column])
        from_photo.append(np.full(len(faces), "photos" in mesh.visual.material.name))
    return np.concatenate(points), np.concatenate(colors).astype(float), np.concatenate(from_photo)
