"""What a topic's name tells, and how a typed name finds its topic."""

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


def mentions(topic: TopicInfo, *patterns: str) -> bool:
    """Whether a word of the name is one of these, in which * stands for any letters."""
    words = re.findall(r"[a-z]+", topic.name.lower())
    return any(fnmatchcase(word, pattern) for word in words for pattern in patterns)


def base_name(topic: TopicInfo) -> str:
    """Without image_transport's suffix, so that raw and compressed twins share it."""
    return _TRANSPORT.sub("", topic.name)


def namespace(name: str) -> str:
    return name.rpartition("/")[0]


def likeness(a: TopicInfo, b: TopicInfo) -> float:
    return difflib.SequenceMatcher(None, base_name(a), base_name(b)).ratio()


def shared_depth(a: TopicInfo, b: TopicInfo) -> int:
    """How many leading namespaces the two have in common."""
    pairs = list(zip(namespace(a.name).split("/"), namespace(b.name).split("/"), strict=False))
    return next((depth for depth, (x, y) in enumerate(pairs) if x != y), len(pairs))


def best(topics: Sequence[TopicInfo], merit: Callable[[TopicInfo], Any]) -> list[TopicInfo]:
    """Those that tie for the highest merit."""
    highest = max(map(merit, topics), default=None)
    return [topic for topic in topics if merit(topic) == highest]


def only(topics: Sequence[TopicInfo], what: str, key: str, several: bool = False) -> TopicInfo | None:
    """The one candidate, if any. More are the user's to choose from."""
    if len(topics) > 1:
        names = [topic.name for topic in topics]
        together = [", or use them together with ", Setting(key, ",".join(names))] if several else []
        problem = f"There are several {what} topics ({', '.join(names)}); choose with "
        raise InputError(problem, Setting(key, names[0]), *together, ".")
    return topics[0] if topics else None


def named(topics: Sequence[TopicInfo], typed: str, key: str, types: Collection[str]) -> TopicInfo:
    """The topic that a setting names: in full, without its transport, or by the end of its name."""
    name = topic_name(typed)
    found = (
        [topic for topic in topics if topic.name == name]
        or [topic for topic in topics if base_name(topic) == name][:1]
        or [topic for topic in topics if not typed.startswith("/") and topic.name.endswith(name)]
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
