"""Takes the vehicle's poses from TF alone."""

from collections import deque
from collections.abc import Callable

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

    def __init__(self, tree: FrameTree, warn: Callable[[str], None], skips_attitudes: bool) -> None:
        """With `skips_attitudes`, a link that only gives an IMU's attitude is not taken for the vehicle's poses."""
        self._tree = tree
        self._warn = warn
        self._skips_attitudes = skips_attitudes
        self._imu_frames: set[str] = set()  # those whose links were skipped for that
        self._world = ""
        self._body = ""
        self._first: dict[str, int] = {}  # stamp, by child frame
        self._waiting: deque[PoseReading] = deque(maxlen=_MAX_WAITING)

    def add(self, links: tuple[PoseReading, ...]) -> list[PoseReading]:
        """Take the links of one TF message, and return the poses that are now complete."""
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
        """Return the poses that still wait for the links above them."""
        if not self._body:
            self._choose_frames()
        readings = [self._in_world(link) for link in self._waiting if self._body]
        self._waiting.clear()
        return readings

    def has_body(self) -> bool:
        """Return whether some link moves the vehicle, and not only a wheel or a turret."""
        if not self._body:
            self._choose_frames()
        return bool(self._body)

    def _choose_frames(self) -> None:
        """Take the vehicle's nearest moving link as its body, or where no frame is named as one, the topmost."""
        tree = self._tree
        self._first = {}
        # What hangs on such an IMU is a mount, even if it is published on /tf.
        moves = dict.fromkeys(frame for frame in tree.moving_frames if not self._is_on_an_imu(frame))
        moving = [frame for frame in moves if not is_named(frame, WORLD_FRAMES)]
        if is_named(tree.vehicle, VEHICLE_FRAMES) and tree.vehicle in tree.frames:
            # What moves below the vehicle is a wheel or a turret.
            moving = [frame for frame in tree.ancestry(tree.vehicle) if frame in moves][:1]
        if not moving:
            self._waiting.clear()
            return
        body = min(moving[:_MOST_CANDIDATES], key=lambda frame: len(tree.ancestry(frame)))
        above = tree.ancestry(body)[1:] or [body]
        if self._skips_attitudes and self._is_only_an_attitude(body):
            self._warn(
                f"The transform from {above[0]!r} to {body!r} on /tf is only a rotation, as an IMU gives, so it is not "
                "used for poses; set topics.pose to /tf if the sensor really only turns."
            )
            self._imu_frames.add(body)
            tree.detach(body)
            self._choose_frames()
            return
        self._body = body
        self._world = next((frame for frame in above if is_named(frame, ("map",))), above[-1])
        self._waiting = deque((link for link in self._waiting if link.child_frame == body), _MAX_WAITING)

    def _is_on_an_imu(self, frame: str) -> bool:
        return bool(self._imu_frames) and not self._imu_frames.isdisjoint(self._tree.ancestry(frame))

    def _is_only_an_attitude(self, frame: str) -> bool:
        """Return whether the links above a frame only say how it is turned, as those of an IMU's driver do.

        The odometry of a parked vehicle does not translate either, so two of three further signs are needed: the
        frame rotates, it is named as an IMU, or no frame above it is named as a world.
        """
        ancestry = self._tree.ancestry(frame)
        links = [link for link in map(self._tree.link, ancestry) if link]
        if any(link.translates for link in links):
            return False
        has_world = any(word in above.lower() for above in ancestry[1:] for word in WORLD_FRAMES)
        return [links[0].rotates, "imu" in frame.lower(), not has_world].count(True) >= 2

    def _must_wait(self, link: PoseReading) -> bool:
        """Return whether a link between the world and this one's parent has yet to reach its stamp."""
        route = self._tree.route(self._world, link.frame)
        lagging = route is not None and 0 < route.age(link.stamp) < 2 * PATIENCE
        return lagging and 0 <= self._waiting[-1].stamp - link.stamp < PATIENCE

    def _in_world(self, link: PoseReading) -> PoseReading:
        """Return the body's pose in the world frame, given its pose in its parent."""
        route = self._tree.route(self._world, link.frame)
        position = finite(link.position)
        quaternion = unit(link.quaternion)
        if link.frame == self._world or route is None or position is None or quaternion is None:
            return link
        pose = route.at(link.stamp) @ Transform.from_quaternion(position, quaternion)
        return PoseReading(link.stamp, self._world, self._body, pose.translation, pose.quaternion)
