"""What a viewer holds: numbered meshes, and which of them it must be sent again."""

import heapq
import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from terrain_recon.mesh.pyramid import Square
from terrain_recon.mesh.triangulation import Mesh

_BYTES_A_TRIANGLE = 120  # three points of three doubles, and three colours of four floats
_BYTES_A_MARKER = 256


@dataclass(frozen=True)
class Update:
    """Replaces what the viewer shows under `namespace` and `number`. No mesh removes it."""

    namespace: str
    number: int
    mesh: Mesh | None

    @property
    def size(self) -> int:
        """Bytes as a marker, at most."""
        return _BYTES_A_MARKER + (_BYTES_A_TRIANGLE * len(self.mesh.triangles) if self.mesh else 0)


class Scene:
    """Numbers are reused, so their count is bounded and a lost removal is made good by a repeat."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self.meshes: dict[Square, Mesh] = {}  # empty ones too
        self.triangles = 0
        self._numbers: dict[Square, int] = {}
        self._free: list[int] = []
        self._sent: dict[int, tuple[float, Update]] = {}  # least recently sent first
        self._owed: deque[int] = deque()
        self._owed_since = 0.0
        self._outbox: dict[int, Update] = {}
        self.outbox_size = 0

    @property
    def markers(self) -> int:
        return len(self._numbers)

    @property
    def owes(self) -> bool:
        return bool(self._owed)

    def cost(self, square: Square) -> int:
        return len(self.meshes[square].triangles) if square in self.meshes else 0

    def show(self, square: Square, mesh: Mesh, now: float) -> None:
        if (old := self.meshes.get(square)) and _same(old, mesh):
            return
        if not len(mesh.triangles):
            self.remove(square, now)
        else:
            if square not in self._numbers:
                self._numbers[square] = heapq.heappop(self._free) if self._free else len(self._numbers)
            self.triangles += len(mesh.triangles) - self.cost(square)
            self._send(Update(self._namespace, self._numbers[square], mesh), now)
        self.meshes[square] = mesh

    def replace(self, square: Square, mesh: Mesh) -> None:
        """With one of as many triangles, which goes out only once it is owed."""
        self.meshes[square], number = mesh, self._numbers[square]
        self._sent[number] = (-math.inf, Update(self._namespace, number, mesh))

    def remove(self, square: Square, now: float) -> None:
        self.triangles -= self.cost(square)
        self.meshes.pop(square, None)
        if square in self._numbers:
            heapq.heappush(self._free, number := self._numbers.pop(square))
            self._send(Update(self._namespace, number, None), now)

    @property
    def owed(self) -> list[Square]:
        owed = {number for number in self._owed if self._sent[number][0] < self._owed_since}
        return [square for square, number in self._numbers.items() if number in owed]

    def owe(self, squares: list[Square], now: float) -> None:
        """These must all be sent again, in this order."""
        self._owed = deque(self._numbers[square] for square in squares if square in self._numbers)
        self._owed_since = now

    def repay(self, now: float) -> None:
        sent, update = self._sent[self._owed.popleft()]
        if sent < self._owed_since:
            self._send(update, now)

    def repeat_oldest(self, sent_before: float, now: float) -> int:
        """Returns the bytes that it took; 0 if everything was sent since."""
        sent, update = next(iter(self._sent.values()), (now, None))
        if update is None or sent >= sent_before:
            return 0
        self._send(update, now)
        return update.size

    def take(self) -> list[Update]:
        """Each number at most once, with removals first so that the viewer never exceeds a budget."""
        updates = sorted(self._outbox.values(), key=lambda update: update.mesh is not None)
        self._outbox, self.outbox_size = {}, 0
        return updates

    def _send(self, update: Update, now: float) -> None:
        self._sent.pop(update.number, None)
        self._sent[update.number] = (now, update)
        replaced = self._outbox.get(update.number)
        self._outbox[update.number] = update
        self.outbox_size += update.size - (replaced.size if replaced else 0)


def _same(a: Mesh, b: Mesh) -> bool:
    pairs = ((a.vertices, b.vertices), (a.colors, b.colors), (a.triangles, b.triangles))
    return all(np.array_equal(*pair) for pair in pairs)
