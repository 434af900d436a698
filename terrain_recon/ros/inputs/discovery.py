"""Chooses the inputs among live topics, in whatever order they appear, and says why when it cannot."""

import dataclasses
import time
from collections.abc import Callable

from rclpy.exceptions import NameValidationException

from terrain_recon.config.settings import Settings
from terrain_recon.errors import BadMessageError, InputError
from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import peek_stamp
from terrain_recon.messages.inputs import Inputs, TopicInfo
from terrain_recon.messages.types import SECOND, RawMessage
from terrain_recon.recordings.topics.image_roles import front_camera, transport_rank
from terrain_recon.recordings.topics.layers import is_of_a_layer
from terrain_recon.recordings.topics.names import base_name
from terrain_recon.recordings.topics.selection import select_inputs, suggest_imu
from terrain_recon.recordings.topics.voting import MOVING_TYPES, SAMPLED_TYPES, EncodingVote, MotionVote
from terrain_recon.ros.environment import config_file
from terrain_recon.ros.inputs.subscriptions import Subscriptions
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.wire import is_for_display, message_class

_SETTLING_TIME = 0.3  # s without a new topic before a choice is made
_SAMPLING_TIME = 1.0  # s that an image topic gets to show what it holds
_SILENT_TIME = 3.0  # s after which a topic with no message counts as empty
_POSE_TIME = 8.0  # s of frames with no source of poses in sight, before a lidar is mapped by itself
_THOROUGH_PERIOD = 0.5  # s
_WALL_TIME = 60 * SECOND  # a stamp this near to its arrival was taken from the computer's clock


