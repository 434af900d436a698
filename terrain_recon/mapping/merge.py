"""Combines stored maps into one, in bounded memory."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from terrain_recon.backend.map_alignment import MapAligner, Projection
from terrain_recon.errors import MapError
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.saver import Saver
from terrain_recon.map.store import drafting
from terrain_recon.map.terrain_map import TerrainMap, open_map
from terrain_recon.version import __version__

_MOST_STRETCH = 0.01  # of a length, from one projection to the other; the next UTM zone stays within this


def merge_maps(
    paths: Sequence[Path],
    output: Path,
    warn: Callable[[str], None],
    progress: Callable[[float], None] = lambda fraction: None,
    overwrite: bool = False,
    may_stand_alone: bool = False,
) -> dict[str, Any]:
    """The first map sets the frame. Returns the counts of tiles and loops, and for each map how it was moved.

    It is an error if no other map can be placed, unless the first `may_stand_alone`.
    """
    with drafting(output, overwrite) as draft, contextlib.ExitStack() as stack:
        maps = [stack.enter_context(open_map(path)) for path in paths]
        for other in maps[1:]:
            _check_compatible(maps[0], other)
        if not (maps := [source for source in maps if len(source.graph)]):
            raise MapError(f"{', '.join(map(str, paths))}: there is no terrain to merge.")
        first = maps[0]
        meta = {key: first.reader.meta.get(key) for key in ("resolution", "frame_id", "crs")}
        meta |= {"settings": first.settings, "software": __version__}
        if "navigation" in (state := first.reader.state()):  # its origin, for --resume
            meta["state"] = {"navigation": state["navigation"]}
        atlas = Atlas(first.resolution, first.clearance)
        saver, aligner = Saver(atlas, draft, lambda: meta, period=5.0), MapAligner(atlas)
        stack.callback(saver.close)
        steps = _merging(maps, atlas, aligner)
        while True:
            with saver.mapping():
                if (fraction := next(steps, None)) is None:
                    break
            progress(fraction)
        parts = {str(source.path): part for source, part in zip(maps, aligner.sources, strict=True)}
        left_out = {
            path: _why_left_out(part.is_in_map_frame, first)
            for path, part in parts.items()
            if not aligner.is_placed(part)
        }
        if left_out and len(left_out) == len(maps) - 1 and not may_stand_alone:
            raise MapError(" ".join(f"{path} cannot be placed: {why}" for path, why in left_out.items()))
        for damage in filter(None, (source.damage_warning() for source in maps)):
            warn(damage)
        return {
            "tiles": len(atlas.graph),
            "loops": len(aligner.graph.loop_closures),
            "largest_correction_m": round(aligner.graph.largest_move, 3),
            "moves": {path: aligner.move_of(part) for path, part in parts.items() if path not in left_out},
            "left_out": left_out,
        }


def refusal_to_merge(first: Path, other: Path) -> str | None:
    """Why `merge_maps` would refuse these two, if it would."""
    with open_map(first) as ours, open_map(other) as theirs:
        try:
            _check_compatible(ours, theirs)
        except MapError as error:
            return str(error)
    return None


def _merging(maps: list[TerrainMap], atlas: Atlas, aligner: MapAligner) -> Iterator[float]:
    """Yields the share that is done. Copying counts as half."""
    first = maps[0]
    for number, source in enumerate(maps):
        keyframe = len(atlas.keyframes)
        for done, _ in enumerate(atlas.adopt(source.atlas, source.reader)):
            yield (number + done / len(source.atlas)) / len(maps) / 2
        projection = _projection(source, first) if source.crs and first.crs else None
        same_frame = (source.crs, source.frame_id) == (first.crs, first.frame_id)
        for _ in aligner.add(source.atlas, keyframe, same_frame or projection is not None, projection):
            yield (number + 1) / len(maps) / 2
    places = sum(len(part.clouds) for part in aligner.sources[1:])
    for done, _ in enumerate(aligner.align()):
        yield 0.5 + min(done / max(places, 1), 1) / 2


def _why_left_out(same_frame: bool, first: TerrainMap) -> str:
    cause = f"where its poses put it, it contradicts {first.path}" if same_frame else f"its frame is not {first.path}'s"
    return (
        f"{cause}, and no place in it was recognised. Maps must share some 20 m of ground with features, "
        "or both be georeferenced."
    )


def _projection(source: TerrainMap, first: TerrainMap) -> Projection:
    if source.crs == first.crs:
        return lambda points: points
    import pyproj

    transformer = pyproj.Transformer.from_crs(source.crs, first.crs, always_xy=True)
    return lambda points: np.column_stack([*transformer.transform(points[:, 0], points[:, 1]), points[:, 2]])


def _check_compatible(first: TerrainMap, other: TerrainMap) -> None:
    both = f"{first.path} and {other.path}"
    if first.resolution != other.resolution:
        sizes = f"{first.resolution:g} m and {other.resolution:g} m"
        raise MapError(f"{both} differ in resolution ({sizes}); build them with the same one.")
    if first.crs and other.crs and len(other.graph):
        west, south, _, _ = other.bounds
        start, end = _projection(other, first)(np.array([[west, south, 0], [west + 1, south, 0]]))
        if not (np.isfinite(start).all() and abs(np.linalg.norm(end - start) - 1) < _MOST_STRETCH):
            raise MapError(f"{both} lie too far apart for one grid ({first.crs} and {other.crs}); keep them separate.")
