"""The pose graph's nodes and factors, as the rows in which they are stored.

The unknown of each node is its keyframe's correction, map_from_local. A map file matches these columns by position,
so they may be renamed, but not reordered or retyped.
"""

import numpy as np

NODE = np.dtype(
    [
        ("session", "<i4"),
        ("origin", "<f8", 3),  # Where the vehicle was when the keyframe began, in the local frame.
        ("up", "<f8", 3),  # The direction against gravity, in the local frame.
        ("travelled", "<f8"),  # Metres since the session began.
        ("is_revisit", "?"),  # It covers an older keyframe's ground, and its submaps wait to be merged into those.
    ]
)

# The kinds of between factor. Only ODOMETRY, LOOP_CLOSURE and SAME_ALTITUDE enter the optimisation.
ODOMETRY = 0
LOOP_CLOSURE = 1
LOOP_CANDIDATE = 2  # A match that waits for other keyframes to confirm it.
SAME_ALTITUDE = 3  # Ties only the altitude of a session whose given poses fit the stored map.
DISCARDED = 4

# A between factor says that a point of the newer keyframe's local frame is a point of the older one's, and how the
# axes of the two are rotated against each other.
BETWEEN_FACTOR = np.dtype(
    [
        ("kind", "u1"),
        ("older", "<i4"),
        ("newer", "<i4"),
        ("in_older", "<f8", 3),
        ("in_newer", "<f8", 3),
        ("rotation", "<f8", (3, 3)),  # older_from_newer
        ("sigmas", "<f8", 6),  # Metres along the map's x, y and z, and radians about them; infinite if unmeasured.
        ("drift_length", "<f8"),  # The metres of ordinary driving over which odometry would drift as much.
        ("older_cloud", "<i4"),  # The two keyframe clouds that were matched, unless it is odometry.
        ("newer_cloud", "<i4"),
    ]
)

# A GNSS factor says where on the earth a point of a keyframe's local frame is.
GNSS_FACTOR = np.dtype(
    [
        ("keyframe", "<i4"),
        ("local", "<f8", 3),
        ("world", "<f8", 3),  # In the map's CRS.
        ("sigmas", "<f8", 3),  # Metres; infinite for a missing altitude.
        ("stamp", "<i8"),
        ("degrees", "<f8", 3),  # The fix's longitude, latitude and altitude.
        ("aligned", "?"),  # Until the session is georeferenced, `world` is not set and the factor is not used.
    ]
)