class Discovery:
    """Listens to every candidate until the choice is clear, so that the first frames can be kept."""

    def __init__(
        self, node: BaseNode, settings: Settings, need_sensor: bool, deliver: Callable[[RawMessage], None]
    ) -> None:
        self.inputs: Inputs | None = None
        self.camera: str | None = None
        self._node = node
        self._need_sensor = need_sensor
        self._deliver = deliver
        self._settings = _with_remapped_topics(node, settings)
        self._subscriptions = Subscriptions(node, self._receive)
        self._samples: dict[str, TopicInfo] = {}
        self._votes: dict[str, EncodingVote | MotionVote] = {}
        self._on_wall_time: dict[str, bool] = {}
        self._candidate: Inputs | None = None
        self._problem = ""
        self._has_told_of_poses = False
        self._has_told_of_imus = False
        self._selected_from: list[TopicInfo] | None = None
        self._refreshed_at = -1.0
        self._first_frame = -1.0

    def poll(self, keep_pose: bool, show_camera: bool) -> None:
        """Look for new topics, choose among them, and update the subscriptions. Call it often.

        `keep_pose` says that frames have been used, so the source of poses must not change.
        """
        now = time.monotonic()
        thoroughly = now - self._refreshed_at > _THOROUGH_PERIOD
        if thoroughly or not self.is_flowing():
            self._refreshed_at = now if thoroughly else self._refreshed_at
            self._subscriptions.refresh(thoroughly)
            self._choose(now, keep_pose)
            self._subscriptions.keep(self._wanted(show_camera))

    def is_flowing(self) -> bool:
        """Return whether the chosen sensors and poses have all been heard within the last second."""
        published = self._subscriptions.published
        now = time.monotonic()
        essential = self._essential_topics(self.inputs) if self.inputs else []
        return bool(essential) and all(t in published and now - (published[t].heard or 0) < 1 for t in essential)

    def pause(self) -> None:
        """Drop every subscription and the choice of inputs, until the next `poll`."""
        self._subscriptions.keep(())
        self._subscriptions.published.clear()
        self.inputs = None
        self._candidate = None
        self._selected_from = None
        self._refreshed_at = -1.0

    def explanation(self, fused: bool) -> str:
        """Return sentences that say what keeps the inputs from arriving. There are none when they arrive."""
        inputs = self.inputs or self._candidate
        published = self._subscriptions.published
        if fused and not inputs:
            return ""
        sentences = (
            [self._explain_silence(topic) for topic in self._essential_topics(inputs)] if inputs else [self._problem]
        )
        if inputs and not self.inputs and inputs.pose.kind == "none":
            sentences.append(f"There are no poses yet; if none come within {_POSE_TIME:g} s, the scans do without.")
        for type in sorted(
            {source.type for source in published.values() if not fused and not message_class(source.type)}
        ):
            cure = "set mounts.<frame> instead" if type == ros_types.TF_MESSAGE else "source the driver's workspace"
            sentences.append(f"{type.partition('/')[0]} is not installed, so its messages cannot be read; {cure}.")
        still = self._samples.get(self._pose_topic)
        if still and still.moves is False and self._candidate and self._is_settled(rival := self._candidate.pose.topic):
            sentences.append(f"{still.name} has never moved, but {rival} has; restart with topics.pose set to it.")
        if not fused and inputs:
            on_wall_time = {self._on_wall_time[t]: t for t in self._essential_topics(inputs) if t in self._on_wall_time}
            if len(on_wall_time) == 2:
                sentences.append(
                    f"{on_wall_time[True]} is stamped with this computer's time and {on_wall_time[False]} is not; "
                    "with a bag or a simulator, start the first one's publisher with use_sim_time:=true."
                )
        return " ".join(filter(None, sentences))

    def _receive(self, raw: RawMessage) -> None:
        if is_for_display(raw, self._settings.node.display_frame):
            return
        now = time.monotonic()
        if source := self._subscriptions.published.get(raw.topic):
            source.heard = now
        if self._first_frame < 0 and raw.type in ros_types.BULKY_TYPES:
            self._first_frame = now
        self._on_wall_time[raw.topic] = abs((peek_stamp(raw) or 0) - raw.received) < _WALL_TIME
        if self._needs_sample(raw.topic, raw.type):
            self._sample(raw)
        self._deliver(raw)

    def _needs_sample(self, topic: str, type: str) -> bool:
        """Return whether more of a topic's messages must be examined to tell what it holds."""
        if type in MOVING_TYPES:  # rivals are watched until the chosen one has shown that it moves
            moving = [source for source in self._subscriptions.published.values() if source.type in MOVING_TYPES]
            has_rivals = len(moving) > 1
            return has_rivals and not (self._is_settled(topic) or self._is_settled(self._pose_topic))
        return type in SAMPLED_TYPES and not self._is_settled(topic)

    @property
    def _pose_topic(self) -> str:
        return (self.inputs.pose.topic or "") if self.inputs else ""

    def _is_settled(self, topic: str | None) -> bool:
        return topic in self._votes and self._votes[topic].is_settled

    def _sample(self, raw: RawMessage) -> None:
        """Examine a message to learn its topic's image encoding, or whether its poses move."""
        kind = MotionVote if raw.type in MOVING_TYPES else EncodingVote
        vote = self._votes.setdefault(raw.topic, kind(TopicInfo(raw.topic, raw.type)))
        try:
            vote.add(raw)
        except BadMessageError as error:
            self._node.warn_rarely(f"{raw.topic}: {error}", raw.topic)
            return
        self._samples[raw.topic] = vote.topic

    def _essential_topics(self, inputs: Inputs) -> list[str]:
        """Return the topics without which nothing can be mapped: the sensors' and the poses'."""
        moving = [topic for topic in inputs.transforms if not ros_types.is_static_tf(topic)]
        poses = moving[:1] if inputs.pose.kind == "tf" else [inputs.pose.topic]
        return [topic for topic in (*inputs.frame_topics, *poses) if topic]

    def _explain_silence(self, topic: str) -> str:
        """Return a sentence on why a topic has gone quiet, or nothing if it has not."""
        source = self._subscriptions.published.get(topic)
        if source is None or not source.qos_kinds:
            return f"Nothing publishes {topic} any more."
        quiet = time.monotonic() - (source.heard or source.since)
        if quiet < _SILENT_TIME:
            return ""
        if source.is_best_effort and source.type in ros_types.BULKY_TYPES:
            return (
                f"No message has come on {topic} for {quiet:.0f} s. Its QoS is best effort, which loses large "
                "messages; make it reliable, or start it with "
                f"FASTRTPS_DEFAULT_PROFILES_FILE={config_file('fastdds.xml')}."
            )
        return f"No message has come on {topic} for {quiet:.0f} s, though it has a publisher; check that it runs."

    def _topics(self, now: float) -> list[TopicInfo]:
        """List the topics to choose from. One that stays silent while frames arrive is listed as empty."""
        topics = [TopicInfo(name, type) for name, type in self._subscriptions.others.items()]
        in_use = self.inputs.topics if self.inputs else ()
        started = self._first_frame if self._need_sensor else 0.0
        for name, source in self._subscriptions.published.items():
            if source.qos_kinds or (name in in_use and source.heard and not self._inputs_are_gone()):
                is_needed = source.type not in (ros_types.TF_MESSAGE, ros_types.CAMERA_INFO, *ros_types.IMAGE_TYPES)
                is_silent = source.heard is None and started >= 0 and now - max(source.since, started) > _SILENT_TIME
                count = 0 if is_needed and is_silent else None
                topics.append(dataclasses.replace(self._samples.get(name, TopicInfo(name, source.type)), count=count))
        return sorted(topics, key=lambda topic: topic.name)

    def _inputs_are_gone(self) -> bool:
        """Return whether none of the essential topics in use has a publisher."""
        published = self._subscriptions.published
        return not self.inputs or not any(
            published[t].qos_kinds for t in self._essential_topics(self.inputs) if t in published
        )

    def _choose(self, now: float, keep_pose: bool) -> None:
        """Adopt the best inputs once they are certain, unless that would give up a sensor that is in use."""
        topics = self._topics(now)
        if topics != self._selected_from:
            self._selected_from = topics
            self._candidate = self._select(topics)
        candidate = self._candidate
        current = self.inputs
        if candidate is None or not self._can_commit_to(candidate, now):
            return
        if current and not self._inputs_are_gone():
            if not set(current.frame_topics) <= set(candidate.frame_topics):
                return
            if keep_pose and (candidate.pose.kind, candidate.pose.topic) != (current.pose.kind, current.pose.topic):
                if current.pose.kind == "none" and candidate.pose.topic and not self._has_told_of_poses:
                    self._has_told_of_poses = True
                    self._node.warn(
                        f"{candidate.pose.topic} came after mapping began without poses; call ~/reset to use it."
                    )
                candidate = dataclasses.replace(candidate, pose=current.pose)
        self.inputs = candidate
        own_topics = self._scopes(topics)[-1]
        self.camera = front_camera(own_topics, candidate)
        if not self._has_told_of_imus:
            for sentence in suggest_imu(own_topics, candidate, self._settings, is_live=True):
                self._has_told_of_imus = True
                self._node.warn(sentence)

    def _select(self, topics: list[TopicInfo]) -> Inputs | None:
        """Return the best inputs among these topics. A silent one is passed over only if another can replace it."""
        without_poses = None
        for scope in self._scopes(topics):
            for listed in (scope, [dataclasses.replace(topic, count=None) for topic in scope]):
                try:
                    inputs = select_inputs(listed, self._settings, self._need_sensor, is_live=True)
                except InputError as error:
                    self._problem = error.for_a_node()
                    continue
                if inputs.pose.kind != "none":
                    return inputs
                without_poses = without_poses or inputs
        return without_poses

    def _scopes(self, topics: list[TopicInfo]) -> list[list[TopicInfo]]:
        """Return the lists of topics to try in turn.

        The first holds those in the node's own namespace. The second holds all but those in the namespaces of other
        nodes of the same name, which belong to other robots.
        """
        node = self._node
        own = node.get_namespace().rstrip("/") + "/"
        peers = node.get_node_names_and_namespaces()
        theirs = tuple(f"{space}/" for name, space in peers if name == node.get_name() and not own.startswith(space))
        unclaimed = [topic for topic in topics if not topic.name.startswith(theirs)]
        transforms = {node.resolve_topic_name(name) for name in ("/tf", "/tf_static")}
        inside = [topic for topic in unclaimed if topic.name.startswith(own) or topic.name in transforms]
        return [inside, unclaimed] if inside != unclaimed else [inside]

    def _can_commit_to(self, candidate: Inputs, now: float) -> bool:
        """Return whether the network has settled, and enough has been heard, to use these inputs."""
        published = self._subscriptions.published
        if any(now - source.since < _SETTLING_TIME for source in published.values()):
            return False
        if candidate.frame_topics and not any(published[topic].heard for topic in candidate.frame_topics):
            return False
        if candidate.pose.kind == "none" and not self._settings.topics.pose and now - self._first_frame < _POSE_TIME:
            return False
        unknown = [name for name in self._of_interest() if published[name].type in SAMPLED_TYPES]
        patience = _SETTLING_TIME if candidate.clouds else _SAMPLING_TIME  # no image would take a lidar's place
        return set(unknown) <= self._samples.keys() or now - self._first_frame > patience

    def _of_interest(self) -> list[str]:
        """Return the topics that are worth hearing. If the settings name sensors, no other bulky one is."""
        asked = self._settings.topics
        named = [*asked.points, *asked.scan, *asked.depth, asked.left, asked.right, asked.height_map]
        of_layers = [
            name
            for name, source in self._subscriptions.published.items()
            if self._need_sensor and is_of_a_layer(TopicInfo(name, source.type), self._settings.layers)
        ]
        published = {
            name: source
            for name, source in self._subscriptions.published.items()
            if source.type not in ros_types.SCALAR_FIELDS or name in of_layers
        }
        if self._need_sensor and not any(named):
            return self._one_transport_each(list(published))
        cameras = map(str.strip, asked.camera.split(","))
        endings = tuple(name for name in (*named, asked.color_map, *cameras, *of_layers) if name and self._need_sensor)
        chosen = self._candidate.topics if self._candidate else ()
        return [
            name
            for name, source in published.items()
            if source.type not in ros_types.BULKY_TYPES or name in chosen or name.endswith(endings)
        ]

    def _one_transport_each(self, names: list[str]) -> list[str]:
        """Keep one image transport of each camera. A worse one is tried only if the best is silent.

        Merely subscribing to a compressed transport makes a driver compress every frame.
        """
        published = self._subscriptions.published
        now = time.monotonic()
        forms: dict[str, list[TopicInfo]] = {}
        for topic in (TopicInfo(name, published[name].type) for name in names):
            forms.setdefault(base_name(topic), []).append(topic)
        kept = []
        for first, *others in (sorted(twins, key=transport_rank, reverse=True) for twins in forms.values()):
            is_silent = not published[first.name].heard and now - published[first.name].since > _SILENT_TIME
            kept += [first.name, *(other.name for other in others if is_silent and transport_rank(other) == 2)]
        return kept

    def _wanted(self, show_camera: bool) -> set[str]:
        """Return the topics to subscribe to at present."""
        published = self._subscriptions.published
        if self.inputs is None:
            return set(self._of_interest())
        unknown = {t for t in self._of_interest() if not published[t].heard or self._needs_sample(t, published[t].type)}
        upcoming = self._candidate.topics if self._candidate and self._inputs_are_gone() else ()
        return {*self.inputs.topics, *upcoming, *unknown, *([self.camera] if show_camera and self.camera else [])}


def _with_remapped_topics(node: BaseNode, settings: Settings) -> Settings:
    """Apply `-r from:=to` to the topics that the settings name."""

    def remapped(name: str) -> str:
        try:
            resolved: str = node.resolve_topic_name(name)
            return name if resolved == node.resolve_topic_name(name, only_expand=True) else resolved
        except (NameValidationException, RuntimeError, ValueError):
            return name

    asked = {f"topics.{key}": value for key, value in vars(settings.topics).items() if value}
    for layer in settings.layers:
        asked |= {
            f"layers.{layer.name}.{key}": vars(layer)[key] for key in ("topic", "camera_info") if vars(layer)[key]
        }
    return settings.updated(
        {key: remapped(value) if isinstance(value, str) else [*map(remapped, value)] for key, value in asked.items()}
    )
