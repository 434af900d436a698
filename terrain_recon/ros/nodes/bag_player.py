"""Plays a recording with /clock, no faster than the nodes that listen to it can follow."""

import dataclasses
import math
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from builtin_interfaces.msg import Time
from rosgraph_msgs.msg import Clock
from std_msgs.msg import String

from terrain_recon.config.node import NodeSettings
from terrain_recon.config.player import PlayerSettings, mapping_settings, player_settings
from terrain_recon.errors import InputError, TerrainError
from terrain_recon.files.paths import user_path
from terrain_recon.messages import ros_types
from terrain_recon.messages.encode import serialized
from terrain_recon.messages.types import SECOND, STAMP_LIMIT, RawMessage
from terrain_recon.recordings.playback import play_topics, time_span
from terrain_recon.recordings.recording import Recording, open_recording
from terrain_recon.recordings.topics.selection import OUR_OUTPUT
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.parameters import given_parameters
from terrain_recon.ros.playback import handshake
from terrain_recon.ros.playback.handshake import Announcement, Reply, Ticket
from terrain_recon.ros.wire import Carrier, is_for_display, latched, message_class

_LOST_AFTER = 60.0  # s without a word from a client
_SLOW_START = 15.0  # s
_REFUSAL_TIME = 3.0  # s that a client's refusal leaves for others to accept
_JOIN_TIME = 2.0  # s for other subscribers to find the topics, where there is no client to wait for
_CLOCK_PERIOD = SECOND // 100
_LONGEST_PAUSE = 5 * SECOND  # of a gap in the recording


class _StoppedError(Exception):
    """A signal has stopped the player."""


