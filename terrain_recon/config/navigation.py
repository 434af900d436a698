"""Settings for poses and their correction."""

from dataclasses import dataclass

from terrain_recon.config.schema import setting


@dataclass(frozen=True)
class PoseSettings:
    fixed: tuple[float, ...] = setting(
        (), "One pose for a recording that has none: x, y, z, roll, pitch, yaw", "m, rad", lengths=(0, 6)
    )
    trajectory: str = setting("", "A TUM file whose poses replace the recorded ones")
    time_offset: float = setting(0.0, "Added to sensor stamps to put them on the poses' clock", "s")


@dataclass(frozen=True)
class PositionSettings:
    correction: str = setting(
        "auto",
        "When the scans refine the poses, or stand in for them. `auto` is `always`, except with `pose.trajectory`, "
        "`pose.fixed` or `fusion.drift_correction: false`",
        choices=("auto", "always", "never"),
    )
    loops: bool = setting(True, "Close loops")
    publish_tf: bool = setting(
        False,
        "Publish the correction as `map`, the parent of the poses' frame (REP 105). "
        "With `node.map`, it is on unless you set it",
    )


@dataclass(frozen=True)
class HeadingSettings:
    correction: str = setting("auto", "When to correct the heading", choices=("auto", "always", "never"))
    fast_speed: float = setting(0.9, "Above this speed the course is trusted to show the bias", "m/s", (0.2, 50))
    queue_mb: float = setting(256.0, "Memory for frames that wait for the heading bias", "MB", (0, 65536))
