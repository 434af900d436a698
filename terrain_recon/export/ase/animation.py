"""Scene timing, and the position, rotation and scale tracks of a node."""

import itertools
from dataclasses import dataclass

import numpy as np
from transforms3d import quaternions

from terrain_recon.export.ase.syntax import Entry
from terrain_recon.export.meshes.scene import Floats, Track

FRAME_RATE = 30
TICKS_PER_FRAME = 160
_LAST_VERSION_WITH_ABSOLUTE_TURNS = 110


@dataclass(frozen=True)
class Timing:
    first_tick: float
    ticks_per_second: float
    duration: float  # s
    turns_are_relative: bool


def read_timing(root: Entry) -> Timing:
    scene = root.first("SCENE") or root
    for entry in scene.all("SCENE_FRAMESPEED", "SCENE_TICKSPERFRAME"):
        if entry.numbers(1)[0] < 1e-3:
            raise entry.error("must be above zero")
    rate, ticks = scene.number("SCENE_FRAMESPEED", FRAME_RATE), scene.number("SCENE_TICKSPERFRAME", TICKS_PER_FRAME)
    first, last = scene.number("SCENE_FIRSTFRAME", 0), scene.number("SCENE_LASTFRAME", 0)
    header = root.first("3DSMAX_ASCIIEXPORT")
    is_old = header is not None and bool(header.values) and header.numbers(1)[0] <= _LAST_VERSION_WITH_ABSOLUTE_TURNS
    return Timing(first * ticks, rate * ticks, max(last - first, 0) / rate, turns_are_relative=not is_old)


def read_tracks(animation: Entry, timing: Timing, mirrored: bool) -> dict[str, Track]:
    """The tracks that are present, by their field of `Node`. Bézier and TCB keys lose their easing."""
    positions, turns, scales = _keys(animation, "POS", 3), _keys(animation, "ROT", 4), _keys(animation, "SCALE", 7)
    rotations = [_quaternion(key[1:]) for key in turns]
    if timing.turns_are_relative:
        rotations = list(itertools.accumulate(rotations, lambda total, turn: quaternions.qmult(turn, total)))
    # Scale keys do not say that a node is mirrored; only its rest matrix does.
    stretches = [_stretch(key[1:4], key[4:], mirrored) for key in scales]
    found = {"position": (positions, positions[:, 1:]), "rotation": (turns, rotations), "stretch": (scales, stretches)}
    tracks = {}
    for name, (keys, values) in found.items():
        if len(keys):
            times, order = np.unique((keys[:, 0] - timing.first_tick) / timing.ticks_per_second, return_index=True)
            tracks[name] = Track(times, np.array(values)[order])
    return tracks


def _keys(animation: Entry, kind: str, columns: int) -> Floats:
    """Rows of a tick and its values, whichever controller wrote them."""
    keywords = (f"CONTROL_{kind}_SAMPLE", *(f"CONTROL_{style}{kind}_KEY" for style in ("", "TCB_", "BEZIER_")))
    keys = [key for track in animation.children for key in track.all(*keywords)]
    rows = np.zeros((len(keys), 1 + columns))
    for row, key in zip(rows, keys, strict=True):
        count = 4 if kind == "SCALE" and len(key.values) < len(row) else len(row)  # the scale's axis is optional
        row[:count] = key.numbers(count)
    return rows


def _quaternion(axis_and_angle: Floats) -> Floats:
    """3ds Max counts angles clockwise."""
    if np.linalg.norm(axis_and_angle[:3]) < 1e-9:
        return quaternions.qeye()
    return quaternions.axangle2quat(axis_and_angle[:3], -axis_and_angle[3])


def _stretch(scale: Floats, axis_and_angle: Floats, mirrored: bool) -> Floats:
    axes = quaternions.quat2mat(_quaternion(axis_and_angle))
    return (axes * (-scale if mirrored and scale.prod() > 0 else scale)) @ axes.T
