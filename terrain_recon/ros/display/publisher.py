"""A ROS publisher that notices new subscribers, and knows when its next message is due."""

import math
from typing import Any

from terrain_recon.ros.node import BaseNode

_IDENTITY_PERIOD = 1.0  # s between comparisons of who subscribes, which cost more than counting them.


class PacedPublisher:
    """Publishes on one topic. Times are in seconds on any steady clock."""

    def __init__(self, node: BaseNode, message_class: Any, topic: str, qos: Any = 10) -> None:
        self.publisher = node.create_publisher(message_class, topic, qos)
        self._node = node
        self._subscriber_count = 0
        self._subscribers: set[tuple[int, ...]] = set()
        self._identified_at = -math.inf
        self._published_at = -math.inf
        self._version: object = None

    @property
    def is_watched(self) -> bool:
        """Whether anything subscribes."""
        return bool(self.publisher.get_subscription_count())

    def has_new_subscriber(self, now: float) -> bool:
        """Return whether a subscriber has appeared since the last call."""
        count = self.publisher.get_subscription_count()
        count_before = self._subscriber_count
        self._subscriber_count = count
        if count == count_before and (not count or now - self._identified_at < _IDENTITY_PERIOD):
            return False
        # One subscriber may have taken another's place, which the count does not show.
        before = self._subscribers
        subscribers = self._node.get_subscriptions_info_by_topic(self.publisher.topic_name)
        self._subscribers = {tuple(subscriber.endpoint_gid) for subscriber in subscribers}
        self._identified_at = now
        return count > count_before or (count == count_before and not self._subscribers <= before)

    def is_due(self, now: float, version: object, period: float, repeat: float = 5.0) -> bool:
        """Return whether to publish now. If so, the message counts as published.

        A message is due at once for a new subscriber, after `period` seconds if `version` has changed, and otherwise
        after `repeat` seconds. None is due while nothing subscribes.
        """
        wait = period if version != self._version else max(period, repeat)
        is_due = self.has_new_subscriber(now) or now - self._published_at >= wait
        if not (is_due and self._subscriber_count):
            return False
        self._published_at = now
        self._version = version
        return True

    def make_due(self) -> None:
        """Have the next message go without waiting."""
        self._published_at = -math.inf

    def publish(self, message: Any) -> None:
        """Publish a message object, or its CDR bytes."""
        self.publisher.publish(message)
