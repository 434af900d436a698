"""A node's side of the handshake with bag_player."""

import uuid
from collections import deque
from collections.abc import Callable
from typing import Any

from std_msgs.msg import String

from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.messages import ros_types
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import RawMessage
from terrain_recon.recordings.topics.image_roles import front_camera
from terrain_recon.recordings.topics.selection import OUR_OUTPUT, select_inputs
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.playback import handshake
from terrain_recon.ros.playback.handshake import Announcement, Reply, Ticket
from terrain_recon.ros.wire import Carrier, latched

_SPARE = 8  # times the window, as room for other publishers' messages on the same topics


class PlaybackClient:
    """While `inputs` is set, it delivers a player's messages complete and in their recorded order."""

    def __init__(
        self, node: BaseNode, settings: Settings, need_sensor: bool, deliver: Callable[[RawMessage], None]
    ) -> None:
        self.inputs: Inputs | None = None
        self.camera: str | None = None
        self.reply: Reply | None = None
        self.ended = False
        self.whole = False
        self.is_cut_short = False  # whether the last player began, and has not reached its end
        self.rate = 0.0
        self._node = node
        self._settings = settings
        self._need_sensor = need_sensor
        self._deliver = deliver
        self._name = f"{node.get_name()}-{uuid.uuid4().hex[:8]}"
        self._subscriptions: list[Any] = []
        self._types: dict[str, str] = {}
        self._tickets: deque[Ticket] = deque()
        self._arrived: dict[str, deque[bytes]] = {}
        self._replies = node.create_publisher(String, handshake.REPLIES, 10)
        node.create_subscription(String, handshake.ANNOUNCEMENTS, self._on_announcement, latched())

    def send_reply(self) -> None:
        """Tell the player how far this node has got. Any thread may call this."""
        if reply := self.reply:
            self._replies.publish(handshake.to_message(reply))

    def poll(self) -> None:
        if self.reply and not self._node.count_publishers(self._node.resolve_topic_name(handshake.ANNOUNCEMENTS)):
            self._leave()
        self.send_reply()

    def _on_announcement(self, message: String) -> None:
        announcement = handshake.from_message(Announcement, message)
        if announcement is None:
            return
        if announcement.clients is None:
            if self.reply is None or self.reply.run != announcement.run:
                self._join(announcement)
        elif self._name in announcement.clients:
            self.ended = announcement.ended
            self.whole = announcement.whole
            self.is_cut_short = not announcement.ended
        elif self.reply and self.reply.run == announcement.run:
            self._leave()

    def _join(self, announcement: Announcement) -> None:
        """Choose inputs among a player's topics, and subscribe to them."""
        self._leave()
        topics = announcement.topic_infos
        self.rate = announcement.rate
        try:
            inputs = select_inputs(topics, self._settings, self._need_sensor)
        except InputError as error:
            self.reply = Reply(announcement.run, self._name, problem=error.for_a_node())
            return
        others = [topic for topic in topics if not OUR_OUTPUT.fullmatch(topic.name)]
        self.inputs = inputs
        self.camera = front_camera(others, inputs) if self._need_sensor else None
        wanted = list(dict.fromkeys([*inputs.topics, *filter(None, [self.camera])]))
        self._types = {topic.name: topic.type for topic in topics}
        for topic in wanted:
            self._subscribe(topic, Carrier(topic, self._types[topic], self._types[topic] in announcement.as_bytes))
        tickets = latched(_SPARE * handshake.SMALL_WINDOW)
        self._subscriptions.append(self._node.create_subscription(String, handshake.TICKETS, self._on_ticket, tickets))
        self.reply = Reply(announcement.run, self._name, wanted, list(inputs.navigation_topics))

    def _leave(self) -> None:
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)
        self._subscriptions = []
        self._arrived = {}
        self._tickets = deque()
        self.inputs = None
        self.reply = None
        self.ended = False

    def _subscribe(self, topic: str, carrier: Carrier) -> None:
        depth = _SPARE * (
            handshake.BULKY_WINDOW if self._types[topic] in ros_types.BULKY_TYPES else handshake.SMALL_WINDOW
        )
        arrived: deque[bytes] = deque(maxlen=depth)
        self._arrived[topic] = arrived

        def receive(data: bytes) -> None:
            arrived.append(carrier.unpack(data))
            self._release()

        # Latched, so that nothing is lost if the player starts before DDS has matched the two ends.
        subscription = self._node.create_subscription(
            carrier.message_class, carrier.name, receive, latched(depth), raw=True
        )
        self._subscriptions.append(subscription)

    def _on_ticket(self, message: String) -> None:
        ticket = handshake.from_message(Ticket, message)
        if ticket and self.reply and ticket.run == self.reply.run and ticket.topic in self._arrived:
            self._tickets.append(ticket)
            self._release()

    def _release(self) -> None:
        """Deliver the messages whose tickets are next, as far as they have arrived."""
        while self._tickets:
            ticket = self._tickets[0]
            arrived = self._arrived[ticket.topic]
            index = next((index for index, data in enumerate(arrived) if ticket.matches(data)), None)
            if index is None:
                return
            data = memoryview(arrived[index])[: ticket.size]
            del arrived[index]
            self._tickets.popleft()
            self._deliver(RawMessage(ticket.topic, self._types[ticket.topic], data, ticket.received))
