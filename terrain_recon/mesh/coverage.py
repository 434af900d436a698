"""The squares that a viewer should hold, as fine as its budgets allow, and those that are on their way out."""

import math

from terrain_recon.config.node import MeshSettings
from terrain_recon.map.cells import TileKey
from terrain_recon.mesh.layout import MAX_COARSENESS, Point, choose_squares, distance, neighbor_steps
from terrain_recon.mesh.patches import Steps
from terrain_recon.mesh.pyramid import Pyramid, Square, ancestry
from terrain_recon.mesh.scene import Scene

_FULL, _ROOMY = 0.9, 0.7  # shares of a budget above which detail is given up, and below which it is taken back


class Coverage:
    def __init__(self, pyramid: Pyramid, scene: Scene, settings: MeshSettings, finest: int, has_seams: bool) -> None:
        """`finest` is the least coarseness. With `has_seams`, a square's sides depend on its neighbours' levels."""
        self.settings = settings
        self.center: Point = (math.inf, math.inf)
        self.squares: dict[Square, Steps] = {}
        self._pyramid, self._scene, self._finest, self._has_seams = pyramid, scene, finest, has_seams
        self._coarseness = finest
        self._levels: list[int] = []  # those in use
        self._replaced: dict[Square, set[Square]] = {}  # shown until these, which take its place, all are

    @property
    def is_too_fine(self) -> bool:
        return self._coarseness < MAX_COARSENESS and not self._fits(set(self.squares), _FULL)

    def square_of(self, key: TileKey) -> Square | None:
        for level in self._levels:
            if (square := (level, key[0] >> level, key[1] >> level)) in self.squares:
                return square
        return None

    def coarsen(self) -> None:
        """From the next choice on."""
        self._coarseness = min(self._coarseness + 1, MAX_COARSENESS)

    def choose(self, generous: bool) -> list[Square]:
        """Choose anew, if `generous` also finer than before. Returns the squares that now need meshing."""
        while generous and self._coarseness > self._finest:
            if not self._fits(choose_squares(self._pyramid, self.center, self._coarseness - 1), _ROOMY):
                break
            self._coarseness -= 1
        squares = choose_squares(self._pyramid, self.center, self._coarseness)
        while self._coarseness < MAX_COARSENESS and not self._fits(squares, _FULL):
            self._coarseness += 1
            squares = choose_squares(self._pyramid, self.center, self._coarseness)
        if squares == self.squares.keys():
            return []
        old = self.squares
        self.squares = {square: neighbor_steps(square, squares) if self._has_seams else () for square in squares}
        self._levels = sorted({square[0] for square in squares})
        self._find_heirs()
        return [square for square, steps in self.squares.items() if old.get(square) != steps]

    def make_room(self, square: Square, triangles: int, now: float) -> bool:
        """Remove squares that are on their way out, farthest first, until this one fits the budgets."""
        scene, settings = self._scene, self.settings
        while (
            scene.triangles - scene.cost(square) + triangles > settings.max_triangles
            or scene.markers + (not scene.cost(square)) > settings.max_markers
        ):
            if not self._replaced:
                return False
            self._retire(max(self._replaced, key=lambda old: distance(old, self.center)), now)
        return True

    def retire_replaced(self, now: float) -> None:
        for square, heirs in list(self._replaced.items()):
            if heirs <= self._scene.meshes.keys():
                self._retire(square, now)

    def _retire(self, square: Square, now: float) -> None:
        del self._replaced[square]
        self._scene.remove(square, now)

    def _find_heirs(self) -> None:
        shown = self._scene.meshes
        self._replaced = {square: set() for square in shown if square not in self.squares}
        highest = max((square[0] for square in (*self.squares, *self._replaced)), default=0)
        missing = self.squares.keys() - shown.keys()
        for square in missing:
            for larger in self._replaced.keys() & ancestry(square, highest):
                self._replaced[larger].add(square)
        for square, heirs in self._replaced.items():
            heirs.update(missing.intersection(ancestry(square, highest)))

    def _fits(self, squares: set[Square], share: float) -> bool:
        """Squares that are not meshed yet are taken to cost what the others do on average."""
        scene, meshes = self._scene, self._scene.meshes
        usual = scene.triangles / max(len(meshes), 8)
        triangles = sum(len(meshes[square].triangles) if square in meshes else usual for square in squares)
        return len(squares) <= share * self.settings.max_markers and triangles <= share * self.settings.max_triangles
