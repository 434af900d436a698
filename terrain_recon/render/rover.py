"""Builds a plain four-wheeled rover, for those with no model of their own."""

import numpy as np

from terrain_recon.export.meshes.models import Prop
from terrain_recon.export.meshes.scene import Color, Floats, Material, Node, Surface, unit_vectors

_PAINT: Color = (0.95, 0.55, 0.10)
_DARK: Color = (0.13, 0.14, 0.16)
_METAL: Color = (0.80, 0.82, 0.85)


def rover() -> Prop:
    """Return the model. It faces +x and stands on z = 0."""
    body = np.array([(-0.85, 0.28), (0.75, 0.28), (0.92, 0.48), (0.55, 0.72), (-0.75, 0.72), (-0.88, 0.55)])
    parts = [
        _prism(body, -0.42, 0.42, _PAINT),
        _prism(_box(-0.6, 0.72, 0.1, 0.82), -0.3, 0.3, _METAL),
        _prism(_box(0.25, 0.72, 0.33, 1.15), -0.04, 0.04, _METAL),
        _prism(_box(0.2, 1.15, 0.4, 1.28), -0.22, 0.22, _DARK),
    ]
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    for x in (-0.55, 0.55):
        for y in (-0.57, 0.57):
            parts.append(_prism(0.32 * circle + (x, 0.32), y - 0.12, y + 0.12, _DARK))
            parts.append(_prism(0.15 * circle + (x, 0.32), y - 0.13, y + 0.13, _METAL))
    return Prop([Node("rover", tuple(parts))], 0.0, {})


def _box(back: float, bottom: float, front: float, top: float) -> Floats:
    return np.array([(back, bottom), (front, bottom), (front, top), (back, top)])


def _prism(outline: Floats, right: float, left: float, color: Color) -> Surface:
    """Extrude a convex outline along y. Its (x, z) points run anticlockwise as seen from the right."""
    count = len(outline)
    points = np.concatenate([np.insert(outline, 1, y, axis=1) for y in (right, left)])
    faces = [face for i in range(1, count - 1) for face in ((0, i, i + 1), (count, count + i + 1, count + i))]
    for a, b in ((i, (i + 1) % count) for i in range(count)):
        faces += [(a, count + a, b), (b, count + a, count + b)]
    corners = points[faces]
    normals = unit_vectors(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])).repeat(3, axis=0)
    return Surface(corners.reshape(-1, 3), np.arange(len(normals)).reshape(-1, 3), normals, Material("rover", color))
