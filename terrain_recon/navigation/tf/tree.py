"""Keeps the tree of coordinate frames, from TF and from the `mounts` settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, PoseReading
from terrain_recon.navigation.rotations import Quaternion, Vector, finite, lerp, slerp, unit
from terrain_recon.navigation.timeline import Timeline

VEHICLE_FRAMES = ("base_link", "base_footprint", "base", "body", "vehicle", "chassis")
WORLD_FRAMES = ("map", "odom", "world", "earth", "utm")
_DISPLAY_FRAMES = ("terrain", "terrain_vehicle", "terrain_view")  # the mapper's own, which a recording may have caught

_HISTORY = 30 * SECOND
_USED_HISTORY = 600 * SECOND  # Frames that wait for the heading bias are located again.
MAX_FRAMES = 10_000


def is_named(frame: str, names: tuple[str, ...]) -> bool:
    """Return whether the frame has one of these names, with or without a robot's prefix."""
    return frame.rpartition("/")[2] in names


@dataclass(frozen=True)
class StaticLink:
    """A frame's fixed pose in its parent. It is stored with a map, as a resumed run may miss /tf_static."""

    parent: str
    pose: Transform


@dataclass
class Link:
    """A frame's pose in its parent, which is either fixed or has a history."""

    parent: str
    fixed: Transform | None = None
    history: Timeline[tuple[Vector, Quaternion]] = field(default_factory=Timeline)
    used: bool = False

    def at(self, stamp: int) -> Transform:
        """Return the pose at a stamp. Beyond its history, a link stays as it was."""
        if self.fixed:
            return self.fixed
        self.used = True
        before, after, fraction = self.history.around(stamp)
        p, q = self.history.values[before]
        next_p, next_q = self.history.values[after]
        return Transform.from_quaternion(lerp(p, next_p, fraction), slerp(q, next_q, fraction))

    @property
    def translates(self) -> bool:
        """Whether the frame's position in its parent has changed at all."""
        return len({position for position, _ in self.history.values}) > 1

    @property
    def rotates(self) -> bool:
        return len({quaternion for _, quaternion in self.history.values}) > 1

    def age(self, stamp: int) -> int:
        """Return how far a stamp lies past this link's latest transform."""
        return 0 if self.fixed else max(0, stamp - self.history.stamps[-1])


