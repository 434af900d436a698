"""The vehicle's poses from TF alone."""

from collections import deque

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import PoseReading
from terrain_recon.navigation.poses.sources import PATIENCE
from terrain_recon.navigation.rotations import finite, unit
from terrain_recon.navigation.tf.tree import VEHICLE_FRAMES, WORLD_FRAMES, FrameTree, is_named

_MAX_WAITING = 10_000
_MOST_CANDIDATES = 100


class TfPoses:
    """Gives a pose for each update of the link that moves the vehicle, in the `map` frame or else the root.

    The frames are chosen once, after half a second, by when every link has been heard.
    """

    def __init__(self, tree: FrameTree) -> None:
        self._tree = tree
        self._world = ""
        self._body = ""
        self._first: dict[str, int] = {}  # stamp, by child frame
        self._waiting: deque[PoseReading] = deque(maxlen=_MAX_WAITING)

    def add(self, links: tuple[PoseReading, ...]) -> list[PoseReading]:
        self._waiting += (link for link in links if not self._body or link.child_frame == self._body)
        if not self._body and links:
            last = links[-1]
            if abs(last.stamp - self._first.setdefault(last.child_frame, last.stamp)) >= PATIENCE:
                self._choose_frames()
        readings = []
        while self._body and self._waiting and not self._must_wait(self._waiting[0]):
            readings.append(self._in_world(self._waiting.popleft()))
        return readings

    def flush(self) -> list[PoseReading]:
        if not self._body:
            self._choose_frames()
        readings = [self._in_world(link) for link in self._waiting if self._body]
        self._waiting.clear()
        return readings

    def has_body(self) -> bool:
        """Whether some link moves the vehicle, and not only a wheel or a turret."""
        if not self._body:
            self._choose_frames()
        return bool(self._body)

    def _choose_frames(self) -> None:
        tree = self._tree
        self._first = {}
        moves = dict.fromkeys(tree.moving_frames)
        moving = [frame for frame in moves if not is_named(frame, WORLD_FRAMES)]
        if is_named(tree.vehicle, VEHICLE_FRAMES) and tree.vehicle in tree.frames:
            # What moves below the vehicle is a wheel or a turret.
            moving = [frame for frame in tree.ancestry(tree.vehicle) if frame in moves][:1]
        if moving:
            self._body = min(moving[:_MOST_CANDIDATES], key=lambda frame: len(tree.ancestry(frame)))
            above = tree.ancestry(self._body)[1:] or [self._body]
            self._world = next((frame for frame in above if is_named(frame, ("map",))), above[-1])
            self._waiting = deque((link for link in self._waiting if link.child_frame == self._body), _MAX_WAITING)
        else:
            self._waiting.clear()

    def _must_wait(self, link: PoseReading) -> bool:
        route = self._tree.route(self._world, link.frame)
        lagging = route is not None and 0 < route.age(link.stamp) < 2 * PATIENCE
        return lagging and 0 <= self._waiting[-1].stamp - link.stamp < PATIENCE

    def _in_world(self, link: PoseReading) -> PoseReading:
        route = self._tree.route(self._world, link.frame)
        position = finite(link.position)
        quaternion = unit(link.quaternion)
        if link.frame == self._world or route is None or position is None or quaternion is None:
            return link
        pose = route.at(link.stamp) @ Transform.from_quaternion(position, quaternion)
        return PoseReading(link.stamp, self._world, self._body, pose.translation, pose.quaternion)
