"""The meshes of one marker namespace, as a viewer holds them once it has received every update."""

import heapq
from dataclasses import dataclass

import numpy as np

from terrain_recon.mesh.quadtree import QuadNode
from terrain_recon.mesh.triangulation import Mesh

_BYTES_A_TRIANGLE = 120  # A triangle takes three points of three doubles, and three colours of four floats.
_BYTES_A_MARKER = 256


@dataclass(frozen=True)
class MarkerUpdate:
    """Replaces what the viewer shows under `namespace` and `number`. An update with no mesh deletes that marker."""

    namespace: str
    number: int
    mesh: Mesh | None

    @property
    def size(self) -> int:
        """The most bytes that it takes as a marker."""
        return _BYTES_A_MARKER + (_BYTES_A_TRIANGLE * len(self.mesh.triangles) if self.mesh else 0)


class MarkerSet:
    """Gives each node's mesh a marker number, and collects the updates that the viewer has yet to be sent.

    Numbers are reused, so there are few of them and each one's last update can be kept for repeating.
    """

    def __init__(self, namespace: str) -> None:
        self.meshes: dict[QuadNode, Mesh] = {}  # It includes empty meshes, which have no marker.
        self.triangles = 0
        self.outbox_size = 0  # bytes
        self._namespace = namespace
        self._numbers: dict[QuadNode, int] = {}
        self._free_numbers: list[int] = []
        self._sent: dict[int, tuple[float, MarkerUpdate]] = {}  # By number, the least recently sent first.
        self._outbox: dict[int, MarkerUpdate] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def triangles_of(self, node: QuadNode) -> int:
        """Return how many triangles show a node at present."""
        return len(self.meshes[node].triangles) if node in self.meshes else 0

    def show(self, node: QuadNode, mesh: Mesh, now: float) -> bool:
        """Give a node a new mesh. Returns False if it equals the old one, in which case nothing is sent."""
        if node in self.meshes and _are_equal(self.meshes[node], mesh):
            return False
        if not len(mesh.triangles):
            self.remove(node, now)
        else:
            if node not in self._numbers:
                self._numbers[node] = heapq.heappop(self._free_numbers) if self._free_numbers else len(self._numbers)
            self.triangles += len(mesh.triangles) - self.triangles_of(node)
            self._send(MarkerUpdate(self._namespace, self._numbers[node], mesh), now)
        self.meshes[node] = mesh
        return True

    def move(self, node: QuadNode, mesh: Mesh) -> None:
        """Replace a node's mesh by the same triangles in another place. The viewer gets it at the next `resend`."""
        self.meshes[node] = mesh
        number = self._numbers[node]
        self._sent[number] = (self._sent[number][0], MarkerUpdate(self._namespace, number, mesh))

    def remove(self, node: QuadNode, now: float) -> None:
        """Delete a node's mesh, if it has one."""
        self.triangles -= self.triangles_of(node)
        self.meshes.pop(node, None)
        if node in self._numbers:
            number = self._numbers.pop(node)
            heapq.heappush(self._free_numbers, number)
            self._send(MarkerUpdate(self._namespace, number, None), now)

    def resend(self, node: QuadNode, now: float) -> None:
        """Send a node's mesh again, if it has a marker."""
        if node in self._numbers:
            self._send(self._sent[self._numbers[node]][1], now)

    @property
    def oldest_sent_at(self) -> float:
        """When the least recently sent marker went out. It is infinite if none ever did."""
        return next(iter(self._sent.values()), (np.inf, None))[0]

    def repeat_oldest(self, now: float) -> int:
        """Send the least recently sent update again, even if it is a deletion. Returns its size in bytes."""
        _, update = next(iter(self._sent.values()))
        self._send(update, now)
        return update.size

    def take_updates(self) -> list[MarkerUpdate]:
        """Empty the outbox, which holds at most one update for each number."""
        updates = list(self._outbox.values())
        self._outbox = {}
        self.outbox_size = 0
        return updates

    def _send(self, update: MarkerUpdate, now: float) -> None:
        self._sent.pop(update.number, None)
        self._sent[update.number] = (now, update)
        replaced = self._outbox.get(update.number)
        self._outbox[update.number] = update
        self.outbox_size += update.size - (replaced.size if replaced else 0)


def _are_equal(a: Mesh, b: Mesh) -> bool:
    pairs = ((a.vertices, b.vertices), (a.colors, b.colors), (a.triangles, b.triangles))
    return a.origin == b.origin and all(np.array_equal(*pair) for pair in pairs)
