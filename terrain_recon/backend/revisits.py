"""Decides what happens to submaps where the vehicle comes over the same ground again."""

import numpy as np
from scipy.spatial import KDTree

from terrain_recon.backend.keyframe_clouds import KeyframeClouds
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.submap_merging import merge_submaps

_SAME_PLACE_HORIZONTAL_M = 6.0
_SAME_PLACE_VERTICAL_M = 1.5
_TIED_BY_CLOSURE_M = 40.0  # No loop is so short, so such a way through the pose graph leads over a loop closure.
_MOST_CLOUDS_AT_A_PLACE = 4  # Another one is not kept, even if it matched none of them.
_SETTLING_KEYFRAMES = 5  # The newest keyframes may still move, so their submaps are not merged yet.
_MERGING_PERIOD_KEYFRAMES = 6  # An older submap is thus rewritten once for several new ones.


def mark_if_revisit(pose_graph: PoseGraph, clouds: KeyframeClouds, cloud: int) -> None:
    """If older clouds already cover this one's place, drop it and mark its keyframe for merging."""
    keyframe = clouds["keyframe"][cloud]
    positions = clouds.positions()
    east, north, up = (positions - positions[cloud]).T
    is_here = (np.hypot(east, north) < _SAME_PLACE_HORIZONTAL_M) & (np.abs(up) < _SAME_PLACE_VERTICAL_M)
    older_here = clouds["keyframe"][is_here & clouds.loop_candidates(cloud)]
    if not len(older_here) or keyframe in pose_graph.hidden:
        return
    is_crowded = len(older_here) >= _MOST_CLOUDS_AT_A_PLACE
    if is_crowded or pose_graph.drift_lengths(keyframe)[older_here].min() < _TIED_BY_CLOSURE_M:
        clouds.drop(cloud)
        pose_graph.nodes.update(keyframe, is_revisit=True)


def merge_revisited_submaps(atlas: Atlas, pose_graph: PoseGraph, clouds: KeyframeClouds) -> None:
    """Merge the finished submaps of marked keyframes into older ones, so that repeated laps do not grow the map."""
    revisits = np.flatnonzero(pose_graph.nodes["is_revisit"][:-_SETTLING_KEYFRAMES])
    if not len(revisits) or len(pose_graph.nodes) % _MERGING_PERIOD_KEYFRAMES:
        return
    shown = clouds.shown()
    positions = pose_graph.corrections.to_map(revisits, pose_graph.nodes["origin"][revisits])
    _, nearest = KDTree(clouds.positions()[shown]).query(positions)
    older_keyframes = clouds["keyframe"][shown][nearest]
    merge_submaps(atlas, dict(zip(revisits.tolist(), older_keyframes.tolist(), strict=True)))
    emptied = [keyframe for keyframe in revisits.tolist() if not atlas.tied_to([keyframe])]
    pose_graph.nodes.update(emptied, is_revisit=False)


def retire_drifted_submaps(atlas: Atlas, pose_graph: PoseGraph) -> None:
    """Stop fusing into each active submap that the newest keyframe would place over a cell away from where it is."""
    tile_side = TILE_SIZE * atlas.resolution
    rows = [atlas.rows[active.number] for active in atlas.active.values()]
    corners = np.reshape([(row.key[0] * tile_side, row.key[1] * tile_side, row.altitude) for row in rows], (-1, 3))
    by_own_keyframe = pose_graph.corrections.to_map(np.array([row.keyframe for row in rows], int), corners)
    by_newest_keyframe = pose_graph.correction(pose_graph.newest).apply(corners)
    drifts = np.linalg.norm(by_newest_keyframe - by_own_keyframe, axis=1)
    atlas.retire(row.key for row, drift in zip(rows, drifts, strict=True) if drift > atlas.resolution)
