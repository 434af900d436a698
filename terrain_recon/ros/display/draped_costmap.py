"""Lays the costmap on the ground as a marker, since RViz draws an OccupancyGrid as one flat plane."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Region, read_region
from terrain_recon.mesh.triangulation import triangulate
from terrain_recon.ros.display.cdr import DELETE, Marker, marker_array, rgba
from terrain_recon.ros.display.view import DisplayView

_LIFT = 0.1  # m, clear of the tolerances of both meshes
_TOLERANCE = 0.05  # m
_MOST_CELLS = 200  # a side
_OPACITY = 0.6
_BANDS = (0, 50, 100)  # the least cost of each colour; few colours make few triangles
_COLORS = np.array([(60, 200, 90), (250, 200, 40), (235, 40, 30)], np.uint8)


def draped_costmap(view: DisplayView, graph: TileGraph, window: Region, costs: NDArray[np.int8]) -> bytes:
    """Return a serialised MarkerArray of a window's `costs`. A wide one is thinned to the worst cost of each block."""
    rows, columns = costs.shape
    ground = read_region(graph, window.ix, window.iy, columns, rows, fill=True, layer="ground")
    stride = -(-max(rows, columns) // _MOST_CELLS)
    worst = np.maximum.reduceat(np.maximum.reduceat(costs, range(0, rows, stride)), range(0, columns, stride), axis=1)
    height = np.where(worst >= 0, ground.height[::stride, ::stride] + np.float32(_LIFT), np.float32(np.nan))
    thinned = dataclasses.replace(ground, height=height, resolution=ground.resolution * stride)
    mesh = triangulate(thinned, _TOLERANCE, _COLORS[np.digitize(worst, _BANDS[1:])], color_tolerance=20)
    if not len(corners := mesh.triangles.ravel()):
        return marker_array(view.frame, [Marker("costmap", 0, action=DELETE)])
    position = (np.array([*ground.bounds[:2], 0.0]) - view.offset).tolist()
    points = mesh.vertices[corners]
    colors = rgba(mesh.colors)[corners]
    colors[:, 3] = _OPACITY
    return marker_array(view.frame, [Marker("costmap", 0, position=position, points=points, colors=colors)])
