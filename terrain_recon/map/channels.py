"""Channels are the named quantities that a voxel carries besides its geometry, each with its fusion rule.

Voxels, points and cells are numpy records. Each record type is its own geometric fields followed by the fields of
its channels, and no kernel names those: it calls `channel_kernels`, which applies the rules below to whatever
channels the record has.

Colour and intensity are built in. Each of the user's layers is an `ExtraChannel`. To add a quantity in code, give
fusion its value at each point of a cloud:

    fusion.measure(frame, {ExtraChannel("temperature", "value"): degrees})

It is then fused, composed, merged, moved by loop closures and stored, and `region.read_channel` reads it as a layer.
To add another way of fusing, add an entry to `KINDS`. The names of a record type's fields say which channels it
has, so maps with different channels can be combined. Numba compiles the kernels once for each set of channels.

The rules are plain Python that numba can compile. This module does not import numba, which is slow to import.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

f32 = np.float32
Records = NDArray[Any]
Fields = list[tuple[str, str]]  # The name and the numpy type of each field.
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]

MAX_RETURNS_COUNTED = 3  # Returns of one scan share their errors, so at most this many count in a voxel's weight.
_NEAR_VIEW = 4.0  # m. Views from nearer than this all have the highest weight in a colour.
_FAR_VIEW = 20.0  # m. Views from farther than this all have the lowest.
MAX_EXTRA_WEIGHT = 2**16 - 1


class FusionRule(NamedTuple):
    """The three functions that update a channel's fields. Each changes its first argument."""

    # gather(sums, measurements, index) adds one return to what a scan has measured in one voxel.
    gather: Callable[..., None]
    # fuse(voxel, sums, gain, squared_range) adds those sums to the voxel. The voxel's centroid moved by the share
    # `gain` towards this scan's, and `squared_range` is its squared distance from the sensor.
    fuse: Callable[..., None]
    # merge(point, other, gain) adds another estimate of the same surface, whose height has the share `gain`.
    merge: Callable[..., None]


@dataclass(frozen=True)
class Channel(ABC):
    """A named per-voxel quantity. A record whose fields of a channel are all zero has no value in it."""

    name: str

    @property
    @abstractmethod
    def fields(self) -> Fields:
        """The fields that hold the channel in a voxel, a point or a cell."""

    @property
    @abstractmethod
    def sum_fields(self) -> Fields:
        """The fields in which the returns of one scan are gathered for one voxel."""

    @property
    @abstractmethod
    def no_measurements(self) -> NDArray[Any]:
        """An empty array of the type that holds a scan's measurements, for a scan that has none."""

    @abstractmethod
    def rule(self, compiled: Compiler) -> FusionRule:
        """Return how measurements are combined. Any helper that the rule makes must pass through `compiled`."""


def move_towards(old: Any, new: Any, gain: Any) -> Any:
    """Return the byte that lies the share `gain` of the way from `old` to `new`."""
    return np.uint8(f32(old) + gain * (new - f32(old)) + f32(0.5))


def view_weight(distance: Any) -> Any:
    """Return the weight of a colour seen from this distance, which goes by the pixels that a voxel fills."""
    nearness = f32(_FAR_VIEW) / min(max(f32(distance), f32(_NEAR_VIEW)), f32(_FAR_VIEW))
    return nearness * nearness


def add_color(voxel: Any, red: Any, green: Any, blue: Any, weight: Any) -> None:
    """Add a view to the voxel's mean colour. The total weight is capped, so the oldest views fade."""
    total = min(f32(voxel.color_weight) + weight, f32(255))
    gain = weight / total
    voxel.red = move_towards(voxel.red, red, gain)
    voxel.green = move_towards(voxel.green, green, gain)
    voxel.blue = move_towards(voxel.blue, blue, gain)
    voxel.color_weight = np.uint8(total + f32(0.5))


