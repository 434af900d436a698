"""Settings that describe the vehicle."""

from dataclasses import dataclass

from terrain_recon.config.schema import setting


@dataclass(frozen=True)
class VehicleSettings:
    footprint: tuple[float, ...] = setting(
        (-0.5, 0.5, -0.35, 0.35),
        "Its outline in the pose's frame: rear x, front x, right y, left y",
        "m",
        (-50, 50),
        lengths=(4,),
    )
    max_step: float = setting(0.2, "A step of this height blocks it", "m", (0.01, 5))
