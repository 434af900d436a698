"""Reads the timing of an ASE scene, and the position, rotation and scale tracks of its nodes."""

import itertools
from dataclasses import dataclass

import numpy as np
from transforms3d import quaternions

from terrain_recon.export.ase.syntax import AseEntry
from terrain_recon.export.meshes.scene import AnimationTrack, Floats

FRAME_RATE = 30
TICKS_PER_FRAME = 160
_LAST_VERSION_WITH_ABSOLUTE_ROTATIONS = 110


@dataclass(frozen=True)
class SceneTiming:
    """How a scene's ticks become seconds, and whether each rotation key counts from the one before."""

    first_tick: float
    ticks_per_second: float
    duration: float  # s
    rotations_are_relative: bool


def read_timing(root: AseEntry) -> SceneTiming:
    """Read the *SCENE block, with 3ds Max's defaults for what it leaves out."""
    scene = root.first("SCENE") or root
    for entry in scene.all("SCENE_FRAMESPEED", "SCENE_TICKSPERFRAME"):
        if entry.numbers(1)[0] < 1e-3:
            raise entry.error("must be above zero")
    rate = scene.number("SCENE_FRAMESPEED", FRAME_RATE)
    ticks = scene.number("SCENE_TICKSPERFRAME", TICKS_PER_FRAME)
    first = scene.number("SCENE_FIRSTFRAME", 0)
    last = scene.number("SCENE_LASTFRAME", 0)
    header = root.first("3DSMAX_ASCIIEXPORT")
    is_old = (
        header is not None and bool(header.values) and header.numbers(1)[0] <= _LAST_VERSION_WITH_ABSOLUTE_ROTATIONS
    )
    return SceneTiming(first * ticks, rate * ticks, max(last - first, 0) / rate, rotations_are_relative=not is_old)


def read_tracks(animation: AseEntry, timing: SceneTiming, mirrored: bool) -> dict[str, AnimationTrack]:
    """Return the tracks that are present, by their field of `Node`. Bézier and TCB keys lose their easing."""
    positions = _keys(animation, "POS", 3)
    rotation_keys = _keys(animation, "ROT", 4)
    scales = _keys(animation, "SCALE", 7)
    rotations = [_quaternion(key[1:]) for key in rotation_keys]
    if timing.rotations_are_relative:
        rotations = list(itertools.accumulate(rotations, lambda total, step: quaternions.qmult(step, total)))
    # Scale keys do not say that a node is mirrored; only its rest matrix does.
    stretches = [_stretch(key[1:4], key[4:], mirrored) for key in scales]
    found = {
        "position": (positions, positions[:, 1:]),
        "rotation": (rotation_keys, rotations),
        "stretch": (scales, stretches),
    }
    tracks = {}
    for name, (keys, values) in found.items():
        if len(keys):
            times, order = np.unique((keys[:, 0] - timing.first_tick) / timing.ticks_per_second, return_index=True)
            tracks[name] = AnimationTrack(times, np.array(values)[order])
    return tracks


def _keys(animation: AseEntry, kind: str, columns: int) -> Floats:
    """Return a row of a tick and its values for each key of one kind, whichever controller wrote it."""
    keywords = (f"CONTROL_{kind}_SAMPLE", *(f"CONTROL_{style}{kind}_KEY" for style in ("", "TCB_", "BEZIER_")))
    keys = [key for track in animation.children for key in track.all(*keywords)]
    rows = np.zeros((len(keys), 1 + columns))
    for row, key in zip(rows, keys, strict=True):
        count = 4 if kind == "SCALE" and len(key.values) < len(row) else len(row)  # the scale's axis is optional
        row[:count] = key.numbers(count)
    return rows


def _quaternion(axis_and_angle: Floats) -> Floats:
    """Convert an axis and an angle, which 3ds Max counts clockwise, to a quaternion w, x, y, z."""
    if np.linalg.norm(axis_and_angle[:3]) < 1e-9:
        return quaternions.qeye()
    return quaternions.axangle2quat(axis_and_angle[:3], -axis_and_angle[3])


def _stretch(scale: Floats, axis_and_angle: Floats, mirrored: bool) -> Floats:
    """Return the 3x3 matrix of a scale key, which scales along axes that may be rotated."""
    axes = quaternions.quat2mat(_quaternion(axis_and_angle))
    return (axes * (-scale if mirrored and scale.prod() > 0 else scale)) @ axes.T
