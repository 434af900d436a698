"""Reads what a topic's name tells, and finds the topic that a typed name means."""

import difflib
import re
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

from terrain_recon.errors import InputError, Setting
from terrain_recon.messages.inputs import TopicInfo
from terrain_recon.messages.ros_types import is_static_tf
from terrain_recon.recordings.source import topic_name

_TRANSPORT = re.compile(r"/(compressed|compressedDepth|zstd)$")

Choose = Callable[[list[TopicInfo]], list[TopicInfo]]


def mentions(topic: TopicInfo, *patterns: str) -> bool:
    """Return whether a word of the topic's name fits one of the patterns, in which * stands for any letters."""
    words = re.findall(r"[a-z]+", topic.name.lower())
    return any(fnmatchcase(word, pattern) for word in words for pattern in patterns)


def base_name(topic: TopicInfo) -> str:
    """Return the name without image_transport's suffix, so that an image's raw and compressed forms share it."""
    return _TRANSPORT.sub("", topic.name)


def namespace(name: str) -> str:
    return name.rpartition("/")[0]


def likeness(a: TopicInfo, b: TopicInfo) -> float:
    """Return how alike two topics' names are, from 0 to 1."""
    return difflib.SequenceMatcher(None, base_name(a), base_name(b)).ratio()


def shared_depth(a: TopicInfo, b: TopicInfo) -> int:
    """Return how many leading namespaces two topics have in common."""
    pairs = list(zip(namespace(a.name).split("/"), namespace(b.name).split("/"), strict=False))
    return next((depth for depth, (x, y) in enumerate(pairs) if x != y), len(pairs))


def best(topics: Sequence[TopicInfo], merit: Callable[[TopicInfo], Any]) -> list[TopicInfo]:
    """Return the topics that tie for the highest merit."""
    highest = max(map(merit, topics), default=None)
    return [topic for topic in topics if merit(topic) == highest]


def only(topics: Sequence[TopicInfo], what: str, key: str, several: bool = False) -> TopicInfo | None:
    """Return the one candidate, if there is any. Raise InputError if the user must choose among several."""
    if len(topics) > 1:
        names = [topic.name for topic in topics]
        together = [", or use them together with ", Setting(key, ",".join(names))] if several else []
        problem = f"There are several {what} topics ({', '.join(names)}); choose with "
        raise InputError(problem, Setting(key, names[0]), *together, ".")
    return topics[0] if topics else None


def named(
    topics: Sequence[TopicInfo], typed: str, key: str, types: Collection[str], choose: Choose = list
) -> TopicInfo:
    """Return the topic of one of these types that the setting `key` names, or raise InputError.

    It may be typed in full, without its image transport, as the end of its name, or as its namespace. `choose` picks
    the fitting ones among the topics of a namespace.
    """
    name = topic_name(typed)
    within = [topic for topic in topics if topic.name.startswith(name.rstrip("/") + "/")]
    found = (
        [topic for topic in topics if topic.name == name]
        or [topic for topic in topics if base_name(topic) == name][:1]
        or [topic for topic in topics if not typed.startswith("/") and topic.name.endswith(name)]
        or choose([topic for topic in within if topic.type in types and topic.count != 0])
    )
    fitting = [topic for topic in found if topic.type in types and topic.count != 0]
    if chosen := only(fitting, repr(typed), key):
        return chosen
    wanted = " or ".join(short_type(type) for type in types)
    if not found:
        problem = "there is no such topic"
    elif found[0].type in types:
        problem = "that topic has no messages"
    else:
        problem = f"that is a {short_type(found[0].type)} topic"
    usable = [topic.name for topic in topics if topic.type in types and topic.count != 0]
    choices = ", ".join(other for other in usable if not is_static_tf(other))
    cure = f"choose from {choices}" if choices else f"it takes a {wanted} topic, and there is none"
    raise InputError(f"{key} is {typed}, but {problem}; {cure}.")


def short_type(type: str) -> str:
    return type.rpartition("/")[2]
