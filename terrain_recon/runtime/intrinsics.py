"""Processor instructions for kernels. Scattering points is bound by the wait for memory, which prefetching hides."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

AHEAD = 16  # items; far enough for the memory to arrive, near enough to still be there


def _prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Fetch item `index` of a contiguous array, counted flat. Any index is safe: nothing is read."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, to keep, data
        return context.get_dummy_value()

    return types.void(array, index), generate


def _chooser(comparison: str) -> Any:
    """Make a `max` or `min` of two floats that takes one instruction. Where either is NaN it gives the second."""

    def choose(_typing: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments), *arguments)

        return types.float32(types.float32, types.float32), generate

    return intrinsic(choose)


def _unmasked(_typing: Any, value: Any) -> Any:
    """Return a float32 as it is, for a loop that may store an item's old value back into it.

    The compiler would turn that into a masked store, which is several times as slow on AMD's processors. Adding zero
    hides where the value came from. The addition has a flag of its own, so that numba's fast math does not remove it.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(arguments[0], ir.FloatType()(0.0), flags=("contract",))

    return types.float32(types.float32), generate


def _mix_color(_typing: Any, into: Any, other: Any, eighths: Any) -> Any:
    """Move the four bytes from `red` on, in one record, that many eighths toward those of another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        narrow, wide = (ir.VectorType(ir.IntType(bits), 4) for bits in (8, 16))
        ours, theirs = (
            cgutils.get_record_member(builder, record, kind.offset("red"), narrow)
            for record, kind in zip(arguments[:2], signature.args[:2], strict=True)
        )
        old, new = (builder.zext(builder.load(pointer, align=1), wide) for pointer in (ours, theirs))
        share = builder.insert_element(wide(None), builder.trunc(arguments[2], wide.element), ir.IntType(32)(0))
        share = builder.shuffle_vector(share, share, ir.VectorType(ir.IntType(32), 4)([0] * 4))
        step = builder.ashr(builder.add(builder.mul(builder.sub(new, old), share), wide([4] * 4)), wide([3] * 4))
        builder.store(builder.trunc(builder.add(old, step), narrow), ours, align=1)
        return context.get_dummy_value()

    return types.void(into, other, types.int64), generate


mix_color: Any = intrinsic(_mix_color)
larger = _chooser(">")
smaller = _chooser("<")
prefetch: Any = intrinsic(_prefetch)
unmasked: Any = intrinsic(_unmasked)