class _Intensity(Channel):
    """The laser's intensity, averaged with the weights of the heights. It is measured 0 to 1, and kept 1 to 255."""

    @property
    def fields(self) -> Fields:
        return [("intensity", "u1")]

    @property
    def sum_fields(self) -> Fields:
        return [("intensity", "f4"), ("intensity_count", "f4")]

    @property
    def no_measurements(self) -> NDArray[Any]:
        return np.zeros(0, np.float32)

    def rule(self, compiled: Compiler) -> FusionRule:
        def gather(sums: Any, intensities: NDArray[np.float32], index: int) -> None:
            sums.intensity += intensities[index]
            sums.intensity_count += f32(1)

        def fuse(voxel: Any, sums: Any, gain: Any, squared_range: Any) -> None:
            if sums.intensity_count:
                share = f32(1) / sums.intensity_count
                measured = f32(1) + sums.intensity * share * f32(254)
                voxel.intensity = move_towards(voxel.intensity, measured, gain if voxel.intensity else f32(1))

        def merge(point: Any, other: Any, gain: Any) -> None:
            if other.intensity:
                share = gain if point.intensity else 1
                point.intensity = point.intensity + share * (f32(other.intensity) - point.intensity) + 0.5

        return FusionRule(gather, fuse, merge)


class _Color(Channel):
    """The colour, averaged by how well each camera saw the voxel. A measurement of pure black means no colour."""

    @property
    def fields(self) -> Fields:
        return [("red", "u1"), ("green", "u1"), ("blue", "u1"), ("color_weight", "u1")]

    @property
    def sum_fields(self) -> Fields:
        return [("red", "f4"), ("green", "f4"), ("blue", "f4"), ("color_count", "f4")]

    @property
    def no_measurements(self) -> NDArray[Any]:
        return np.zeros((0, 3), np.uint8)

    def rule(self, compiled: Compiler) -> FusionRule:
        def gather(sums: Any, colors: NDArray[np.uint8], index: int) -> None:
            if colors[index, 0] | colors[index, 1] | colors[index, 2]:
                sums.red += colors[index, 0]
                sums.green += colors[index, 1]
                sums.blue += colors[index, 2]
                sums.color_count += f32(1)

        def fuse(voxel: Any, sums: Any, gain: Any, squared_range: Any) -> None:
            if sums.color_count:
                share = f32(1) / sums.color_count
                weight = view_weight(np.sqrt(squared_range)) * min(sums.color_count, f32(MAX_RETURNS_COUNTED))
                add_color(voxel, sums.red * share, sums.green * share, sums.blue * share, weight)

        def merge(point: Any, other: Any, gain: Any) -> None:
            if other.color_weight:
                share = f32(other.color_weight) / (f32(point.color_weight) + other.color_weight)
                point.red = point.red + share * (f32(other.red) - point.red) + 0.5
                point.green = point.green + share * (f32(other.green) - point.green) + 0.5
                point.blue = point.blue + share * (f32(other.blue) - point.blue) + 0.5
                point.color_weight = max(point.color_weight, other.color_weight)

        return FusionRule(gather, fuse, merge)


INTENSITY = _Intensity("intensity")
COLOR = _Color("color")
BUILT_IN: tuple[Channel, ...] = (INTENSITY, COLOR)  # These and their order are part of the file format.


class Kind(NamedTuple):
    """A way of fusing an extra channel."""

    stored_as: str  # The numpy type of a value in a record.
    # combine(value, weight, new_value, new_weight) returns the value and the weight of both. A return weighs 1.
    combine: Callable[[Any, int, Any, int], tuple[Any, int]]


def weighted_mean(value: Any, weight: int, new_value: Any, new_weight: int) -> tuple[Any, int]:
    total = weight + new_weight
    return value + (new_value - value) * new_weight / total, total


def majority(value: Any, lead: int, new_value: Any, new_lead: int) -> tuple[Any, int]:
    """Keep the class that leads and its lead, as in the majority vote of Boyer and Moore (1991)."""
    if value == new_value:
        return value, lead + new_lead
    return (value if lead > new_lead else new_value), max(abs(lead - new_lead), 1)


