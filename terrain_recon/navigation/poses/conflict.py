"""Notices two sources that publish the same pose, and disagree."""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from terrain_recon.messages.types import PoseReading
from terrain_recon.navigation.rotations import FORWARD, Vector, finite, rotate, unit

_LEAST_HOP = 0.25  # m
_NOSE = 3.0  # m; a point this far ahead shows a hop in heading too
_ALIKE = 0.3  # of a hop's length, by which the next may differ
_HOPS = 6  # in a row and alike; noise never repeats itself so
_REPARENTINGS = 6  # changes of a TF frame's parent


class ConflictWatch:
    """Watches for the zigzag of two interleaved sources, whose poses hop away and back by about the same each time.

    `problem` is a sentence once that has been seen.
    """

    def __init__(self) -> None:
        self.problem = ""
        self._last: deque[Vector] = deque(maxlen=3)
        self._hop: NDArray[np.float64] = np.zeros(3)
        self._hops = 0
        self._parents: dict[str, tuple[str, int]] = {}  # by child, with how often it changed

    def add_pose(self, reading: PoseReading, where: str) -> None:
        """Look at the next pose of the topic that `where` names."""
        position = finite(reading.position)
        quaternion = unit(reading.quaternion)
        if self.problem or position is None or quaternion is None:
            return
        x, y, z = position
        dx, dy, dz = rotate(quaternion, FORWARD)
        self._last.append((x + _NOSE * dx, y + _NOSE * dy, z + _NOSE * dz))
        if len(self._last) < 3:
            return
        a, b, c = self._last
        away = math.dist(a, b)
        back = math.dist(b, c)
        if min(away, back) < _LEAST_HOP or math.dist(a, c) >= math.hypot(away, back):
            return
        hop = np.array(b) - np.add(a, c) / 2
        before = self._hop
        length = float(np.linalg.norm(hop))
        is_alike = min(math.dist(hop, before), math.dist(hop, -before)) < _ALIKE * length
        self._hop = hop
        self._hops = self._hops + 1 if is_alike else 1
        if self._hops >= _HOPS:
            self.problem = (
                f"The poses on {where} hop between two tracks {length:.1f} m apart, as when two nodes publish the "
                "same pose; stop one of them, or set topics.pose to a topic that has one source."
            )

    def add_link(self, link: PoseReading) -> None:
        """Look at the next transform on /tf, for a frame whose parent keeps changing."""
        parent, changes = self._parents.get(link.child_frame, (link.frame, 0))
        self._parents[link.child_frame] = (link.frame, changes if parent == link.frame else changes + 1)
        if changes >= _REPARENTINGS and parent != link.frame and not self.problem:
            self.problem = (
                f"TF gives {link.child_frame!r} two parents, {parent!r} and {link.frame!r}; stop one of the two "
                "publishers, or set topics.pose to a pose topic."
            )
