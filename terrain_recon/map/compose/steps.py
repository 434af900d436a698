"""The steps by which submaps become a tile of the map. They run when a tile is read, not when a frame is fused.

1. `grid_of_submap` turns each submap into an elevation grid.
2. `overlay.overlay` moves the grids over a tile by their keyframes' poses, and combines them into one.
3. `compose_tile` makes the tile from that grid and those of its eight neighbours.

`map.composer.TileComposer` calls the three in this order, and caches the result of each.
"""

from collections.abc import Sequence

from terrain_recon.map.cells import GROUND, Tile
from terrain_recon.map.compose.class_votes import vote_on_classes
from terrain_recon.map.compose.drops import bounds_in_holes, mark_drops
from terrain_recon.map.compose.elevation import ElevationGrid, extract_ground, voxels_to_points
from terrain_recon.map.compose.ground_filter import remove_ground_outliers
from terrain_recon.map.compose.height_cells import add_height_cells
from terrain_recon.map.compose.layers import add_structure, finish_tile, unknown_layers
from terrain_recon.map.compose.narrow_gaps import fill_narrow_gaps
from terrain_recon.map.compose.neighbourhood import gather_ground
from terrain_recon.map.compose.occlusions import fill_occlusions
from terrain_recon.map.compose.occupancy import occupied_voxels
from terrain_recon.map.submap import Submap, voxel_height


def grid_of_submap(submap: Submap, resolution: float) -> ElevationGrid:
    """Keep the voxels that are occupied, and choose each cell's ground from among them."""
    voxels = vote_on_classes(occupied_voxels(submap, resolution))
    points = voxels_to_points(voxels, resolution, voxel_height(resolution), submap.base)
    grid = extract_ground(points, resolution, submap.ground_altitude)
    if submap.height_cells:
        add_height_cells(submap.height_cells, grid, resolution)
    upper_bounds = bounds_in_holes(submap.upper_bounds, grid.ground["z"], resolution)
    return grid._replace(seen=submap.seen, upper_bounds=upper_bounds)


def compose_tile(
    around: Sequence[ElevationGrid | None], resolution: float, clearance: float, has_returns: bool = True
) -> Tile:
    """Make a tile from the grids of three rows of three tiles, south-west first. Only the middle one must exist.

    Points more than `clearance` above the ground may be overhangs. A caller who knows that the map was made from
    height maps alone can clear `has_returns`, which spares reading most of the neighbours.
    """
    neighbourhood = gather_ground(around, has_returns)
    if neighbourhood.has_returns:  # A height map's heights are taken as they are given.
        remove_ground_outliers(neighbourhood.ground, resolution)
    cells = unknown_layers(neighbourhood.middle)
    fill_narrow_gaps(neighbourhood.grounds, neighbourhood.ground.z, resolution, cells[GROUND])
    if neighbourhood.has_returns or len(neighbourhood.middle.points):
        ground_estimate = fill_occlusions(neighbourhood.ground, resolution, cells[GROUND])
    else:  # A hole in a height map may be a pond or a pit, so it stays open.
        ground_estimate = cells[GROUND]["height"].copy()
    structure = add_structure(neighbourhood, ground_estimate, resolution, clearance, cells)
    mark_drops(neighbourhood.middle.upper_bounds, cells, resolution)
    return finish_tile(cells, structure)
