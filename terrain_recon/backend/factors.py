"""What the pose graph knows. Each keyframe's unknown is its correction, map_from_local."""

import numpy as np

NODE = np.dtype(
    [
        ("visit", "<i4"),  # keyframes of one visit share a local frame
        ("pivot", "<f8", 3),  # where the vehicle was when the keyframe began, in that frame
        ("up", "<f8", 3),  # against gravity, in that frame
        ("travelled", "<f8"),  # m since the visit began
        ("repeats", "?"),  # an older keyframe's ground, and its submaps wait to be absorbed
    ]
)

# A link says that a point of the newer keyframe's local frame is a point of the older one's, and how the axes turn.
ODOMETRY, CLOSURE, UNCONFIRMED, SAME_HEIGHT, VOID = range(5)
LINK = np.dtype(
    [
        ("kind", "u1"),
        ("older", "<i4"),
        ("newer", "<i4"),
        ("in_older", "<f8", 3),
        ("in_newer", "<f8", 3),
        ("rotation", "<f8", (3, 3)),  # older_from_newer
        ("sigmas", "<f8", 6),  # m along x, y and z, and rad about them; infinite where it says nothing
        ("length", "<f8"),  # m of ordinary driving that would drift as much
        ("older_place", "<i4"),  # the two that were matched
        ("newer_place", "<i4"),
    ]
)

# An anchor says where on the earth a point of a keyframe's local frame is.
ANCHOR = np.dtype(
    [
        ("keyframe", "<i4"),
        ("local", "<f8", 3),
        ("world", "<f8", 3),
        ("sigmas", "<f8", 3),  # m
        ("stamp", "<i8"),
        ("degrees", "<f8", 3),  # a fix's longitude, latitude and altitude
        ("aligned", "?"),  # else the map is not in `world`'s coordinates yet
    ]
)
