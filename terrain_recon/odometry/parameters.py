"""The thresholds and noise figures of the odometry, with their units. None of them is a user's setting.

Only sizes of data structures, and the workings of the ground's RANSAC and of the IMU's check, stand in their own files.
"""

import math
from typing import NamedTuple


class SurfaceParameters(NamedTuple):
    """How a surface is fitted to the points of the local map. The matching kernel takes these."""

    fewest_points: float = 5.0  # in a neighbourhood
    flatness: float = 0.3  # a plane's variance along its normal, over that along its shorter side, at most
    least_width: float = 0.17  # standard deviation along that side, in radii; one lidar ring is narrower
    edge_on: float = 0.03  # sine; a plane that holds the sensor is made by the beams and not by a surface
    upright: float = 0.9  # cosine between a pole and the vertical, at least
    footprint: float = 0.5  # radii that a point may lie beside the nearest point of its plane
    scatter: float = 0.12  # foliage's least variance over its greatest, at least
    foliage_thickness: float = 0.3  # of that least variance; the nearest leaf lies closer than the average one
    nearest_foliage: float = 12.0  # m; nearer points with no shape may be rain or dust, which move with the sensor
    roughness: float = 0.005  # m; no real surface is flatter
    beam_sigma: float = 0.001  # rad, of a beam's direction


