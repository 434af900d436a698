"""The parameters of the node `simulator`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from terrain_recon.config.schema import entries, setting, with_values
from terrain_recon.errors import SettingsError


@dataclass(frozen=True)
class SimulatorSettings:
    start: tuple[float, ...] = setting(
        (0.0, 0.0, 0.0),
        "Where the robot starts on the course: x, y, heading",
        "m, degrees",
        (-1000, 1000),
        lengths=(3,),
    )
    rate: float = setting(
        1.0, "Speed, as a multiple of real time. Unless it is 1, the other nodes must follow /clock", "", (0.01, 10)
    )
    seed: int = setting(0, "Chooses the sheds beside the course, and the lidar's noise", "", (0, 1e9))


def simulator_settings(values: Mapping[str, Any]) -> SimulatorSettings:
    """Check every value, and return the settings. Keys with a dot are the mapper's, and are passed over."""
    known = [entry.key for entry in entries(SimulatorSettings())]
    if unknown := [key for key in values if key not in known and "." not in key]:
        raise SettingsError(f"There is no setting {unknown[0]!r}; simulator takes {', '.join(known)}.")
    return with_values(SimulatorSettings(), values)
