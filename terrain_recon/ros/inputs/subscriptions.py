"""Raw subscriptions to whatever readable topics the network offers, each with its publishers' QoS."""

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

_BULKY_DEPTH, _SMALL_DEPTH = 30, 1000
_FIRST_RETRY = 0.2  # s; ever longer, as the publisher may have nothing to say or be far away

Terms = tuple[bool, bool]  # reliable, latched


@dataclass
class Offer:
    """A topic that some other node publishes, or did."""

    type: str
    terms: set[Terms]  # of its publishers; empty when they have gone
    since: float = field(default_factory=time.monotonic)
    heard: float | None = None  # when its last message came

    @property
    def is_best_effort(self) -> bool:
        return any(not reliable for reliable, _ in self.terms)


class Subscriptions:
    def __init__(self, node: BaseNode, deliver: Callable[[RawMessage], None]) -> None:
        self.offers: dict[str, Offer] = {}
        self.others: dict[str, str] = {}  # the types of topics that we cannot read, but for the node's own
        self._node, self._deliver = node, deliver
        self._active: dict[tuple[str, Terms], Any] = {}
        self._tries: Counter[str] = Counter()
        self._retry_at: dict[str, float] = {}
        self._counts: dict[str, int] = {}

    def look(self, thoroughly: bool) -> None:
        """Bring `offers` up to date. A quick look misses a publisher that took another's place."""
        node = self._node
        types = {name: listed for name, listed in node.get_topic_names_and_types() if listed}
        self.others = {}
        published = Counter(each.topic_name for each in node.publishers)
        own = {"/rosout", *published, *(each.topic_name for each in node.subscriptions)}
        for name in types.keys() | self.offers.keys():
            if name in types and not set(types[name]) & set(ros_types.READABLE_TYPES):
                if name not in own:
                    self.others[name] = types[name][0]
                continue
            count = node.count_publishers(name) - published[name]
            if (thoroughly and count) or count != self._counts.get(name, 0):
                self._counts[name] = count
                self._inspect(name)

    def keep(self, topics: Collection[str]) -> None:
        """Subscribe to these, and to no others."""
        wanted: set[tuple[str, Terms]] = set()
        for name in topics:
            offer = self.offers.get(name)
            if offer is None or message_class(offer.type) is None:
                continue
            if not offer.terms:
                wanted.update(key for key in self._active if key[0] == name)
            elif ros_types.is_static_tf(name):  # repeats are harmless there, and a latched one must not be missed
                wanted.update((name, terms) for terms in offer.terms)
            else:
                wanted.add((name, (not offer.is_best_effort, all(is_latched for _, is_latched in offer.terms))))
        for key in self._active.keys() - (wanted - self._overdue()):
            self._node.destroy_subscription(self._active.pop(key))
        for key in wanted - self._active.keys():
            self._active[key] = self._subscribe(*key)
            self._tries[key[0]] += 1
            self._retry_at[key[0]] = time.monotonic() + _FIRST_RETRY * 1.5 ** min(self._tries[key[0]], 30)

    def _overdue(self) -> set[tuple[str, Terms]]:
        """A static transform that was lost is sent again only after 3 s, but at once to a new subscription."""
        now = time.monotonic()
        unheard = {name for name, offer in self.offers.items() if offer.heard is None}
        if not any(offer.type in ros_types.BULKY_TYPES and name not in unheard for name, offer in self.offers.items()):
            return set()
        static = ((name, terms) for name, terms in self._active if ros_types.is_static_tf(name) and terms[1])
        return {key for key in static if key[0] in unheard and now > self._retry_at[key[0]]}

    def _inspect(self, name: str) -> None:
        node = self._node
        own = (node.get_name(), node.get_namespace())
        publishers = [
            publisher
            for publisher in node.get_publishers_info_by_topic(name)
            if (publisher.node_name, publisher.node_namespace) != own
            and publisher.topic_type in ros_types.READABLE_TYPES
        ]
        profiles = (publisher.qos_profile for publisher in publishers)
        terms = {
            (qos.reliability == ReliabilityPolicy.RELIABLE, qos.durability == DurabilityPolicy.TRANSIENT_LOCAL)
            for qos in profiles
        }
        if publishers and (name not in self.offers or self.offers[name].type != publishers[0].topic_type):
            for key in [key for key in self._active if key[0] == name]:
                node.destroy_subscription(self._active.pop(key))
            self.offers[name] = Offer(publishers[0].topic_type, terms)
        elif name in self.offers:
            self.offers[name].terms = terms

    def _subscribe(self, name: str, terms: Terms) -> Any:
        type = self.offers[name].type
        qos = QoSProfile(
            depth=_BULKY_DEPTH if type in ros_types.BULKY_TYPES else _SMALL_DEPTH,
            reliability=ReliabilityPolicy.RELIABLE if terms[0] else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if terms[1] else DurabilityPolicy.VOLATILE,
        )

        def receive(data: bytes) -> None:
            self._deliver(RawMessage(name, type, data, time.time_ns()))

        return self._node.create_subscription(message_class(type), name, receive, qos, raw=True)