KINDS = {"value": Kind("<f4", weighted_mean), "class": Kind("<u2", majority)}


@dataclass(frozen=True)
class ExtraChannel(Channel):
    """A channel that is chosen at run time. It holds one value and its weight, and is fused as its `kind` says."""

    kind: str

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"The channel {self.name!r} has the unknown kind {self.kind!r}.")

    @property
    def value_field(self) -> str:
        return f"value:{self.kind}:{self.name}"

    @property
    def weight_field(self) -> str:
        return f"weight:{self.kind}:{self.name}"

    @property
    def fields(self) -> Fields:
        return [(self.value_field, KINDS[self.kind].stored_as), (self.weight_field, "<u2")]

    @property
    def sum_fields(self) -> Fields:
        return self.fields

    @property
    def no_measurements(self) -> NDArray[Any]:
        return np.zeros(0, np.float32)

    def rule(self, compiled: Compiler) -> FusionRule:
        value = self.value_field
        weight = self.weight_field
        combine = compiled(KINDS[self.kind].combine)

        @compiled
        def add(record: Any, new_value: Any, new_weight: Any) -> None:
            both = combine(f32(record[value]), np.int64(record[weight]), f32(new_value), np.int64(new_weight))
            record[value] = both[0]
            record[weight] = min(both[1], MAX_EXTRA_WEIGHT)

        def gather(sums: Any, measurements: NDArray[Any], index: int) -> None:
            if not np.isnan(measurements[index]):
                add(sums, measurements[index], 1)

        def fuse(voxel: Any, sums: Any, gain: Any, squared_range: Any) -> None:
            if sums[weight]:
                add(voxel, sums[value], sums[weight])

        def merge(point: Any, other: Any, gain: Any) -> None:
            if other[weight]:
                add(point, other[value], other[weight])

        return FusionRule(gather, fuse, merge)

    def values(self, records: Records) -> NDArray[Any]:
        """Return the channel's value in each record, or NaN where it has none."""
        values = records[self.value_field].astype(self.no_measurements.dtype)
        values[records[self.weight_field] == 0] = np.nan
        return values


PointValues = Mapping[ExtraChannel, NDArray[Any]]  # A value for each point of a cloud, or NaN where there is none.
NO_VALUES: PointValues = MappingProxyType({})


def fields_of(channels: Iterable[Channel]) -> Fields:
    """Return the fields of all these channels, in order."""
    return [field for channel in channels for field in channel.fields]


@functools.cache
def extra_channels(*record_types: np.dtype[Any]) -> tuple[ExtraChannel, ...]:
    """Return the extra channels that any of these record types has, in the order in which records hold them."""
    fields = sorted({name for kind in record_types for name in kind.names or () if name.startswith("value:")})
    return tuple(ExtraChannel(name, kind) for _, kind, name in (field.split(":", 2) for field in fields))


def all_channels(record_type: np.dtype[Any]) -> tuple[Channel, ...]:
    """Return the built-in channels, followed by the extra ones of this record type."""
    return BUILT_IN + extra_channels(record_type)


@functools.cache
def type_with_channels(record_type: np.dtype[Any], extras: tuple[ExtraChannel, ...]) -> np.dtype[Any]:
    """Return the record type with exactly these extra channels."""
    old = dict(fields_of(extra_channels(record_type)))
    kept = [(name, record_type[name].str) for name in record_type.names or () if name not in old]
    ordered = sorted(set(extras), key=lambda channel: channel.value_field)
    return np.dtype(kept + fields_of(ordered), align=True)


def with_channels(records: Records, extras: tuple[ExtraChannel, ...]) -> Records:
    """Return the records with exactly these extra channels, of which new ones are empty. They are copied if need be."""
    record_type = type_with_channels(records.dtype, extras)
    if record_type == records.dtype:
        return records
    result = np.zeros(records.shape, record_type)
    for name in set(record_type.names or ()) & set(records.dtype.names or ()):
        result[name] = records[name]
    return result