class OdometryParameters(NamedTuple):
    """The figures of all other parts. Pairs are for a translation in metres and a rotation in radians."""

    surface: SurfaceParameters = SurfaceParameters()

    # Choosing the points of a frame
    sampled_points: int = 24_000  # of a cloud that are looked at
    sampled_pixels: int = 3000  # of a height map
    laser_reach: float = 80.0  # m, unless more is mapped
    most_depth_noise: float = 0.12  # m; a camera's noisier points are left out
    quotas: tuple[int, int, int] = (6000, 1500, 450)  # points that are mapped, registered, and roughly registered
    fast_period: float = 0.15  # s; of scans that come faster, half as many points are looked at and mapped
    level_laser_tilt: float = math.radians(6)  # a 2D laser that is tilted more draws a new line each time

    # The local map
    map_memory: float = 40.0  # m of travel for which a cell is kept after it was last seen
    map_cells: int = 30_000  # at most
    lidar_map_tilt: float = 0.0015  # rad for each √m; a slight error of the beams' elevation bends a lidar's map

    # Registration
    rounds: int = 10  # of matching, at most
    reweightings: int = 3  # on the matches of one round
    last_round: float = 0.05  # m; a fine round that moves the points less is the last
    converged: float = 0.02  # m; a smaller shift of the points is not worth deskewing or tracking them again
    loose_prior: float = 0.05  # m; the predicted pose holds a registration no tighter than this
    kernel_width: float = 2.0  # sigmas at which a match's weight has fallen to a quarter
    least_normal_sigma: float = 0.02  # rad
    normal_significance: float = 3.0  # sigmas by which a normal must face a direction to say anything about it
    correlation_angle: float = 0.08  # of the scene's size; matches nearer than this count as one measurement
    stray_planes: float = 1.5  # that may face any direction by chance
    systematic_share: float = 0.25  # of the residuals' size, by which all matches may err together
    fewest_matches: int = 20
    inlier_distance: float = 0.1  # m, beyond a point's own noise
    least_inlier_ratio: float = 0.35  # of the matches; a frame with fewer is lost
    blinded: float = 0.25  # of the usual share of inliers; with no other source, a frame with fewer is lost too
    poor_fit: float = 0.7  # of the usual share of inliers; below it, other starts are tried
    clearly_better: float = 1.25  # times the inliers, for another start to win
    arbitrary_guess: float = 5.0  # m; a guess with a larger standard deviation is no better than another start
    majority: float = 2.5  # times the votes, for a scan to overrule another sensor
    familiar: float = 0.5  # of the usual share of inliers, that a scan needs for that
    fewest_votes: float = 5.0  # for that; where the sensor seems to stand, every stray plane fits perfectly
    search_spacing: tuple[float, float] = (1.5, math.radians(15))  # between the starts of a search
    elevation_gain: float = 0.5  # of a lidar's measured elevation error that is taken out, each metre
    largest_elevation: float = math.radians(0.4)
    usual_fading: float = 0.2  # share of each frame in a sensor's usual inlier shares
    object_radius: float = 3.0  # m; matches within this of each other may all lie on one moving thing
    companion_speed: float = 1.0  # m/s; a thing that passes the sensor more slowly may be keeping pace with it

    # The motion model without an IMU. It learns higher figures from a sensor that is shaken.
    acceleration: tuple[float, float] = (1.0, 0.3)  # m/s² and rad/s², in 0.1 s
    initial_velocity: tuple[float, float] = (8.0, 0.7)  # m/s and rad/s
    known_speed: float = 1.0  # m/s; a velocity with a smaller standard deviation is known
    longest_coast: float = 2.0  # s for which a velocity is kept up
    rocking_time: float = 0.25  # s for which a rate of roll or pitch is kept up
    noise_memory: float = 15.0  # frames over which noise is learnt

    # The IMU
    gyro_noise: float = 5e-4  # rad/s/√Hz, beside what the readings themselves show
    gyro_scale_error: float = 0.005
    gyro_bias: float = 0.01  # rad/s
    gyro_bias_walk: float = 5e-5  # rad/s/√s
    accelerometer_noise: float = 0.01  # m/s²/√Hz
    accelerometer_bias: float = 0.1  # m/s²
    accelerometer_bias_walk: float = 1e-3  # m/s²/√s
    largest_accelerometer_bias: float = 1.5  # m/s²; beyond it the accelerometers are not believed
    initial_acceleration: float = 2.0  # m/s² by which the first readings may differ from gravity
    attitude_sigma: float = math.radians(0.5)  # of the IMU's own tilt, averaged over a second
    largest_clock_offset: float = 0.25  # s that are searched

    # Given poses. A step's standard deviation is a sum of three terms: at least, for each metre, and for each radian.
    step_translation: tuple[float, float, float] = (0.002, 0.02, 0.03)  # m
    step_rotation: tuple[float, float, float] = (0.0005, 0.003, 0.02)  # rad
    unsensed_tilt: float = 0.03  # rad a step, under planar odometry
    unchecked_drift: tuple[float, float] = (0.02, 0.0005)  # m and rad a metre, where no scan checks them
    largest_scale_error: float = 0.15  # a step that is off by more has slipped
    course_evidence: float = 5.0  # m that scans must have measured before they speak on the scale or a heading bias
    jump: tuple[float, float] = (2.0, 20.0)  # m; a smaller leap may be real, and a larger one is followed
    other_camera_doubt: float = 10.0  # times its sigmas, for a step from another camera's pictures than the depth's
    camera_error_repeats: float = 4.0  # further steps in which a camera may repeat the error of one
    gate: float = 3.0  # sigmas beyond which two sources disagree

    # Drift
    least_drift: tuple[float, float] = (0.003, 0.0001)  # of scan matching, for each √m
    comparison_length: float = 10.0  # m over which given poses and scans are compared
    trust_memory: float = 50.0  # m over which the result is remembered
    # Errors lean one way, so the pose is drawn this many times as fast as chance would drift it, on each axis. That is
    # not done in height and tilt, where it would tear the ground.
    drift_margins: tuple[float, ...] = (2.0, 2.0, 1.0, 1.0, 1.0, 2.0)
    largest_gap: tuple[float, float] = (1.0, math.radians(2))  # given poses that are farther off have drifted for good
    mount_error: float = math.radians(2)  # by which an IMU may differ from poses that are level
    planar_mount_error: float = math.radians(0.5)  # the same for poses that have no tilt of their own
    least_return: float = 0.1  # m by which a vehicle must have come back before it counts as being on old ground
    idle_speed: float = 0.1  # m/s of travel that standing still counts as

    # Starting and restarting
    initialization_time: float = 2.0  # s of frames from which the start is estimated
    initialization_frames: int = 12  # at least, for a sensor that is slow
    new_drive: tuple[float, float] = (60.0, 5.0)  # s and m of a gap after which another drive begins
    patience: float = 0.5  # s for which a lost frame is searched for before the local map is begun anew
    patience_without_poses: float = 3.0  # s

    # The verdict
    misaligned: float = 0.15  # m; the median distance of a frame from the map
    uncertain: float = 0.15  # m; the standard deviation over 10 m, above which a stretch is unconstrained
    least_conflict: float = 0.15  # m by which scans and given poses part before their conflict is reported
    conflict_fading: float = 0.2  # share of a conflict that each frame without one takes back
    poor_share: float = 0.1  # of the frames in trouble


PARAMETERS = OdometryParameters()
