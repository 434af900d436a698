"""The place in the recipe where a frame's pose is refined."""

from terrain_recon.geometry.transform import Transform
from terrain_recon.sensors.frames import Drop, Placed


class Tracker:
    """Takes navigation's poses as they come."""

    def __init__(self) -> None:
        self.correction = Transform.identity()  # local_from_navigation

    def refine(self, placed: Placed) -> Placed | Drop:
        """The frame in the local frame. It changes nothing, as the frame may still be refused."""
        return placed

    def accept(self, refined: Placed) -> None:
        """The frame was fused."""
