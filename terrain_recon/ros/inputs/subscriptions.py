"""Subscribes to the readable topics on the network, as raw bytes, each with its publishers' QoS."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from terrain_recon.messages import ros_types
from terrain_recon.messages.types import RawMessage
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.wire import message_class

_BULKY_DEPTH = 30
_SMALL_DEPTH = 1000
_FIRST_RETRY = 0.2  # s; ever longer, as the publisher may have nothing to say or be far away

QosKind = tuple[bool, bool]  # Whether it is reliable, and whether it is latched.


@dataclass
class PublishedTopic:
    """A topic that some other node publishes, or did."""

    type: str
    qos_kinds: set[QosKind]  # of its publishers; empty when they have gone
    since: float = field(default_factory=time.monotonic)
    heard: float | None = None  # when its last message came

    @property
    def is_best_effort(self) -> bool:
        """Whether any of its publishers is best effort, which a reliable subscriber would not hear."""
        return any(not reliable for reliable, _ in self.qos_kinds)


class Subscriptions:
    """Keeps track of what other nodes publish, and of this node's subscriptions to it."""

    def __init__(self, node: BaseNode, deliver: Callable[[RawMessage], None]) -> None:
        self.published: dict[str, PublishedTopic] = {}
        self.others: dict[str, str] = {}  # the types of topics that we cannot read, but for the node's own
        self._node = node
        self._deliver = deliver
        self._active: dict[tuple[str, QosKind], Any] = {}
        self._tries: Counter[str] = Counter()
        self._retry_at: dict[str, float] = {}
        self._counts: dict[str, int] = {}

    def refresh(self, thoroughly: bool) -> None:
        """Bring `published` up to date. Unless it is thorough, it misses a publisher that replaced another."""
        node = self._node
        types = {name: listed for name, listed in node.get_topic_names_and_types() if listed}
        self.others = {}
        own_publishers = Counter(each.topic_name for each in node.publishers)
        own = {"/rosout", *own_publishers, *(each.topic_name for each in node.subscriptions)}
        for name in types.keys() | self.published.keys():
            if name in types and not set(types[name]) & set(ros_types.READABLE_TYPES):
                if name not in own:
                    self.others[name] = types[name][0]
                continue
            count = node.count_publishers(name) - own_publishers[name]
            if (thoroughly and count) or count != self._counts.get(name, 0):
                self._counts[name] = count
                self._inspect(name)

    def keep(self, topics: Collection[str]) -> None:
        """Subscribe to these topics, and to no others."""
        wanted: set[tuple[str, QosKind]] = set()
        for name in topics:
            source = self.published.get(name)
            if source is None or message_class(source.type) is None:
                continue
            if not source.qos_kinds:
                wanted.update(key for key in self._active if key[0] == name)
            elif ros_types.is_static_tf(name):  # repeats are harmless there, and a latched one must not be missed
                wanted.update((name, kind) for kind in source.qos_kinds)
            else:
                wanted.add((name, (not source.is_best_effort, all(is_latched for _, is_latched in source.qos_kinds))))
        for key in self._active.keys() - (wanted - self._overdue()):
            self._node.destroy_subscription(self._active.pop(key))
        for key in wanted - self._active.keys():
            self._active[key] = self._subscribe(*key)
            self._tries[key[0]] += 1
            self._retry_at[key[0]] = time.monotonic() + _FIRST_RETRY * 1.5 ** min(self._tries[key[0]], 30)

    def _overdue(self) -> set[tuple[str, QosKind]]:
        """Return the subscriptions to static TF that should be made anew because nothing has come.

        DDS sends a lost static transform again only after 3 s, but it sends one to a new subscription at once.
        """
        now = time.monotonic()
        unheard = {name for name, source in self.published.items() if source.heard is None}
        if not any(
            source.type in ros_types.BULKY_TYPES and name not in unheard for name, source in self.published.items()
        ):
            return set()
        static = ((name, kind) for name, kind in self._active if ros_types.is_static_tf(name) and kind[1])
        return {key for key in static if key[0] in unheard and now > self._retry_at[key[0]]}

    def _inspect(self, name: str) -> None:
        """Record the type and the QoS with which other nodes publish a topic."""
        node = self._node
        own = (node.get_name(), node.get_namespace())
        publishers = [
            publisher
            for publisher in node.get_publishers_info_by_topic(name)
            if (publisher.node_name, publisher.node_namespace) != own
            and publisher.topic_type in ros_types.READABLE_TYPES
        ]
        profiles = (publisher.qos_profile for publisher in publishers)
        qos_kinds = {
            (qos.reliability == ReliabilityPolicy.RELIABLE, qos.durability == DurabilityPolicy.TRANSIENT_LOCAL)
            for qos in profiles
        }
        if publishers and (name not in self.published or self.published[name].type != publishers[0].topic_type):
            for key in [key for key in self._active if key[0] == name]:
                node.destroy_subscription(self._active.pop(key))
            self.published[name] = PublishedTopic(publishers[0].topic_type, qos_kinds)
        elif name in self.published:
            self.published[name].qos_kinds = qos_kinds

    def _subscribe(self, name: str, kind: QosKind) -> Any:
        is_reliable, is_latched = kind
        type = self.published[name].type
        qos = QoSProfile(
            depth=_BULKY_DEPTH if type in ros_types.BULKY_TYPES else _SMALL_DEPTH,
            reliability=ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE,
        )

        def receive(data: bytes) -> None:
            self._deliver(RawMessage(name, type, data, time.time_ns()))

        return self._node.create_subscription(message_class(type), name, receive, qos, raw=True)
