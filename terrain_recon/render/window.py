"""Shows a map in an Open3D window."""

import ctypes
import os
import sys
from typing import Any

import numpy as np

from terrain_recon.config.film import RenderOptions
from terrain_recon.errors import TerrainError
from terrain_recon.export.meshes.scene import homogeneous_matrix
from terrain_recon.geometry.bezier import Floats
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.render.camera import Camera, overview
from terrain_recon.render.engine import load_open3d
from terrain_recon.render.film import whole_map
from terrain_recon.render.lighting import UNKNOWN_GROUND
from terrain_recon.render.parts import scenery_parts
from terrain_recon.render.raster import Part

_SIZE = (1280, 720)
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
    middle = piece.vertices.mean(axis=0)  # OpenGL works in 32 bits
    window = open3d.visualization.Visualizer()
    if not window.create_window(f"{terrain.path.name} - terrain_recon", *_SIZE):
        raise _no_window(terrain, "the display offers no OpenGL (libgl1-mesa-dri provides it)")
    try:
        for part in scenery_parts(scenery, relights_walls=False):
            window.add_geometry(_mesh(open3d, part, middle))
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


def _mesh(open3d: Any, part: Part, middle: Floats) -> Any:
    """Return a part that has either a texture or tints as Open3D's mesh, around `middle`."""
    vectors = open3d.utility
    mesh = open3d.geometry.TriangleMesh(
        vectors.Vector3dVector(part.vertices - middle), vectors.Vector3iVector(part.faces)
    )
    if part.tints is not None:
        mesh.vertex_colors = vectors.Vector3dVector(part.tints.astype(float))
    if part.texture is not None and part.uv is not None:
        mesh.textures = [open3d.geometry.Image(part.texture[::-1].copy())]
        mesh.triangle_uvs = vectors.Vector2dVector(part.uv[part.faces.ravel()].astype(float))
        mesh.triangle_material_ids = vectors.IntVector(np.zeros(len(part.faces), np.int32))
    return mesh


def _line(open3d: Any, points: Floats) -> Any:
    ends = np.arange(len(points) - 1, dtype=np.int32)[:, None] + np.array([0, 1], np.int32)
    line = open3d.geometry.LineSet(open3d.utility.Vector3dVector(points), open3d.utility.Vector2iVector(ends))
    return line.paint_uniform_color(_DRIVE_COLOR)


def _aim(control: Any, camera: Camera) -> None:
    """Set the view of an Open3D window to that of a camera."""
    parameters = control.convert_to_pinhole_camera_parameters()
    pinhole = camera.pinhole((parameters.intrinsic.width, parameters.intrinsic.height))
    parameters.intrinsic.set_intrinsics(*pinhole.size, *pinhole.pinhole)
    parameters.extrinsic = homogeneous_matrix(pinhole.pose.inverse())
    control.convert_from_pinhole_camera_parameters(parameters)
