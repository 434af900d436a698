"""Fits a plane z(x, y) by weighted least squares, inside kernels. It keeps the floating-point type that it is given."""

from typing import Any

from terrain_recon.runtime.jit import inlined

# The sums of the normal equations. Each is named by its factors, so that `wxz` is the sum of weight * x * z.
# Their order is w, wx, wy, wz, wxx, wxy, wyy, wxz and wyz.
PlaneSums = tuple[Any, Any, Any, Any, Any, Any, Any, Any, Any]


@inlined
def no_points(zero: Any) -> PlaneSums:
    """Return empty sums of the type of `zero`."""
    return zero, zero, zero, zero, zero, zero, zero, zero, zero


@inlined
def with_point(sums: PlaneSums, weight: Any, x: Any, y: Any, z: Any) -> PlaneSums:
    """Return the sums with one more point."""
    w, wx, wy, wz, wxx, wxy, wyy, wxz, wyz = sums
    return (
        w + weight,
        wx + weight * x,
        wy + weight * y,
        wz + weight * z,
        wxx + weight * x * x,
        wxy + weight * x * y,
        wyy + weight * y * y,
        wxz + weight * x * z,
        wyz + weight * y * z,
    )


@inlined
def solve_plane(sums: PlaneSums, ridge: Any) -> tuple[Any, Any, Any]:
    """Return the plane's height at the origin, and its slopes along x and y.

    This is ridge regression: `ridge` draws the slopes towards zero, and keeps them finite for points in one line.
    """
    w, wx, wy, wz, wxx, wxy, wyy, wxz, wyz = sums
    xx = wxx - wx * wx / w + ridge
    xy = wxy - wx * wy / w
    yy = wyy - wy * wy / w + ridge
    xz = wxz - wx * wz / w
    yz = wyz - wy * wz / w
    slope_x = (yy * xz - xy * yz) / (xx * yy - xy * xy)
    slope_y = (xx * yz - xy * xz) / (xx * yy - xy * xy)
    return (wz - slope_x * wx - slope_y * wy) / w, slope_x, slope_y
