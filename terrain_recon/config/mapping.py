"""Settings for the sensors, fusion and the map file."""

from dataclasses import dataclass

from terrain_recon.config.schema import setting


@dataclass(frozen=True)
class HeightMapSettings:
    resolution: float = setting(0.1, "Size of a pixel", "m", (0.001, 10))
    scale: float = setting(0.01, "Height of one 16-bit unit", "m", (1e-5, 1))
    center: tuple[float, ...] = setting(
        (0.0, 0.0), "Where the image's centre lies in its frame: x, y", "m", (-500, 500), lengths=(2,)
    )
    size: int = setting(300, "Side of the images that `height_mapper` makes", "pixels", (16, 2048))
    keep_unpaired: bool = setting(False, "Fuse a height map whose colour map is missing or mistimed")
    pair_tolerance: float = setting(
        0.01, "Largest gap between the stamps of a pair; never more than a quarter of a frame", "s", (0, 1)
    )
    noise: tuple[float, ...] = setting(
        (0.005, 0.09), "Standard deviation of a height up close, and at 15 m", "m", (0.0005, 2), lengths=(2,)
    )
    checks: bool = setting(True, "Drop frames that are noise, repeated, or at odds with the map")


@dataclass(frozen=True)
class LaserSettings:
    min_range: float = setting(0.5, "Nearer returns are ignored", "m", (0, 50))
    max_range: float = setting(40.0, "Farther returns are not mapped", "m", (1, 300))
    range_noise: float = setting(0.02, "Standard deviation along the beam", "m", (0.001, 1))
    deskew: bool = setting(True, "Undo the motion during a sweep, where points carry their time")
    frame: str = setting("", "The lidar's own frame, if its clouds were moved to the vehicle's or the world's")
    spin: str = setting(
        "none",
        "Time points that carry no time by their azimuth: which way the lidar turns, seen from above",
        choices=("none", "clockwise", "counterclockwise"),
    )


@dataclass(frozen=True)
class ScanSettings:
    rate: float = setting(
        10.0, "Of scan files that have no times, and of the turns of `laser.spin`", "Hz", (0.01, 1000)
    )


@dataclass(frozen=True)
class DepthSettings:
    max_range: float = setting(8.0, "Farther pixels are not mapped", "m", (0.2, 300))
    scale: float = setting(0.001, "Depth of one 16-bit unit, or of a float that cannot be metres", "m", (1e-6, 1))
    noise: float = setting(0.004, "Standard deviation at 1 m; it grows with the square of depth", "m", (1e-5, 1))
    intrinsics: tuple[float, ...] = setting(
        (), "fx, fy, cx, cy, for a depth image with no CameraInfo", "pixels", (0.1, 1e5), lengths=(0, 4)
    )


@dataclass(frozen=True)
class StereoSettings:
    max_range: float = setting(20.0, "Farther matches are not mapped", "m", (0.5, 300))
    disparities: int = setting(128, "Disparities searched, rounded up to a multiple of 16", "pixels", (16, 512))
    shrink: int = setting(1, "Match images that are so many times smaller, which is faster and less exact", "", (1, 8))
    noise: float = setting(0.4, "Standard deviation of a disparity", "pixels", (0.01, 5))
    with_laser: bool = setting(
        True, "Beside a lidar, a pair adds what the lidar cannot see to the photos, and is not counted as frames"
    )


@dataclass(frozen=True)
class PhotoSettings:
    keep: bool = setting(True, "Store a photo of each camera every 1.5 m in the map, for textures")


@dataclass(frozen=True)
class FusionSettings:
    clearance: float = setting(
        2.0, "What hangs higher than this over the ground is no part of the `height` layer", "m", (0.2, 100)
    )
    clearing: bool = setting(True, "Remove what later rays pass through")
    confirm_time: float = setting(0.7, "How long a thing must stand on known ground before it shows", "s", (0, 3))
    drift_correction: bool = setting(True, "Measure altitude, roll and pitch errors against the map")


@dataclass(frozen=True)
class StoreSettings:
    memory_mb: float = setting(
        256.0,
        "Memory for tiles that were read. What is in sensor range always stays, and the rest is in the file",
        "MB",
        (1, 1e6),
    )
    save_period: float = setting(2.0, "Time between writes to the map file", "s", (0.05, 3600))
