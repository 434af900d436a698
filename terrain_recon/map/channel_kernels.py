"""Lets kernels copy and fuse all the channels of a record, whichever those are.

When numba compiles a kernel for a record type, each call of a function here is replaced by the rules of that type's
channels, one after another. So a channel costs nothing in records that lack it.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numba
from numba.core import cgutils, types
from numba.extending import intrinsic, overload, register_jitable
from numba.np.numpy_support import as_dtype

from terrain_recon.map import channels
from terrain_recon.map.channels import BUILT_IN, FusionRule, extra_channels, fields_of

Step = Callable[..., None]

# The rules allocate nothing, and inherit their other options from the kernel that they are compiled into.
_OPTIONS: Any = {"forceinline": True, "_nrt": False}
_compiled: Any = numba.njit(**_OPTIONS)

# Kernels that call these helpers of the rules import them from here, where they are made known to numba.
add_color = register_jitable(**_OPTIONS)(channels.add_color)
majority = register_jitable(**_OPTIONS)(channels.majority)
move_towards = register_jitable(**_OPTIONS)(channels.move_towards)
view_weight = register_jitable(**_OPTIONS)(channels.view_weight)
weighted_mean = register_jitable(**_OPTIONS)(channels.weighted_mean)


def gather_channels(sums: Any, measurements: tuple[Any, ...], index: Any) -> None:
    """Add one return to a voxel's sums. `measurements` has an array for each channel, empty if it was not measured."""
    for rule, values in zip(_rules(sums.dtype), measurements, strict=True):
        if len(values):
            rule.gather(sums, values, index)


def fuse_channels(voxel: Any, sums: Any, gain: Any, squared_range: Any) -> None:
    """Add a scan's sums to a voxel."""
    for rule in _rules(voxel.dtype):
        rule.fuse(voxel, sums, gain, squared_range)


def merge_channels(point: Any, other: Any, gain: Any) -> None:
    """Add another estimate of the same surface to a point."""
    for rule in _rules(point.dtype):
        rule.merge(point, other, gain)


def _copy_channels(_typing: Any, into: Any, source: Any) -> Any:
    """Copy the fields of channels from one record to another, which may be of another type."""
    fields = fields_of(BUILT_IN + extra_channels(as_dtype(source)))
    names = [name for name, _ in fields if name in into.fields]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for name in names:
            kind = context.get_data_type(source.typeof(name))
            target = cgutils.get_record_member(builder, arguments[0], into.offset(name), kind)
            origin = cgutils.get_record_member(builder, arguments[1], source.offset(name), kind)
            builder.store(builder.load(origin), target)
        return context.get_dummy_value()

    return types.void(into, source), generate


copy_channels: Any = intrinsic(_copy_channels)


# Numba cannot loop over functions, so each loop above is written out for it as a chain of calls.


@overload(gather_channels, jit_options=_OPTIONS, strict=False)
def _gather_unrolled(sums: Any, measurements: Any, index: Any) -> Step:
    def step(gather: Step, place: int) -> Step:
        def gather_if_measured(sums: Any, measurements: Any, index: int) -> None:
            if len(measurements[place]):
                gather(sums, measurements[place], index)

        return _compiled(gather_if_measured)

    return _in_turn(step(rule.gather, place) for place, rule in enumerate(_rules(as_dtype(sums))))


@overload(fuse_channels, jit_options=_OPTIONS, strict=False)
def _fuse_unrolled(voxel: Any, sums: Any, gain: Any, squared_range: Any) -> Step:
    return _in_turn(rule.fuse for rule in _rules(as_dtype(voxel)))


@overload(merge_channels, jit_options=_OPTIONS, strict=False)
def _merge_unrolled(point: Any, other: Any, gain: Any) -> Step:
    return _in_turn(rule.merge for rule in _rules(as_dtype(point)))


def _in_turn(steps: Iterable[Step]) -> Step:
    """Return a function that calls two or more compiled steps with the same arguments."""
    first, *others = steps
    rest = others[0] if len(others) == 1 else _compiled(_in_turn(others))

    def both(*arguments: Any) -> None:
        first(*arguments)
        rest(*arguments)

    return both


@functools.cache
def _rules(record_type: Any) -> list[FusionRule]:
    """Return the compiled rule of each channel of a record type."""
    return [FusionRule(*map(_compiled, channel.rule(_compiled))) for channel in BUILT_IN + extra_channels(record_type)]