class BagPlayer(BaseNode):
    """Plays a recording. `watch` is called often with the fraction played, and may raise to stop."""

    def __init__(
        self,
        settings: PlayerSettings | None = None,
        watch: Callable[[float], None] = lambda fraction: None,
        **options: Any,
    ) -> None:
        super().__init__("bag_player", **options)
        self._given = {} if settings else given_parameters(self)
        self._settings = settings or player_settings(self._given)
        self._watch = watch
        self._run_id = uuid.uuid4().hex
        self._stop = threading.Event()
        self._fraction = 0.0
        self._replies: dict[str, Reply] = {}
        self._heard: dict[str, float] = {}
        self._sent: dict[str, int] = {}  # by client
        self._bulky_sent: dict[str, deque[int]] = {}  # the last ones' numbers, by client
        self._outputs: dict[str, tuple[Carrier, Any]] = {}
        self._clock_time = 0
        self._clock_output = self.create_publisher(Clock, "/clock", 10)
        self._announcements = self.create_publisher(String, handshake.ANNOUNCEMENTS, latched())
        self._tickets = self.create_publisher(String, handshake.TICKETS, latched(8 * handshake.SMALL_WINDOW))
        self.create_subscription(String, handshake.REPLIES, self._on_reply, 50)

    def run(self, stop: threading.Event) -> None:
        try:
            mapping = mapping_settings(self._given)
            with open_recording(user_path(self._settings.bag), self.warn, mapping) as recording:
                self.play(recording, stop)
        finally:
            self.destroy_node()

    def play(self, recording: Recording, stop: threading.Event) -> list[dict[str, Any]] | None:
        """Play, and return the clients' reports once they have used and saved everything, or None if it was stopped."""
        self._stop = stop
        settings = self._settings
        span = time_span(recording, settings.start, settings.end or None)
        try:
            announcement = self._announce(recording)
            while True:
                self._play_once(recording, span)
                if not settings.loop:
                    break
            self._wait_until(lambda: all(self._replies[name].handled >= sent for name, sent in self._sent.items()))
            ending = dataclasses.replace(announcement, ended=True, whole=span[1] > recording.end)
            self._announcements.publish(handshake.to_message(ending))
            self._wait_until(lambda: all(self._replies[name].report is not None for name in self._sent))
            self._pause(0.0 if self._sent else 1.0)  # what is still on its way would go with the publishers
        except _StoppedError:
            return None
        return [self._replies[name].report or {} for name in self._sent]

    def _announce(self, recording: Recording) -> Announcement:
        """Offer the recording's topics, and wait for the clients to say which they want."""
        topics = [topic for topic in recording.topics if topic.type in ros_types.READABLE_TYPES and topic.count]
        as_bytes = sorted({topic.type for topic in topics if message_class(topic.type) is None})
        for topic in topics:
            carrier = Carrier(topic.name, topic.type, topic.type in as_bytes)
            window = handshake.BULKY_WINDOW if topic.type in ros_types.BULKY_TYPES else handshake.SMALL_WINDOW
            publisher = self.create_publisher(carrier.message_class, carrier.name, latched(2 * window))
            self._outputs[topic.name] = carrier, publisher
        announcement = Announcement(self._run_id, [vars(topic) for topic in recording.topics], as_bytes)
        announcement.rate = self._settings.rate
        self._announcements.publish(handshake.to_message(announcement))
        announcement.clients = self._wait_for_clients()
        self._sent = dict.fromkeys(announcement.clients, 0)
        self._bulky_sent = {name: deque([0], handshake.BULKY_WINDOW) for name in self._sent}
        self._announcements.publish(handshake.to_message(announcement))
        return announcement

    def _wait_for_clients(self) -> list[str]:
        wanted = self._settings.listeners
        if not wanted:
            self._pause(_JOIN_TIME)
            return []
        refused_at = None
        hint_at = time.monotonic() + _SLOW_START
        self.info("Waiting for a mapper; set listeners:=0 to play without one.")
        while len(ready := [name for name, reply in self._replies.items() if not reply.problem]) < wanted:
            self._spin(0.1)
            now = time.monotonic()
            if refusal := next((reply.problem for reply in self._replies.values() if reply.problem), None):
                refused_at = refused_at or now
                if now - refused_at > _REFUSAL_TIME and len(self._replies) >= self._mappers_present():
                    raise InputError(refusal)
            if now > hint_at:
                hint_at = math.inf
                self.warn("No mapper has answered yet; its first start compiles kernels, for a few minutes.")
        return ready

    def _mappers_present(self) -> int:
        return sum(name in ("terrain_mapper", "height_mapper", "pose_corrector") for name in self.get_node_names())

    def _messages(self, recording: Recording) -> Iterator[RawMessage]:
        replies = [self._replies[name] for name in self._sent]
        needed = {topic for reply in replies for topic in reply.topics}
        # A recording made while mapping holds that mapper's outputs, which would clash with this one's.
        others = {topic for topic in self._outputs if not OUR_OUTPUT.fullmatch(topic)}
        topics = needed if needed and not self._settings.rate else needed | others
        navigation = {topic for reply in replies for topic in reply.navigation_topics}
        span = self._settings.start, self._settings.end or None
        messages = map(serialized, play_topics(recording, topics, navigation, *span))
        display_frame = NodeSettings().display_frame
        return (raw for raw in messages if not is_for_display(raw, display_frame))

    def _play_once(self, recording: Recording, span: tuple[int, int]) -> None:
        rate = self._settings.rate
        previous = span[0]
        due = time.monotonic()
        for raw in self._messages(recording):
            if rate:
                due += min(max(raw.received - previous, 0), _LONGEST_PAUSE) / SECOND / rate
                due = max(due, time.monotonic() - 0.5)  # time lost to waiting is not made up in a rush
                while (early := due - time.monotonic()) > 0:
                    self._spin(min(early, 0.02))
                    self._tick(max(raw.received - round(early * rate * SECOND), previous))
            previous = raw.received
            self._fraction = min(max((raw.received - span[0]) / (span[1] - span[0]), 0.0), 1.0)
            self._tick(raw.received)
            self._publish(raw)
        self._spin(0.0)

    def _tick(self, stamp: int) -> None:
        """Publish this time on /clock, unless it differs too little from the last."""
        if abs(stamp - self._clock_time) >= _CLOCK_PERIOD and 0 <= stamp < STAMP_LIMIT:
            self._clock_time = stamp
            self._clock_output.publish(Clock(clock=Time(sec=stamp // SECOND, nanosec=stamp % SECOND)))

    def _publish(self, raw: RawMessage) -> None:
        carrier, publisher = self._outputs[raw.topic]
        is_bulky = raw.type in ros_types.BULKY_TYPES
        clients = [name for name in self._sent if raw.topic in self._replies[name].topics]
        self._wait_until(lambda: all(self._has_room(name, is_bulky) for name in clients))
        if clients or not is_bulky or publisher.get_subscription_count():
            publisher.publish(carrier.pack(raw.data))
        if clients:
            ticket = Ticket(self._run_id, raw.topic, raw.received, len(raw.data), handshake.checksum(raw.data))
            self._tickets.publish(handshake.to_message(ticket))
        for name in clients:
            self._sent[name] += 1
            if is_bulky:
                self._bulky_sent[name].append(self._sent[name])

    def _has_room(self, client: str, is_bulky: bool) -> bool:
        """Whether a client has acknowledged enough messages to be sent another."""
        handled = self._replies[client].handled
        bulky = self._bulky_sent[client]
        if is_bulky and len(bulky) == handshake.BULKY_WINDOW and handled < bulky[0]:
            return False
        return self._sent[client] - handled < handshake.SMALL_WINDOW

    def _on_reply(self, message: String) -> None:
        reply = handshake.from_message(Reply, message)
        if reply and reply.run == self._run_id:
            self._heard[reply.client] = time.monotonic()
            known = self._replies.get(reply.client, reply)
            if reply.handled >= known.handled and (known.report is None or reply.report is not None):
                self._replies[reply.client] = reply

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self._wait_until(lambda: time.monotonic() >= end)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        self._check()
        while not condition():
            self._spin(0.05)

    def _spin(self, timeout: float) -> None:
        self.spin_once(timeout)
        self._check()

    def _check(self) -> None:
        """Raise if the player was stopped, or if a client has failed or fallen silent."""
        if self._stop.is_set():
            raise _StoppedError
        self._watch(self._fraction)
        for name in self._sent:
            if problem := self._replies[name].problem:
                raise TerrainError(problem)
            if time.monotonic() - self._heard[name] > _LOST_AFTER:
                self.spin_once(1.0)  # it may be this process that stood still
                if time.monotonic() - self._heard[name] > _LOST_AFTER:
                    raise TerrainError(f"{name.rpartition('-')[0]} stopped answering; see its log for the reason.")
