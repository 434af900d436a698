"""Finds where a sensor sits on the body, and assumes the obvious where nothing says."""

from collections.abc import Callable

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND
from terrain_recon.navigation.sample import Unplaced
from terrain_recon.navigation.tf.tree import VEHICLE_FRAMES, WORLD_FRAMES, FrameRoute, FrameTree, is_named

_MAX_AGE = 2 * SECOND  # of the latest transform of a link that moves
_LISTED_FRAMES = 12
_LIDAR_ODOMETRY_FRAMES = ("body", "aft_mapped")  # as FAST-LIO, Point-LIO and LOAM name the sensor


class Mounting:
    """Looks up the sensors' extrinsics, and warns where it has to assume one."""

    def __init__(self, tree: FrameTree, warn: Callable[[str], None]) -> None:
        self._tree = tree
        self._warn = warn
        self.is_quiet = False  # It is set where there are no poses, since any frame may then stand for the body.
        self.assumed: set[str] = set()  # roots that were taken for the body

    def find(self, body: str, frame: str, stamp: int, force: bool, nameless: bool) -> Transform | Unplaced:
        """Return the pose of a frame on the body, or why it is unknown.

        With `force`, no more transforms are waited for. `nameless` says that the poses do not name their body, so that
        `body` is a guess.
        """
        tree = self._tree
        if route := tree.route(body, frame):
            return self._follow(route, frame, stamp, force)
        root = [frame, *(above for above in tree.ancestry(frame) if not is_named(above, WORLD_FRAMES))][-1]
        assumable = not frame or not tree.has_tf or (nameless and body not in tree.frames and frame in tree.frames)
        assumable = assumable or self._is_lidar_odometry(body)
        if nameless and not tree.has_tf and is_named(root, VEHICLE_FRAMES):
            self.assumed.add(root)
        if assumable and (force or root in self.assumed) and (route := tree.route(root, frame)):
            if root not in self.assumed:
                self.assumed.add(root)
                if not self.is_quiet:
                    self._warn(_assumption(root, body))
            return self._follow(route, frame, stamp, force)
        known = tree.frames
        listed = ", ".join(known[:_LISTED_FRAMES]) + (", ..." if len(known) > _LISTED_FRAMES else "")
        hint = (
            f"No transform links {frame!r} to the pose's frame {body!r} (known frames: {listed or 'none'}); publish "
            f"one on /tf_static, or set mounts.{root} to [x, y, z, roll, pitch, yaw]."
        )
        return Unplaced("no_transform", hint, may_wait=not force)

    def _is_lidar_odometry(self, body: str) -> bool:
        """Return whether the poses are those of a lidar odometry, whose body is the sensor and carries nothing."""
        links = map(self._tree.link, self._tree.frames)
        return is_named(body, _LIDAR_ODOMETRY_FRAMES) and not any(link and link.parent == body for link in links)

    def _follow(self, route: FrameRoute, frame: str, stamp: int, force: bool) -> Transform | Unplaced:
        """Return the transform along a route at a stamp, unless one of its moving links is out of date."""
        age = route.age(stamp)
        if age == 0 or (force and (age < _MAX_AGE or route.has_never_moved)):
            return route.at(stamp)
        hint = f"The transform to {frame!r} on /tf is {age / SECOND:.1f} s older than the frame; check its publisher."
        return Unplaced("no_transform", hint, may_wait=not force)


def _assumption(root: str, body: str) -> str:
    if not root:
        return f"A sensor's frame_id is empty, so it is taken to be {body!r}; have the driver fill it in if it is not."
    return (
        f"Nothing says where {root!r} sits on the vehicle, so the poses are taken to be its own; if they are not, "
        f"publish it on /tf_static or set mounts.{root} to [x, y, z, roll, pitch, yaw]."
    )
