"""The keys under which navigation's records are stored in a map. They are part of the file format."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from terrain_recon.navigation.heading.bias import BiasLearner, Stretch
from terrain_recon.navigation.heading.bias_fit import Chord
from terrain_recon.navigation.heading.motion import MotionClassifier, Tick
from terrain_recon.navigation.heading.noise import Jitter
from terrain_recon.navigation.heading.standstill import Mark, Standstill
from terrain_recon.navigation.sample import Sample

T = TypeVar("T")
_ATTRIBUTES = {"witness": "turned"}  # where an attribute is not named as its key


class Layout(Generic[T]):
    """`parts` lays out the values that are records, or lists of them."""

    def __init__(self, kind: Callable[..., T], keys: str, **parts: "Layout[Any]") -> None:
        self._kind, self._parts = kind, parts
        self._attributes = {key: _ATTRIBUTES.get(key, key) for key in (*keys.split(), *parts)}

    def dump(self, record: T) -> dict[str, Any]:
        stored = {key: getattr(record, name) for key, name in self._attributes.items()}
        return {key: self._convert(key, value, Layout.dump) for key, value in stored.items()}

    def load(self, stored: dict[str, Any]) -> T:
        values = {name: self._convert(key, stored[key], Layout.load) for key, name in self._attributes.items()}
        return self._kind(**values)

    def _convert(self, key: str, value: Any, convert: Callable[[Any, Any], Any]) -> Any:
        part = self._parts.get(key)
        if isinstance(value, list):
            return [convert(part, item) for item in value] if part else tuple(value)
        return convert(part, value) if part and value is not None else value


_JITTER = Layout(lambda sizes, median: Jitter(list(sizes), median), "sizes median")
LEARNER = Layout(
    BiasLearner,
    "forced at_vehicle bias measured engaged decided trouble centre unfitted support changing wild rise_error distrust",
    chords=Layout(Chord, "length angle curvature heading"),
    stretch=Layout(Stretch, "start_heading ahead left twist_ahead twist_left rise_error"),
)
MOTION = Layout(
    MotionClassifier,
    "regime speed stride stop stop_time stop_heading brisk_until",
    ticks=Layout(Tick, "time x y heading"),
    jitter=_JITTER,
    heading_jitter=_JITTER,
)
STANDSTILL = Layout(
    Standstill,
    "offset wander held turning given_up undisturbed peak lag wanders witness rate",
    marks=Layout(Mark, "time witness heading wander"),
    jitter=_JITTER,
)
SAMPLE = Layout(
    Sample,
    "stamp position quaternion lever forward yaw_rate velocity at_vehicle jumped guessed correction regime held_since",
)
