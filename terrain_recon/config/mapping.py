"""Settings for the sensors, fusion and the map file."""

from dataclasses import dataclass

from terrain_recon.config.schema import setting


@dataclass(frozen=True)
class HeightMapSettings:
    resolution: float = setting(0.1, "Size of a pixel", "m", (0.001, 10))
    scale: float = setting(0.01, "Height per unit of a 16-bit image", "m", (1e-5, 1))
    center: tuple[float, ...] = setting(
        (0.0, 0.0), "Where the image's centre lies in its frame: x, y", "m", (-500, 500), lengths=(2,)
    )
    size: int = setting(300, "Width and height of the images that `height_mapper` makes", "pixels", (16, 2048))
    keep_unpaired: bool = setting(False, "Fuse a height map whose colour map is missing or mistimed")
    pair_tolerance: float = setting(
        0.01,
        "Largest stamp difference between a height map and its colour map, up to a quarter of the frame period",
        "s",
        (0, 1),
    )
    noise: tuple[float, ...] = setting(
        (0.005, 0.09), "Standard deviation of a height near the sensor, and at 15 m", "m", (0.0005, 2), lengths=(2,)
    )
    checks: bool = setting(True, "Drop height maps that are noise, are repeated or disagree with the map")


@dataclass(frozen=True)
class LaserSettings:
    min_range: float = setting(0.5, "Nearer returns are ignored", "m", (0, 50))
    max_range: float = setting(40.0, "Farther returns are not mapped", "m", (1, 300))
    range_noise: float = setting(0.02, "Standard deviation of a range measurement", "m", (0.001, 1))
    deskew: bool = setting(True, "Compensate for the motion during a sweep, if the points have times")
    frame: str = setting("", "The lidar's own frame, if its clouds are published in a vehicle or world frame")
    spin: str = setting(
        "none",
        "The lidar's direction of rotation, seen from above. Set it to deskew points that have no times",
        choices=("none", "clockwise", "counterclockwise"),
    )


@dataclass(frozen=True)
class ScanSettings:
    rate: float = setting(
        10.0, "The scan rate, for scan files that have no stamps and for `laser.spin`", "Hz", (0.01, 1000)
    )


@dataclass(frozen=True)
class DepthSettings:
    max_range: float = setting(8.0, "Farther pixels are not mapped", "m", (0.2, 300))
    scale: float = setting(
        0.001, "Depth per unit of a 16-bit image, or of a float image whose values cannot be metres", "m", (1e-6, 1)
    )
    noise: float = setting(0.004, "Standard deviation at 1 m; it grows with the square of depth", "m", (1e-5, 1))
    intrinsics: tuple[float, ...] = setting(
        (), "fx, fy, cx, cy, for a depth image with no CameraInfo", "pixels", (0.1, 1e5), lengths=(0, 4)
    )


@dataclass(frozen=True)
class StereoSettings:
    max_range: float = setting(20.0, "Farther matches are not mapped", "m", (0.5, 300))
    disparities: int = setting(128, "The disparity search range, rounded up to a multiple of 16", "pixels", (16, 512))
    shrink: int = setting(
        1, "Downscale the images by this factor for matching, which is faster and less accurate", "", (1, 8)
    )
    noise: float = setting(0.4, "Standard deviation of a disparity", "pixels", (0.01, 5))
    with_laser: bool = setting(
        True,
        "With a lidar, use a stereo pair only to add what the lidar cannot see. Its images are not counted as frames",
    )


@dataclass(frozen=True)
class PhotoSettings:
    keep: bool = setting(True, "Store a photo from each camera in the map every 1.5 m, for textures")


@dataclass(frozen=True)
class FusionSettings:
    clearance: float = setting(
        2.0, "Overhangs that are higher than this above the ground are left out of the `height` layer", "m", (0.2, 100)
    )
    clearing: bool = setting(True, "Remove voxels that later rays pass through")
    confirm_time: float = setting(
        0.7, "How long a new object must stay on known ground before it appears in the map", "s", (0, 3)
    )
    drift_correction: bool = setting(True, "Correct errors of altitude, roll and pitch against the map")


@dataclass(frozen=True)
class StoreSettings:
    memory_mb: float = setting(
        256.0,
        "Size of the tile cache. Terrain within sensor range is always in memory, and the rest is read from the file",
        "MB",
        (1, 1e6),
    )
    save_period: float = setting(2.0, "Time between writes to the map file", "s", (0.05, 3600))
