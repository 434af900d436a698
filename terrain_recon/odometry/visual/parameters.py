"""The thresholds of visual odometry."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VisualParameters:
    corners: int = 300  # in a keyframe
    pyramid_levels: int = 3  # of KLT; each one doubles the distance from its prediction at which a corner is found
    pixel_sigma: float = 0.4  # pixels; the standard deviation of a tracked corner
    ransac_tolerance: float = 2.0  # pixels of reprojection error
    least_inliers: int = 15  # with fewer, the motion is unknown
    wide_search_share: float = 0.25  # of the keyframe's corners; with fewer inliers, descriptors are matched too
    keyframe_share: float = 0.5  # of the keyframe's corners; with fewer inliers, a new keyframe is made
    keyframe_flow: float = 0.05  # of the focal length; corners that have moved farther call for a new keyframe
    # These two are standard deviations of the bias of the inverse depths, as multiples of their noise.
    initial_bias: float = 2.0
    bias_drift: float = 0.1  # from one keyframe to the next
    # A camera errs in ways that no residual shows. These are the standard deviations that a step gets for that.
    calibration_error: float = 0.01  # of the step's length and of its angle
    rotation_drift: float = 0.0005  # rad for each metre
    # This replaces `calibration_error` for the separate colour camera of a depth sensor. Its shutter rolls, it is
    # seldom exposed together with the depths, and it is often not calibrated against them.
    registration_error: float = 0.15
