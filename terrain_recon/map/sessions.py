"""Writes one session of an atlas as a map of its own. That rescues a drive which could not be placed in a map."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from terrain_recon.geometry.rotations import matrix_of
from terrain_recon.map.album import PhotoStore
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.blobs import Blobs
from terrain_recon.map.edits import Edits, KeyframeRow, TrajectoryRow
from terrain_recon.map.keyframes import Keyframes
from terrain_recon.map.lock import MapLock
from terrain_recon.map.store import apply_edits, lay_out, new_database


def write_session(
    atlas: Atlas, keyframes: Sequence[int], trajectory: Sequence[TrajectoryRow], path: Path, meta: Mapping[str, Any]
) -> None:
    """Write the submaps, poses and photos that are tied to these keyframes, in the frame of the session's own poses.

    `trajectory` is that of the whole atlas. A map at `path` is replaced.
    """
    numbers = {keyframe: number for number, keyframe in enumerate(keyframes)}
    poses_from_map = atlas.keyframes.corrections[keyframes[0]].inverse()
    edits = Edits(trajectory=[(*row[:8], numbers[row[8]]) for row in trajectory if row[8] in numbers])
    for keyframe, number in numbers.items():
        correction = poses_from_map @ atlas.keyframes.corrections[keyframe]
        edits.keyframes[number] = KeyframeRow(number, False, matrix_of(correction))
    with MapLock(path) as lock, lock.replacing() as draft, new_database(draft) as database:
        lay_out(database, meta)
        apply_edits(database, edits, {})
        for number in atlas.tied_to(keyframes):  # One at a time, so that memory stays bounded.
            if (submap := atlas.submap(number)) is not None:
                row = atlas.rows[number]
                apply_edits(database, Edits({number: (row._replace(keyframe=numbers[row.keyframe]), submap)}), {})
        records = Blobs()
        for _ in PhotoStore(records, Keyframes()).adopt(atlas.photos, numbers):
            apply_edits(database, Edits(records=records.unsaved), {})
            records.unsaved = {}