@dataclass
class FrameRoute:
    """The links from two frames up to the first frame that they share."""

    from_source: list[Link]
    from_target: list[Link]
    _fixed: Transform | None = None

    @property
    def is_fixed(self) -> bool:
        return all(link.fixed for link in self.from_source + self.from_target)

    @property
    def has_never_moved(self) -> bool:
        """Whether the moving links have all stayed the same, as mounts that are published on /tf now and then do."""
        histories = (link.history.values for link in self.from_source + self.from_target if not link.fixed)
        return all(values[0] == values[len(values) // 2] == values[-1] for values in histories)

    def age(self, stamp: int) -> int:
        return 0 if self._fixed else max((link.age(stamp) for link in self.from_source + self.from_target), default=0)

    def at(self, stamp: int) -> Transform:
        """Return the pose of the source frame in the target frame."""
        if self._fixed:
            return self._fixed
        result = _compose(self.from_target, stamp).inverse() @ _compose(self.from_source, stamp)
        self._fixed = result if self.is_fixed else None
        return result


def _vehicle_rank(frame: str) -> tuple[int, str]:
    return VEHICLE_FRAMES.index(frame.rpartition("/")[2]), frame


def _compose(links: list[Link], stamp: int) -> Transform:
    """Return the pose of the first link's frame in the parent of the last."""
    result = Transform.identity()
    for link in links:
        result = link.at(stamp) @ result
    return result


class FrameTree:
    """Answers what tf2's buffer does. A mount from the settings hangs on the `vehicle` frame, and overrides TF."""

    def __init__(self, mounts: Mapping[str, tuple[float, ...]]) -> None:
        self._mounts = {name: Transform.from_euler(row[:3], *row[3:]) for name, row in mounts.items()}
        self._links: dict[str, Link] = {}
        self._routes: dict[tuple[str, str], FrameRoute | None] = {}
        self._detached: set[str] = set()  # frames whose link to a parent is ignored
        self._body = ""
        self._named = ""  # the frame that is most plainly named as the vehicle
        self.vehicle = VEHICLE_FRAMES[0]
        self.is_overfull = False

    @property
    def has_tf(self) -> bool:
        return bool(self._links)

    @property
    def frames(self) -> list[str]:
        return sorted({*self._mounts, *self._links, *(link.parent for link in self._links.values())})

    @property
    def moving_frames(self) -> list[str]:
        return sorted(name for name, link in self._links.items() if not link.fixed)

    def set_body(self, frame: str) -> None:
        """Name the frame whose pose is known. Mounts are given in it, unless it has a mount itself."""
        if frame != self._body:
            self._body = frame
            self._changed()

    def add(self, reading: PoseReading, static: bool) -> None:
        """Take a transform from /tf, or from /tf_static. Malformed ones are ignored."""
        position = finite(reading.position)
        quaternion = unit(reading.quaternion)
        child = reading.child_frame
        parent = reading.frame
        if position is None or quaternion is None or not child or not parent or child == parent:
            return
        if is_named(child, _DISPLAY_FRAMES) or child in self._detached:
            return
        if static:
            self._set(child, Link(parent, Transform.from_quaternion(position, quaternion)))
            return
        link = self._links.get(child)
        if link is None or link.fixed or link.parent != parent:
            self._set(child, link := Link(parent))
        link.history.insert(reading.stamp, (position, quaternion))
        link.history.keep(_USED_HISTORY if link.used else _HISTORY)

    def detach(self, child: str) -> None:
        """Make a frame the root of its own tree, whatever TF says of its parent from now on."""
        self._detached.add(child)
        self._links.pop(child, None)
        self._changed()

    def link(self, child: str) -> Link | None:
        """Return the link from a frame to its parent, if it has one."""
        if child in self._mounts and child != self.vehicle:
            return Link(self.vehicle, self._mounts[child])
        return self._links.get(child)

    def ancestry(self, frame: str, fixed_only: bool = False) -> list[str]:
        """Return the frame, its parent, and so on up to the root, or up to the first moving link if `fixed_only`."""
        chain = {frame: None}
        while (link := self.link(frame)) and link.parent not in chain and (link.fixed or not fixed_only):
            chain[frame := link.parent] = None
        return list(chain)

    def route(self, target: str, source: str) -> FrameRoute | None:
        """Return the links between two frames, or None if they are in separate trees."""
        if (target, source) not in self._routes:
            if len(self._routes) > MAX_FRAMES:
                self._routes.clear()
            self._routes[target, source] = self._find_route(target, source)
        return self._routes[target, source]

    def mount(self, body: str, frame: str) -> Transform | None:
        """Return the pose of a frame on the body, by the latest transform of any link that moves."""
        route = self.route(body, frame)
        return route.at(2**63) if route else None

    def static_links(self) -> dict[str, StaticLink]:
        """Return the links that came on /tf_static, by their child frames."""
        return {name: StaticLink(link.parent, link.fixed) for name, link in self._links.items() if link.fixed}

    def add_static_links(self, links: Mapping[str, StaticLink]) -> None:
        """Add the stored links of those frames that have no parent yet."""
        for name, link in links.items():
            if name not in self._links:
                self._set(name, Link(link.parent, link.pose))

    def _set(self, child: str, link: Link) -> None:
        if child in self._links or len(self._links) < MAX_FRAMES:
            self._links[child] = link
            named = (
                f for f in (self._named, child, link.parent) if is_named(f, VEHICLE_FRAMES) and f not in self._mounts
            )
            self._named = min(named, key=_vehicle_rank, default="")
            self._changed()
        else:
            self.is_overfull = True

    def _changed(self) -> None:
        self._routes.clear()
        self.vehicle = self._body if self._body and self._body not in self._mounts else self._named or VEHICLE_FRAMES[0]

    def _find_route(self, target: str, source: str) -> FrameRoute | None:
        above_source = self.ancestry(source)
        above_target = self.ancestry(target)
        shared = next(filter(set(above_target).__contains__, above_source), None)
        if shared is None:
            return None
        chains = (above[: above.index(shared)] for above in (above_source, above_target))
        from_source, from_target = ([link for frame in chain if (link := self.link(frame))] for chain in chains)
        return FrameRoute(from_source, from_target)
