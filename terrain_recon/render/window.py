"""Shows a map in an Open3D window."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from terrain_recon.config.film import RenderOptions
from terrain_recon.errors import TerrainError
from terrain_recon.export.meshes.scene import matrix_of
from terrain_recon.geometry.bezier import Floats
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.render.camera import Camera, overview
from terrain_recon.render.engine import load_open3d
from terrain_recon.render.film import whole_map
from terrain_recon.render.lighting import UNKNOWN_GROUND
from terrain_recon.render.scenery import Scenery
from terrain_recon.render.stage import Landscape

_SIZE = (1280, 720)
_OPTICAL_FROM_CAMERA = Transform(np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]]), np.zeros(3))
_DRIVE_COLOR = (1.0, 0.25, 0.05)
_DRIVE_RISE = 0.3  # m, so that a drive at ground level shows


def show_map(terrain: StoredMap, options: RenderOptions) -> None:
    """Open the window, and return when it is closed."""
    open3d = load_open3d()
    # With no display Open3D does not fail, but draws off screen for ever.
    if sys.platform == "linux" and not _display_answers():
        display = os.environ.get("DISPLAY")
        raise _no_window(terrain, f"the display {display} does not answer" if display else "there is no display")
    os.environ["XDG_SESSION_TYPE"] = "x11"  # under Wayland, Open3D's window works only through XWayland
    scenery = whole_map(terrain, options)
    piece = scenery.ground
    landscape = Landscape(scenery)
    middle = piece.vertices.mean(axis=0)  # OpenGL works in 32 bits
    window = open3d.visualization.Visualizer()
    if not window.create_window(f"{terrain.path.name} - terrain_recon", *_SIZE):
        raise _no_window(terrain, "the display offers no OpenGL (libgl1-mesa-dri provides it)")
    try:
        for mesh in _meshes(open3d, scenery, landscape, middle):
            window.add_geometry(mesh)
        if len(track := terrain.trajectory()[:, 1:4]) > 1:
            window.add_geometry(_line(open3d, track - middle + (0, 0, _DRIVE_RISE)), reset_bounding_box=False)
        look = window.get_render_option()
        look.background_color = UNKNOWN_GROUND / 255
        look.light_on = False
        look.mesh_show_back_face = True
        _aim(window.get_view_control(), overview(piece.vertices - middle, _SIZE))
        window.register_animation_callback(lambda _: False)  # returning to Python lets Ctrl-C through
        window.run()
    finally:
        window.destroy_window()


def _display_answers() -> bool:
    """Return whether the X server that DISPLAY names accepts a connection."""
    x11 = ctypes.CDLL("libX11.so.6")
    x11.XOpenDisplay.restype = ctypes.c_void_p
    if display := x11.XOpenDisplay(None):
        x11.XCloseDisplay(ctypes.c_void_p(display))
    return bool(display)


def _no_window(terrain: StoredMap, cause: str) -> TerrainError:
    return TerrainError(f"Cannot open a window: {cause}; `terrain-recon render {terrain.path} -o map.png` needs none.")


def _mesh(open3d: Any, vertices: Floats, faces: np.ndarray) -> Any:
    return open3d.geometry.TriangleMesh(open3d.utility.Vector3dVector(vertices), open3d.utility.Vector3iVector(faces))


def _meshes(open3d: Any, scenery: Scenery, landscape: Landscape, middle: Floats) -> Iterator[Any]:
    """Yield the scenery as Open3D's meshes, around `middle`: what no photo shows, and then each texture's part."""
    ground = scenery.ground.vertices - middle
    structure = scenery.structure_vertices - middle
    if len(faces := scenery.ground.faces[scenery.ground_textures.is_unseen]):
        yield _textured_mesh(open3d, ground, faces, scenery.ground.uv, landscape.ground_colors)
    if len(faces := scenery.structure.triangles[scenery.structure_textures.is_unseen]):
        mesh = _mesh(open3d, structure, faces)
        mesh.vertex_colors = open3d.utility.Vector3dVector(landscape.structure_colors.astype(float) / 255)
        yield mesh
    for vertices, textures in ((ground, scenery.ground_textures), (structure, scenery.structure_textures)):
        for part in textures.parts:
            yield _textured_mesh(open3d, vertices[part.originals], part.faces, part.uv, part.texture[::-1].copy())


def _textured_mesh(open3d: Any, vertices: Floats, faces: np.ndarray, uv: np.ndarray, texture: np.ndarray) -> Any:
    """Return a mesh with a texture whose row 0 is at the bottom."""
    vectors = open3d.utility
    mesh = _mesh(open3d, vertices, faces)
    mesh.textures = [open3d.geometry.Image(texture)]
    mesh.triangle_uvs = vectors.Vector2dVector(uv[faces.ravel()].astype(float))
    mesh.triangle_material_ids = vectors.IntVector(np.zeros(len(faces), np.int32))
    return mesh


def _line(open3d: Any, points: Floats) -> Any:
    ends = np.arange(len(points) - 1, dtype=np.int32)[:, None] + np.array([0, 1], np.int32)
    line = open3d.geometry.LineSet(open3d.utility.Vector3dVector(points), open3d.utility.Vector2iVector(ends))
    return line.paint_uniform_color(_DRIVE_COLOR)


def _aim(control: Any, camera: Camera) -> None:
    """Set the view of an Open3D window to that of a camera."""
    parameters = control.convert_to_pinhole_camera_parameters()
    width = parameters.intrinsic.width
    height = parameters.intrinsic.height
    focus = max(width, height) / 2 / math.tan(camera.view / 2)
    parameters.intrinsic.set_intrinsics(width, height, focus, focus, width / 2 - 0.5, height / 2 - 0.5)
    parameters.extrinsic = matrix_of(_OPTICAL_FROM_CAMERA @ camera.pose.inverse())
    control.convert_from_pinhole_camera_parameters(parameters)
