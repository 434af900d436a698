"""Publishes the live mesh's textures on /terrain/textures. Viewers that cannot show textures need not subscribe.

RViz lights any marker that brings a texture, from the viewer's side alone, so walls at the edge of the view turn black.
Each marker is therefore sent in two steps. The first brings the texture. The second brings the triangles with white as
their colour, which switches the lighting off and keeps the texture.
"""

from collections.abc import Iterable

import numpy as np
from visualization_msgs.msg import MarkerArray

from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.mesh.live import LiveMesh
from terrain_recon.mesh.live_textures import LiveTextures, TexturedTriangles
from terrain_recon.ros.display.cdr import CLEAR, DELETE, Marker, marker_array, marker_arrays
from terrain_recon.ros.display.publisher import PacedPublisher
from terrain_recon.ros.display.view import DisplayView
from terrain_recon.ros.node import BaseNode

_NAMESPACE = "photos"
_SPARE_SHARE = 0.5  # of the bandwidth that a step of the mesh leaves, so that its next step finds some


class TexturePublisher:
    """Sends textures with the bandwidth and the triangles that the mesh leaves of its budgets."""

    def __init__(self, node: BaseNode) -> None:
        self._publisher = PacedPublisher(node, MarkerArray, "terrain/textures", 20)
        self._textures: LiveTextures | None = None
        self._must_clear = False

    @property
    def is_idle(self) -> bool:
        """Whether every texture that the mesh can have had been sent at the last update."""
        return self._textures is None or self._textures.is_idle

    def resend(self) -> None:
        """Have all textures sent again."""
        if self._textures:
            self._textures.resend()
            self._must_clear = True

    def clear(self, frame: str) -> None:
        """Withdraw all textures, and stop reading the map."""
        if self._textures:
            self._textures.close()
            self._textures = None
            self._publisher.publish(marker_array(frame, [CLEAR]))

    def update(self, view: DisplayView, mesh: LiveMesh, changed: Iterable[TileKey], may_work: bool) -> None:
        """Follow a step of the mesh, in which these tiles changed. New textures are begun only if it `may_work`."""
        settings = view.settings
        album = view.snapshot.photos
        if self._publisher.has_new_subscriber(view.now):
            self.resend()
        if not (self._publisher.is_watched and album.pages and settings.mesh.color == "camera"):
            self.clear(view.frame)
            return
        if self._textures is None:
            self._textures = LiveTextures(settings.fusion.clearance if settings.mesh.structure else np.inf)
            self._must_clear = True  # An earlier mapper may have left markers behind.
        side = TILE_SIZE * view.tiles.resolution
        center = (view.position[0] / side, view.position[1] / side)
        shown = mesh.shown
        self._textures.follow(shown, changed, view.now)
        if may_work and not mesh.is_behind:
            self._textures.begin_batch(shown, view.tiles, album, center, view.now)
        spare_triangles = settings.mesh.max_triangles - mesh.triangles
        updates = self._textures.take(center, _SPARE_SHARE * mesh.bandwidth.tokens, spare_triangles)
        first = [CLEAR] if self._must_clear else []
        first += [_loading_marker(number, triangles) for number, triangles in updates]
        second = [_drawing_marker(number, triangles, view) for number, triangles in updates if triangles]
        for message in (*marker_arrays(view.frame, first), *marker_arrays(view.frame, second)):
            mesh.bandwidth.tokens -= len(message)
            self._publisher.publish(message)
        self._must_clear = False


def _loading_marker(number: int, triangles: TexturedTriangles | None) -> Marker:
    """Return the marker that deletes a texture, or that gives RViz a new one on a triangle of no size."""
    if triangles is None:
        return Marker(_NAMESPACE, number, action=DELETE)
    return Marker(_NAMESPACE, number, points=np.zeros((3, 3)), uv=triangles.uv[:3], jpeg=triangles.jpeg)


def _drawing_marker(number: int, triangles: TexturedTriangles, view: DisplayView) -> Marker:
    """Return the marker that follows the loading one, with the triangles themselves."""
    position = (np.array([*triangles.origin, 0.0]) - view.offset).tolist()
    white = np.ones((len(triangles.corners) // 3, 4), np.float32)
    return Marker(_NAMESPACE, number, position=position, points=triangles.corners, colors=white, uv=triangles.uv)
