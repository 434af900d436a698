"""Settings for poses and their correction."""

from dataclasses import dataclass

from terrain_recon.config.schema import setting


@dataclass(frozen=True)
class PoseSettings:
    fixed: tuple[float, ...] = setting(
        (), "A constant pose for a sensor that does not move: x, y, z, roll, pitch, yaw", "m, rad", lengths=(0, 6)
    )
    trajectory: str = setting("", "A TUM file whose poses replace the recorded ones")
    time_offset: float = setting(0.0, "Added to sensor stamps to put them on the poses' clock", "s")


@dataclass(frozen=True)
class PositionSettings:
    correction: str = setting(
        "auto",
        "Whether scan matching refines or estimates the poses. `auto` means `always`, except with `pose.trajectory`, "
        "`pose.fixed` or `fusion.drift_correction: false`",
        choices=("auto", "always", "never"),
    )
    loops: bool = setting(True, "Detect and close loops")
    publish_tf: bool = setting(
        False,
        "Publish the correction on TF, from `map` to the frame of the poses (REP 105). "
        "With `node.map`, the default is `true`",
    )


@dataclass(frozen=True)
class HeadingSettings:
    correction: str = setting("auto", "When to correct a bias of the heading", choices=("auto", "always", "never"))
    fast_speed: float = setting(
        0.9, "The speed above which the course over ground is used to estimate the bias", "m/s", (0.2, 50)
    )
    queue_mb: float = setting(
        256.0, "Memory for the frames that are fused again once the bias is known", "MB", (0, 65536)
    )
