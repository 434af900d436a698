"""Chooses the quadtree nodes that show the map: small ones near the vehicle, and larger ones far from it.

Every node is meshed from as many samples, so a larger node is a coarser one. This is chunked level of detail (Ulrich,
"Rendering Massive Terrains using Chunked Level of Detail Control", 2002), with distance in place of screen error.
"""

from collections.abc import Container

from terrain_recon.map.cells import TileKey
from terrain_recon.mesh.ground_mesher import MAX_LEVEL_STEP, SIDES, LevelSteps
from terrain_recon.mesh.marker_set import MarkerSet
from terrain_recon.mesh.quadtree import TOP_LEVEL, QuadNode, TilePoint, TileQuadtree

_FINEST_RANGE = 4.0  # Tiles this many sides from the vehicle are shown in full detail, where the budgets allow.
_LEAST_RANGE = 2.0  # With a shorter range, neighbours could differ by more than MAX_LEVEL_STEP.
_SHRINKING_STEPS = 16  # So many steps of coarseness shorten the range. Each further one drops the finest level.
_MAX_COARSENESS = _SHRINKING_STEPS + TOP_LEVEL
_FULL = 0.9  # Detail is given up above this share of a budget.
_ROOMY = 0.7  # Detail is taken back below this share.


class NodeSelection:
    """The nodes that a viewer should hold, as fine as its budgets of triangles and markers allow.

    A node that is no longer selected stays on the screen until the nodes that replace it have been meshed.
    """

    def __init__(self, quadtree: TileQuadtree, markers: MarkerSet, least_coarseness: int, has_seams: bool) -> None:
        """With `has_seams`, a node's mesh depends on its neighbours' levels."""
        self.nodes: dict[QuadNode, LevelSteps] = {}
        self.max_triangles = 0
        self.max_markers = 0
        self._quadtree = quadtree
        self._markers = markers
        self._least_coarseness = least_coarseness
        self._has_seams = has_seams
        self._coarseness = least_coarseness
        self.center: TilePoint = (0.0, 0.0)
        self._levels_in_use: list[int] = []
        self._outgoing: dict[QuadNode, set[QuadNode]] = {}  # Each has the nodes that will replace it.

    @property
    def is_too_fine(self) -> bool:
        """Whether the selected nodes have outgrown the budgets."""
        return self._coarseness < _MAX_COARSENESS and not self._fits(set(self.nodes), _FULL)

    @property
    def is_within_budget(self) -> bool:
        """Whether what the viewer holds at present fits the budgets, which may just have been lowered."""
        return self._markers.triangles <= self.max_triangles and len(self._markers) <= self.max_markers

    def node_of(self, key: TileKey) -> QuadNode | None:
        """Return the selected node that contains a tile, if there is one."""
        for level in self._levels_in_use:
            if (level, key[0] >> level, key[1] >> level) in self.nodes:
                return QuadNode.holding(key, level)
        return None

    def nodes_of(self, keys: set[TileKey]) -> list[QuadNode]:
        """Return the selected nodes that contain any of these tiles."""
        found = []
        for level in range(max(self._levels_in_use, default=-1) + 1):
            found += [QuadNode(level, x, y) for x, y in keys if (level, x, y) in self.nodes]
            keys = {(x >> 1, y >> 1) for x, y in keys}
        return found

    def coarsen(self) -> None:
        """Make the next selection one step coarser."""
        self._coarseness = min(self._coarseness + 1, _MAX_COARSENESS)

    def select(self, center: TilePoint, may_refine: bool) -> list[QuadNode]:
        """Select the nodes anew around `center`. Returns those that are new, or whose neighbours changed level."""
        self.center = center
        while may_refine and self._coarseness > self._least_coarseness:
            if not self._fits(_covering_nodes(self._quadtree, center, self._coarseness - 1), _ROOMY):
                break
            self._coarseness -= 1
        nodes = _covering_nodes(self._quadtree, center, self._coarseness)
        while self._coarseness < _MAX_COARSENESS and not self._fits(nodes, _FULL):
            self._coarseness += 1
            nodes = _covering_nodes(self._quadtree, center, self._coarseness)
        if nodes == self.nodes.keys():
            return []
        old = self.nodes
        self.nodes = {node: _level_steps(node, nodes) if self._has_seams else () for node in nodes}
        self._levels_in_use = sorted({node.level for node in nodes})
        self._find_replacements()
        return [node for node, steps in self.nodes.items() if old.get(node) != steps]

    def make_room(self, node: QuadNode, triangles: int, now: float) -> bool:
        """Remove outgoing nodes, farthest first, until a new mesh for `node` fits. Returns whether it then does."""
        markers = self._markers
        shown = markers.triangles_of(node)
        new_markers = 0 if shown else 1
        while (
            markers.triangles - shown + triangles > self.max_triangles or len(markers) + new_markers > self.max_markers
        ):
            if not self._outgoing:
                return False
            self._remove(max(self._outgoing, key=lambda old: old.distance(self.center)), now)
        return True

    def remove_replaced(self, now: float) -> None:
        """Remove each outgoing node whose replacements have all been meshed."""
        for node, replacements in list(self._outgoing.items()):
            if replacements <= self._markers.meshes.keys():
                self._remove(node, now)

    def _remove(self, node: QuadNode, now: float) -> None:
        del self._outgoing[node]
        self._markers.remove(node, now)

    def _find_replacements(self) -> None:
        """Pair each shown node that is no longer selected with the unmeshed nodes inside it or around it."""
        shown = self._markers.meshes
        self._outgoing = {node: set() for node in shown if node not in self.nodes}
        highest = max((node.level for node in (*self.nodes, *self._outgoing)), default=0)
        missing = self.nodes.keys() - shown.keys()
        for node in missing:
            for larger in self._outgoing.keys() & node.ancestry(highest):
                self._outgoing[larger].add(node)
        for node, replacements in self._outgoing.items():
            replacements.update(missing.intersection(node.ancestry(highest)))

    def _fits(self, nodes: set[QuadNode], share: float) -> bool:
        """Return whether nodes fit a share of the budgets. One that has no mesh yet counts as an average one."""
        meshes = self._markers.meshes
        average = self._markers.triangles / max(len(meshes), 8)
        triangles = sum(len(meshes[node].triangles) if node in meshes else average for node in nodes)
        return len(nodes) <= share * self.max_markers and triangles <= share * self.max_triangles


