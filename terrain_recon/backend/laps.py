"""Keeps a map from growing while the vehicle goes over the same ground again and again."""

import numpy as np
from scipy.spatial import KDTree

from terrain_recon.backend.places import Places
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.map.submap_merging import merge_submaps

_SAME_PLACE, _SAME_LEVEL = 6.0, 1.5  # m
_TIED = 40.0  # m through the graph; less than any loop, so the way leads through a closure
_CROWD = 4  # older places on one spot, beyond which another is not kept even though it matched none
_SETTLING = 5  # keyframes
_ABSORBING_PERIOD = 6  # keyframes; an older submap is then rewritten once for several new ones


def note_repeat(graph: PoseGraph, places: Places, place: int) -> None:
    """Drop the cloud of a place that older ones stand for."""
    keyframe, positions = places["keyframe"][place], places.positions()
    offsets = positions - positions[place]
    same = (np.hypot(*offsets[:, :2].T) < _SAME_PLACE) & (np.abs(offsets[:, 2]) < _SAME_LEVEL)
    same &= np.logical_or(*places.earlier(place))
    is_tied = same.any() and graph.drift_lengths(keyframe)[places["keyframe"][same]].min() < _TIED
    if (is_tied or same.sum() >= _CROWD) and keyframe not in graph.atlas.keyframes.hidden:
        places.drop(place)
        graph.nodes.update(keyframe, repeats=True)


def absorb_repeats(graph: PoseGraph, places: Places) -> None:
    """Fold what such keyframes have finished into the older ones, once their places have settled."""
    waiting = np.flatnonzero(graph.nodes["repeats"][:-_SETTLING])
    if len(waiting) and len(graph.nodes) % _ABSORBING_PERIOD == 0:
        shown = places["kept"] & ~np.isin(places["keyframe"], list(graph.atlas.keyframes.hidden))
        positions = graph.corrections.place(waiting, graph.nodes["pivot"][waiting])
        homes = places["keyframe"][shown][KDTree(places.positions()[shown]).query(positions)[1]]
        merge_submaps(graph.atlas, dict(zip(waiting.tolist(), homes.tolist(), strict=True)))
        graph.nodes.update([k for k in waiting.tolist() if not graph.atlas.tied_to([k])], repeats=False)