def _covering_nodes(quadtree: TileQuadtree, center: TilePoint, coarseness: int) -> set[QuadNode]:
    """Return nodes that cover every tile once. More `coarseness` gives fewer, and takes from the far ones first.

    While it can, each level reaches four times as far as the last, so that a long drive stays recognisable.
    """
    finest_range = _FINEST_RANGE * 0.5 ** (coarseness / 2) if coarseness < _SHRINKING_STEPS else 0.0
    finest_level = max(coarseness - _SHRINKING_STEPS, 0)
    chosen = set()
    pending = list(quadtree.roots)
    while pending:
        node = pending.pop()
        below = node.level - 1
        if below >= finest_level and node.distance(center) < max(_LEAST_RANGE * 2**below, finest_range * 4**below):
            pending += (child for child in node.children() if child in quadtree)
        else:
            chosen.add(node)
    return chosen


def _level_steps(node: QuadNode, nodes: Container[tuple[int, int, int]]) -> LevelSteps:
    """Return, for each side of a node, by how many levels its neighbour among `nodes` is coarser."""
    level, x, y = node
    steps = range(1, MAX_LEVEL_STEP + 1)
    return tuple(
        next((step for step in steps if (level + step, (x + dx) >> step, (y + dy) >> step) in nodes), 0)
        for dx, dy in SIDES
    )
